"""Which units a step meets, and when all are learned.

Only a few units are open at a time, since a model that meets every subject in turn is slow to
learn any. A unit that is learned is reviewed at growing intervals. Each exposure has a new wording
and is scored before the step changes the model, so training measures its own progress at no cost.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from finetune.output_dir import SCHEDULE
from finetune.settings import GaussNewtonSettings
from phrasing.corpora.curriculum import Curriculum, Unit

_NEW, _OPEN, _LEARNED = -1, 0, 1
"""A unit's level. Each review that it passes raises it by one more."""
_MOST_IN_A_ROW = 24
"""A unit that is still open after so many exposures makes room for another, until its review."""
_FEWEST_REVIEWED = 100
"""The fewest answers whose reviews show whether training can end."""
PATIENCE = 100
"""Training has stalled after this many steps, or a quarter of all so far, with no progress."""


class Schedule:
    def __init__(self, units: Sequence[Unit], settings: GaussNewtonSettings, seed: int) -> None:
        self._settings, self._seed = settings, seed
        self._sizes, self._answers, known = np.array(units, np.int64).T
        self._is_fact = self._answers > 0
        self.exposures, self._last, self._in_a_row, self._right = np.zeros(
            (4, len(units)), np.int64
        )
        """`_right` is how many of each unit's answers were right at its last exposure."""
        self._levels = np.where(known, settings.known_level, _NEW)
        self._right[:] = known * self._answers
        window = max(_FEWEST_REVIEWED, int(self._answers[known == 0].sum()) // 4)
        self._reviews = np.zeros(window, np.int64)
        """Whether each answer in the latest reviews was right."""
        self._marks = np.zeros(4, np.int64)
        """The most answers that were right at once, the step of that, the last step, and the step
        by which every unit had been learned once."""

    @property
    def answers(self) -> int:
        return int(self._answers.sum())

    @property
    def learned(self) -> int:
        """How many answers were right when they were last asked."""
        return int(self._right.sum())

    @property
    def rate(self) -> float:
        """The share of each decrease that a step asks for. It falls once nothing is new."""
        return self._settings.settling_rate if self._marks[3] else 1.0

    @property
    def is_finished(self) -> bool:
        settings, (_, _, step, all_met) = self._settings, self._marks.tolist()
        levels = self._levels[self._is_fact]
        are_learned = (levels >= _LEARNED).all() and (levels > _LEARNED).mean() >= settings.enough
        has_settled = all_met and step >= all_met + settings.settling
        return bool(has_settled and are_learned and self._reviews.mean() >= settings.enough)

    @property
    def has_stalled(self) -> bool:
        _, best_step, step, _ = self._marks.tolist()
        return step - best_step > max(PATIENCE, step // 4)

    def units(self, step: int) -> list[int]:
        """The reviews that are due, the open units, and then other reviews if there is room."""
        settings, levels = self._settings, self._levels
        noise = np.random.default_rng([self._seed, step, 6]).random(len(levels))
        # Noise keeps units that shared one step from sharing every later one.
        waited = (step - self._last) * (1 + 0.25 * noise)
        interval = settings.first_review * settings.review_growth ** (levels - 1.0)
        lateness = waited / interval
        learned = np.flatnonzero(levels >= _LEARNED)
        reviews = learned[np.argsort(-lateness[learned], kind="stable")]
        due = reviews[lateness[reviews] >= 1]
        waiting = self._open_units()
        waiting = waiting[np.argsort(-waited[waiting], kind="stable")]
        first = self._fitting(due, settings.review_share * settings.batch_size)
        ordered = dict.fromkeys(np.concatenate([first, waiting, reviews[: settings.batch_size]]))
        return self._fitting(np.array(list(ordered)), settings.batch_size).tolist()

    def _open_units(self) -> np.ndarray:
        """Those that are open, and as many new ones as there is room for."""
        room = max(self._settings.open_size, self._settings.batch_size)
        levels = self._levels
        candidates = np.concatenate(
            [np.flatnonzero(levels == _OPEN), np.flatnonzero(levels == _NEW)]
        )
        return self._fitting(candidates, room)

    def _fitting(self, units: np.ndarray, size: float) -> np.ndarray:
        """The first of these units whose sizes, to the nearest unit, add up to `size`."""
        sizes = self._sizes[units]
        return units[: max(1, int((np.cumsum(sizes) - sizes / 2 <= size).sum()))]

    def record(self, step: int, unit: int, rights: Sequence[bool]) -> None:
        """Take note of an exposure, with whether each of its answers was right."""
        level, wrong = self._levels[unit], rights.count(False)
        if level >= _LEARNED and self._is_fact[unit]:
            self._reviews = np.append(self._reviews, rights)[-len(self._reviews) :]
        self.exposures[unit] += 1
        self._in_a_row[unit] = self._in_a_row[unit] + 1 if level <= _OPEN else 0
        if not self._is_fact[unit]:
            is_practised = level > _OPEN or self.exposures[unit] >= self._settings.skill_exposures
            level = max(level + (-1 if wrong else 1), _LEARNED) if is_practised else _OPEN
        elif not wrong:
            level = max(level, _OPEN) + 1
        elif level <= _OPEN:
            is_close = 4 * wrong < len(rights)
            level = _LEARNED if is_close or self._in_a_row[unit] >= _MOST_IN_A_ROW else _OPEN
        else:
            level = max(level - 1, _LEARNED) if 2 * wrong < len(rights) else _OPEN
        self._levels[unit], self._last[unit] = level, step
        self._right[unit] = max(0, self._answers[unit] - wrong)
        self._marks[2] = step
        if self.learned > self._marks[0]:
            self._marks[:2] = self.learned, step
        if not self._marks[3] and (self._levels >= _LEARNED).all():
            self._marks[3] = step

    def _arrays(self) -> list[np.ndarray]:
        counts = [self.exposures, self._last, self._in_a_row, self._right, self._levels]
        return [*counts, self._reviews, self._marks]

    def state(self) -> np.ndarray:
        return np.concatenate(self._arrays())

    def restore(self, state: np.ndarray) -> None:
        for array in self._arrays():
            array[:], state = state[: len(array)], state[len(array) :]


def exposures_made(folder: Path, curriculum: Curriculum) -> Iterator[tuple[int, int]]:
    """Each unit and exposure that a finished model met. Its state opens with their counts."""
    counts = np.load(folder / SCHEDULE)[: len(curriculum.units)].tolist()
    return ((unit, number) for unit, count in enumerate(counts) for number in range(count))
