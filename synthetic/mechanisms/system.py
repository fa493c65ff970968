"""Worlds whose next state is a sum of mechanisms, each in one of three variants.

A world is a row of variants, one for each mechanism. With two mechanisms,
x' = a[i] x + b[j] u + interaction c[i, j] x u + noise. Each further one adds a wave of x and u.
"""

from itertools import permutations, product
from typing import NamedTuple

import numpy as np

VARIANTS = 3
SLOPES = np.array([0.7, 0.9, 0.99])
GAINS = np.array([0.5, 1.5, 2.0])
NOISE = 0.05
SPLITS = sorted(permutations(range(VARIANTS)), reverse=True)
"""Each holds out one cell of every row and column. The first is the anti-diagonal."""
_CROSS = np.array([[1, -1, 0], [-1, 0, 1], [0, 1, -1]])
_WAVES = np.array([-0.5, 0.1, 0.4])


class Trajectories(NamedTuple):
    worlds: np.ndarray
    """[B, mechanisms]"""
    actions: np.ndarray
    """[B, T]"""
    states: np.ndarray
    """[B, T + 1]"""


class System:
    def __init__(self, mechanisms: int = 2, interaction: float = 0, split: int = 0) -> None:
        self.interaction = interaction
        worlds = np.array(list(product(range(VARIANTS), repeat=mechanisms)))
        held = np.array(SPLITS[split])[worlds[:, 0]] == worlds[:, 1:].sum(axis=1) % VARIANTS
        self.seen, self.held_out = worlds[~held], worlds[held]

    @staticmethod
    def parts(x: np.ndarray, u: np.ndarray, worlds: np.ndarray) -> np.ndarray:
        """[mechanisms, B]: what each contributes."""
        waves = (
            _WAVES[variants] * np.sin(0.1 * k * x + (-1) ** k * u + k)
            for k, variants in enumerate(worlds.T[2:], 1)
        )
        return np.stack([SLOPES[worlds[:, 0]] * x, GAINS[worlds[:, 1]] * u, *waves])

    def step(self, x: np.ndarray, u: np.ndarray, worlds: np.ndarray) -> np.ndarray:
        """The next state, without noise."""
        cross = self.interaction * _CROSS[worlds[:, 0], worlds[:, 1]] * x * u
        return self.parts(x, u, worlds).sum(axis=0) + cross

    def run(
        self, worlds: np.ndarray, steps: int, rng: np.random.Generator, spread: float = 1
    ) -> Trajectories:
        """Random actions from a random start, whose standard deviation is `spread`."""
        actions, noise = rng.standard_normal((2, len(worlds), steps))
        states = np.empty((len(worlds), steps + 1))
        states[:, 0] = spread * rng.standard_normal(len(worlds))
        for at in range(steps):
            states[:, at + 1] = self.step(states[:, at], actions[:, at], worlds)
            states[:, at + 1] += NOISE * noise[:, at]
        return Trajectories(worlds, actions, states)


def spread_over(worlds: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """`count` worlds, each as nearly equally often as can be."""
    return worlds[np.sort(np.resize(rng.permutation(len(worlds)), count))]
