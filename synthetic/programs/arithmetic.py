"""Zero-padded numbers, and programs that multiply them by small primes."""

import math
from itertools import combinations_with_replacement

import numpy as np

from synthetic.programs.family import Family, Program, share_of

_HELD_OUT = {
    0.33: (3, 5, 10, 14, 15, 18, 20, 21, 28, 42, 45, 50, 98, 105, 147, 245),
    0.66: (3, 10, 15, 20, 28, 42, 45, 147),
}


def multiplier(program: Program) -> int:
    return math.prod(int(step[1:]) for step in program)


class Arithmetic(Family):
    primitives = ("x2", "x3", "x5", "x7")
    symbols = tuple("0123456789")

    def __init__(self, digits: int, seed: int) -> None:
        self.shape = (digits, 1)
        self.short, self.long = (
            [p for n in lengths for p in combinations_with_replacement(self.primitives, n)]
            for lengths in ((1, 2, 3), (4, 5, 6))
        )
        self.anchors = [(step,) * 3 for step in self.primitives]
        self.published = {
            alpha: [program for program in self.short if multiplier(program) not in held]
            for alpha, held in _HELD_OUT.items()
        }
        self._seed = seed

    def _written(self, numbers: np.ndarray) -> np.ndarray:
        places = 10 ** np.arange(self.shape[0])[::-1]
        return (numbers[:, None] // places % 10).astype(np.uint8)[..., None]

    def pairs(
        self, program: Program, count: int, part: str, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        # Every program maps 0 to itself, so that input would say nothing.
        inputs = np.arange(1, (10 ** self.shape[0] - 1) // (factor := multiplier(program)) + 1)
        allowed = share_of(inputs, part, program, self._seed)
        # No input is repeated until all have been used.
        rounds = -(-count // len(allowed)) if len(allowed) else 1
        x = np.concatenate([rng.permutation(allowed) for _ in range(rounds)])[:count]
        return self._written(x), self._written(x * factor)

    def observations(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return self._written(rng.integers(10 ** self.shape[0], size=count))
