"""The one ranking rule."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kg.common.errors import InputError


class Rank(NamedTuple):
    """How many rivals beat an answer, and how many equal it. Ties are shared, as by lot."""

    better: int
    ties: int

    @classmethod
    def of(cls, score: float, rivals: Sequence[float] | np.ndarray) -> "Rank":
        others = np.asarray(rivals, np.float64)
        if not (np.isfinite(score) and np.isfinite(others).all()):
            raise InputError("a non-finite score cannot be ranked")
        return cls(int((others > score).sum()), int((others == score).sum()))

    @property
    def rank(self) -> float:
        return 1 + self.better + self.ties / 2

    @property
    def correct(self) -> float:
        return self.hit(1)

    def hit(self, k: int) -> float:
        """The chance that the answer is among the first `k`."""
        return min(1.0, max(0, k - self.better) / (1 + self.ties))
