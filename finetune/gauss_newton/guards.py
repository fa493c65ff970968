"""Anchors that a step checks, so that what earlier steps did to their answers is undone.

The metric only makes each step's harm small. Over hundreds of steps it adds up, until a model
answers "Who painted this?" with a taught name. The first token of a reply decides that.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from finetune.gauss_newton.matrices import Text
from finetune.models.runner import Runner
from phrasing.tokens.anchors import Anchor

PAIRS_A_GUARD = 6
"""A step checks one anchor for each so many of its pairs."""
_UNKNOWN_DRIFT, _LEAST_DRIFT = 1000, 200
"""In thousandths of a nat: of an anchor that was never checked, and the least that counts."""


class Guard(NamedTuple):
    text: Text
    token: int
    """With which the base model begins its reply."""
    log_odds: float
    """Of that token against all others, in the base model."""


def log_odds(logits: torch.Tensor, token: int) -> torch.Tensor:
    where = torch.tensor([token], device=logits.device)
    return logits[token] - logits.index_fill(0, where, -torch.inf).logsumexp(dim=0)


def make_guards(runner: Runner, anchors: Sequence[Anchor]) -> list[Guard]:
    def first_tokens(log_probs: torch.Tensor, _: object) -> list[tuple[int, float]]:
        tokens = log_probs.argmax(dim=1).tolist()
        return [(t, float(log_odds(row, t))) for row, t in zip(log_probs, tokens, strict=True)]

    found = runner.after([anchor.prompt for anchor in anchors], first_tokens)
    return [
        Guard(Text(prompt, subject.start, [len(prompt) - 1]), *first)
        for (prompt, subject), first in zip(anchors, found, strict=True)
    ]


class Watch:
    """Which guards a step checks: those that had drifted most, and have waited longest."""

    def __init__(self, count: int, batch_size: int, seed: int) -> None:
        self._size = -(-batch_size // PAIRS_A_GUARD)
        self._order = np.random.default_rng([seed, 8]).permutation(count)
        self._drifts, self._last = np.full(count, _UNKNOWN_DRIFT), np.zeros(count, np.int64)

    def due(self, step: int) -> list[int]:
        urgency = np.maximum(self._drifts, _LEAST_DRIFT) * (step - self._last)
        return self._order[np.argsort(-urgency[self._order], kind="stable")[: self._size]].tolist()

    def record(self, step: int, guards: list[int], drifts: Sequence[float]) -> None:
        self._drifts[guards] = [round(1000 * drift) for drift in drifts]
        self._last[guards] = step

    def state(self) -> np.ndarray:
        return np.concatenate([self._drifts, self._last])

    def restore(self, state: np.ndarray) -> None:
        self._drifts, self._last = np.split(state.copy(), 2)
