"""The order in which training meets a corpus's sentences, and how often it met each fact."""

from bisect import bisect
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from finetune.models.sources.model_ref import EXPOSURE_COLUMNS, EXPOSURES
from finetune.settings import TrainSettings
from kg.common import files
from kg.common.errors import InputError
from phrasing.corpora.corpus import Corpus
from phrasing.tokens.encoder import Example

Spans = tuple[tuple[int, float], ...]


class Feed(Protocol):
    """What the loop draws on. A step's batch depends on the seed and its number alone."""

    def __getitem__(self, step: int) -> Any: ...

    def tokens(self, step: int) -> int: ...

    def count_steps(self) -> int: ...


class _Stretch:
    """The steps from `first` on, for as long as the same sentences are trained on.

    An epoch holds each sentence in proportion to its weight, rounded at random. It is cut into
    groups of neighbours in token order, which share prefixes, and the groups are shuffled.
    """

    def __init__(
        self, first: int, order: np.ndarray, weights: np.ndarray, settings: TrainSettings, seed: int
    ) -> None:
        """`order` has the numbers of its sentences, and `weights` those of all sentences."""
        if not len(order):
            raise InputError(f"the schedule leaves no fact to train on at step {first}")
        self.first, self._order, self._settings = first, order, settings
        self._seeds = [seed] if first == 1 else [seed, first, 0]
        self._bounds = np.cumsum(weights[order] / weights.max())
        self._cached = -1, order

    def _epoch(self, number: int) -> np.ndarray:
        if self._cached[0] != number:
            rng = np.random.default_rng([*self._seeds, number])
            size, group = len(self._order), self._settings.group
            points = (np.arange(size) + rng.random()) * (self._bounds[-1] / size)
            drawn = self._order[np.searchsorted(self._bounds, points, "right").clip(max=size - 1)]
            groups = (np.arange(size) + rng.integers(group)) // group
            places = rng.permutation(groups[-1] + 1)[groups]
            self._cached = number, drawn[np.argsort(places, kind="stable")]
        return self._cached[1]

    def rows(self, step: int) -> np.ndarray:
        size, parts = len(self._order), []
        start = (step - self.first) * self._settings.batch_size
        end = start + self._settings.batch_size
        for number in range(start // size, (end - 1) // size + 1):
            parts.append(self._epoch(number)[max(0, start - number * size) : end - number * size])
        return np.concatenate(parts)


class Batches:
    """The batch of any step, from the seed alone: there is no state to save, or to lose."""

    def __init__(
        self,
        examples: Sequence[Example],
        weights: Sequence[float],
        settings: TrainSettings,
        seed: int,
        steps: Sequence[Spans] = (),
    ) -> None:
        """`steps` has, for each sentence, the spans in which it is trained on, if not in all."""
        self._examples, self._settings, self._seed = examples, settings, seed
        self._order = np.array(sorted(range(len(examples)), key=examples.__getitem__))
        self._weights, self._steps = np.array(weights), steps
        edges = (edge for own in set(steps) for first, last in own for edge in (first, last + 1))
        self._firsts = sorted({1, *edges})
        self._stretch: _Stretch | None = None
        self._lengths = np.array([len(example.ids) for example in examples])
        self.longest = int(self._lengths.max())

    def rows(self, step: int) -> np.ndarray:
        """Which sentences make up a step. The first step is 1."""
        first = int(self._firsts[bisect(self._firsts, step) - 1])
        if self._stretch is None or self._stretch.first != first:
            is_on = np.ones(len(self._order), bool)
            for at, spans in enumerate(self._steps):
                is_on[at] = not spans or any(start <= first <= end for start, end in spans)
            order = self._order[is_on[self._order]]
            self._stretch = _Stretch(first, order, self._weights, self._settings, self._seed)
        return self._stretch.rows(step)

    def counts(self, steps: int) -> np.ndarray:
        """How often each sentence is met in the first `steps` steps."""
        counts = np.zeros(len(self._order), np.int64)
        for step in range(1, steps + 1):
            np.add.at(counts, self.rows(step), 1)
        return counts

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
        steps = count_steps(self._settings, self.tokens)
        # A gap in the schedule is found now, and not when training reaches it.
        for first in (each for each in self._firsts[1:] if each <= steps):
            self.rows(int(first))
        return steps


def count_steps(settings: TrainSettings, tokens_of: Callable[[int], int]) -> int:
    """The steps asked for, or the fewest that reach the tokens asked for."""
    if settings.tokens is None:
        return settings.length
    steps = tokens = 0
    while tokens < settings.tokens:
        steps += 1
        tokens += tokens_of(steps)
    return steps


def save_exposures(folder: Path, corpus: Corpus, batches: Batches, steps: int) -> None:
    if not any(row.is_counted for row in corpus.rows):
        return
    counts: Counter[tuple[str, ...]] = Counter()
    for row, count in zip(corpus.rows, batches.counts(steps).tolist(), strict=True):
        if row.is_counted:
            counts[row.path] += count
    rows = ((*fact, str(count)) for fact, count in sorted(counts.items()))
    files.write_table(folder / EXPOSURES, EXPOSURE_COLUMNS, rows)
