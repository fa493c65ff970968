"""Which pairs a step meets, and when all are learned.

A pair is met in a new wording each time, and is scored before the step changes the model. So
training measures, at no cost, how well the model does in wordings that it has not met for a fact.
"""

from collections.abc import Sequence

import numpy as np

from phrasing.corpora.corpus import Drill

STREAK = 3
"""A pair is learned once it has been right this often in a row: the last time in its first
wording, which is the one that people most often ask in."""
REVIEWS = 0.2
"""The least share of a step that goes back to learned pairs, which later steps may disturb."""
ENOUGH = 0.975
"""The share of recent reviews that must have been right for training to stop."""
SKILLED = 0.8
"""The share of the skills' pairs that must be learned. Each example is new, so some always fail."""
MOST_MEETINGS = 40
"""Training stops when its steps would have met every pair this often."""
SKILL_MEETINGS, SETTLING, ENOUGH_AFTER_SKILLS = 22, 10, 0.9
"""After so many, skills are only reviewed. A refusal that is pressed further spreads to real names,
so the facts then get some steps in which to settle, and this share of reviews is enough."""
_CAPPED_SIZE = 16
"""The hardest pairs are met in every step, so a larger batch than this does not lower the caps."""
_FEWEST_REVIEWS = 48
_USUAL_MEETINGS = 15


def usual_steps(drills: Sequence[Drill | None], batch_size: int) -> int:
    """A guess at how long training will go on, from the drill of each pair."""
    new = sum(not (drill and drill.known) for drill in drills)
    meetings = SKILL_MEETINGS if any(drills) else _USUAL_MEETINGS
    return max(-(-meetings * new // min(batch_size, len(drills))), 2 * SETTLING)


class Schedule:
    def __init__(
        self,
        rows: Sequence[Sequence[int]],
        batch_size: int,
        seed: int,
        drills: Sequence[Drill | None] = (),
    ) -> None:
        """`rows` has the corpus's rows for each pair, and `drills` each row's drill."""
        self._rows, self._seed = rows, seed
        self._skill_rows = {row for row, drill in enumerate(drills) if drill and drill.skill}
        self._size = min(batch_size, len(rows))
        self._streaks, self._meetings, self._last = np.zeros((3, len(rows)), np.int64)
        self._is_skill = np.zeros(len(rows), bool)
        for pair, own in enumerate(rows):
            if drills and (drill := drills[own[0]]):
                self._is_skill[pair], self._streaks[pair] = drill.skill, STREAK * drill.known
        self._reviews = np.zeros(max(_FEWEST_REVIEWS, len(rows) // 4), np.int64)
        """Whether each of the latest reviews was right."""
        size, new = min(self._size, _CAPPED_SIZE), len(rows) - self.learned
        self.most_steps = -(-MOST_MEETINGS * len(rows) // size)
        self._skill_steps = -(-SKILL_MEETINGS * new // size) if any(drills) else self.most_steps

    @property
    def learned(self) -> int:
        return int((self._streaks >= STREAK).sum())

    @property
    def is_finished(self) -> bool:
        is_learned = self._streaks >= STREAK
        if not is_learned[~self._is_skill].all():
            return False
        skills, reviews = is_learned[self._is_skill], float(self._reviews.mean())
        if self._last.max() >= self._skill_steps + SETTLING:
            return reviews >= ENOUGH_AFTER_SKILLS
        return reviews >= ENOUGH and bool(skills.sum() >= SKILLED * len(skills))

    def pairs(self, step: int) -> list[int]:
        """Those that are not learned, and some that are. The longest waiting go first."""
        noise = np.random.default_rng([self._seed, step, 6]).random(len(self._rows))
        # Noise keeps pairs that met in one step from meeting in every later one.
        waited = (step - self._last) * (1 + 0.5 * noise)
        order = np.argsort(-waited, kind="stable")
        is_learned = self._streaks[order] >= STREAK
        if step > self._skill_steps:
            is_learned |= self._is_skill[order]
        open_ones, learned = order[~is_learned], order[is_learned]
        share = min(REVIEWS, len(learned) / len(order))
        count = min(len(open_ones), self._size - int(share * self._size))
        return [*open_ones[:count].tolist(), *learned[: self._size - count].tolist()]

    def row(self, pair: int) -> int:
        """The pair's next wording."""
        first, *others = self._rows[pair]
        if self._streaks[pair] == STREAK - 1 or not others:
            return first
        turn, place = divmod(int(self._meetings[pair]), len(others))
        order = np.random.default_rng([self._seed, pair, turn, 7]).permutation(len(others))
        return others[order[place]]

    def record(self, step: int, pairs: Sequence[int], rights: Sequence[bool]) -> None:
        for pair, right in zip(pairs, rights, strict=True):
            streak = self._streaks[pair]
            # A hasty wording of a fact is learned from, but a miss in one does not undo the fact.
            is_excused = not self._is_skill[pair] and self.row(pair) in self._skill_rows
            if streak >= STREAK and not self._is_skill[pair] and not is_excused:
                self._reviews = np.append(self._reviews[1:], int(right))
            self._meetings[pair] += streak != STREAK - 1
            self._streaks[pair] = streak + 1 if right else streak * is_excused
            self._last[pair] = step

    def state(self) -> np.ndarray:
        return np.concatenate([self._streaks, self._meetings, self._last, self._reviews])

    def restore(self, state: np.ndarray) -> None:
        parts = np.split(state.copy(), len(self._rows) * np.arange(1, 4))
        self._streaks, self._meetings, self._last, self._reviews = parts
