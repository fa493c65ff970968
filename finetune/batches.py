"""The order in which training meets a corpus's sentences."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from finetune.settings import TrainSettings
from phrasing.tokens.encoder import Example


class Feed(Protocol):
    """What the loop draws on. A step's batch depends on the seed and its number alone."""

    def __getitem__(self, step: int) -> Any: ...

    def tokens(self, step: int) -> int: ...

    def count_steps(self) -> int: ...


class Batches:
    """The batch of any step, from the seed alone: there is no state to save, or to lose.

    An epoch holds each sentence in proportion to its weight, rounded at random. It is cut into
    groups of neighbours in token order, which share prefixes, and the groups are shuffled.
    """

    def __init__(
        self,
        examples: Sequence[Example],
        weights: Sequence[float],
        settings: TrainSettings,
        seed: int,
    ) -> None:
        self._examples, self._settings, self._seed = examples, settings, seed
        self._order = np.array(sorted(range(len(examples)), key=examples.__getitem__))
        self._bounds = np.cumsum(np.array(weights)[self._order] / max(weights))
        self._lengths = np.array([len(example.ids) for example in examples])
        self._cached = -1, self._order
        self.longest = int(self._lengths.max())

    def _epoch(self, number: int) -> np.ndarray:
        if self._cached[0] != number:
            rng = np.random.default_rng([self._seed, number])
            size, group = len(self._order), self._settings.group
            points = (np.arange(size) + rng.random()) * (self._bounds[-1] / size)
            drawn = self._order[np.searchsorted(self._bounds, points, "right").clip(max=size - 1)]
            groups = (np.arange(size) + rng.integers(group)) // group
            places = rng.permutation(groups[-1] + 1)[groups]
            self._cached = number, drawn[np.argsort(places, kind="stable")]
        return self._cached[1]

    def rows(self, step: int) -> np.ndarray:
        """Which sentences make up a step. The first step is 1."""
        size, parts = len(self._order), []
        start, end = (step - 1) * self._settings.batch_size, step * self._settings.batch_size
        for number in range(start // size, (end - 1) // size + 1):
            parts.append(self._epoch(number)[max(0, start - number * size) : end - number * size])
        return np.concatenate(parts)

    def __getitem__(self, step: int) -> Counter[Example]:
        return Counter(self._examples[row] for row in self.rows(step))

    def tokens(self, step: int) -> int:
        return int(self._lengths[self.rows(step)].sum())

    def typical(self) -> tuple[float, float]:
        """The tokens that a step computes and the tokens that it predicts, on average."""
        drawn = [self._examples[row] for step in range(1, 21) for row in self.rows(step)]
        size = self._settings.batch_size
        nodes = {
            (at // size, e.ids[:n]) for at, e in enumerate(drawn) for n in range(1, len(e.ids))
        }
        return len(nodes) / 20, sum(sum(example.targets) for example in drawn) / 20

    def count_steps(self) -> int:
        return count_steps(self._settings, self.tokens)


def count_steps(settings: TrainSettings, tokens_of: Callable[[int], int]) -> int:
    """The steps asked for, or the fewest that reach the tokens asked for."""
    if settings.tokens is None:
        return settings.length
    steps = tokens = 0
    while tokens < settings.tokens:
        steps += 1
        tokens += tokens_of(steps)
    return steps
