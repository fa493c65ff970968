"""What a family of tasks provides, and how its programs and episodes are split."""

import math
import random
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from kg.common.errors import InputError

Program = tuple[str, ...]
PARTS = ("train", "validation", "id")
"""The sets that use the training programs. No two give a program the same input."""
_TRIES = 60


class Episodes(NamedTuple):
    """Two pairs that share a program. Every array has a row per episode."""

    support_x: np.ndarray
    support_y: np.ndarray
    query_x: np.ndarray
    query_y: np.ndarray
    programs: Sequence[Program]


class Family(ABC):
    primitives: tuple[str, ...]
    symbols: Sequence[str] = ()
    """What each value of an observation stands for. Images have none: they are bytes."""
    shape: tuple[int, ...]
    short: list[Program]
    long: list[Program]
    anchors: Collection[Program]
    """Short programs that always train."""
    published: Mapping[float, Collection[Program]] = {}
    """By alpha, the other short programs that train in the benchmark."""

    @abstractmethod
    def pairs(
        self, program: Program, count: int, part: str, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Up to `count` inputs and their outputs; the inputs are of `part`, if it is in PARTS."""

    def observations(self, count: int, rng: np.random.Generator) -> np.ndarray | None:
        """Single observations to pretrain on, unless the training pairs are to be used."""
        return None

    def programs(self, alpha: float, seed: int) -> dict[str, list[Program]]:
        """The programs of each set. `comp` has the short ones that do not train."""
        others = [program for program in self.short if program not in self.anchors]
        chosen = self.published.get(alpha)
        if chosen is None:
            chosen = random.Random(seed).sample(others, math.ceil(alpha * len(others)))
        train = [program for program in self.short if program in {*chosen, *self.anchors}]
        comp = [program for program in others if program not in chosen]
        return {**dict.fromkeys(PARTS, train), "comp": comp, "len": self.long}

    def episodes(
        self, programs: Sequence[Program], count: int, part: str, rng: np.random.Generator
    ) -> Episodes:
        """`count` episodes, spread evenly over the programs that any input allows."""
        order = [programs[at] for at in rng.permutation(len(programs))]
        found: list[tuple[Program, np.ndarray, np.ndarray]] = []
        for at, program in enumerate(order):
            wanted = -(-(count - sum(len(x) for _, x, _ in found)) // (len(order) - at))
            if wanted and (drawn := self._doubled(program, wanted, part, rng)):
                found.append((program, *drawn))
        if not found:
            raise InputError(f"the task is too small: no input allows a program of the {part} set")
        x, y = (np.concatenate([each[side] for each in found]) for side in (1, 2))
        names = [program for program, inputs, _ in found for _ in inputs]
        return Episodes(x[:, 0], y[:, 0], x[:, 1], y[:, 1], names)

    def _doubled(
        self, program: Program, count: int, part: str, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """[count, 2, ...]: a query never repeats its support, which would give its answer away."""
        xs, ys = list[np.ndarray](), list[np.ndarray]()
        for attempt in range(_TRIES):
            if (lacking := count - sum(map(len, xs))) <= 0 or (attempt > 2 and not xs):
                break
            x, y = self.pairs(program, 2 * lacking + 16, part, rng)
            x, y = (each[: len(x) // 2 * 2].reshape(-1, 2, *self.shape) for each in (x, y))
            differ = (x[:, 0] != x[:, 1]).any(axis=tuple(range(1, x.ndim - 1)))
            if differ.any():
                xs.append(x[differ])
                ys.append(y[differ])
        return (np.concatenate(xs)[:count], np.concatenate(ys)[:count]) if xs else None


def share_of(inputs: np.ndarray, part: str, program: Program, seed: int) -> np.ndarray:
    """Those of a program's inputs that a set may use: all, if the set has programs of its own."""
    if part not in PARTS:
        return inputs
    tenths = (
        np.random.default_rng([seed, *" ".join(program).encode()]).permutation(len(inputs)) % 10
    )
    return inputs[{"train": tenths > 1, "validation": tenths == 1, "id": tenths == 0}[part]]
