"""A curriculum: what is to be learned, in units that are met again and again in new wordings."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from random import Random
from typing import Any, NamedTuple, Protocol

from phrasing.corpora.corpus import Corpus, Row


class Unit(NamedTuple):
    """What is scheduled as one: a subject with its facts, or a share of a skill."""

    size: int
    """What an exposure costs, counted in short sentences."""
    answers: int
    """How many answers it has to learn. A skill has none."""
    is_known: bool = False
    """Whether the model has learned it before, so that it needs only reviews."""


class Curriculum(Protocol):
    """Its rows depend on the seed alone, and are drawn as they are needed."""

    @property
    def units(self) -> Sequence[Unit]:
        """In the order in which they are introduced."""

    @property
    def sample(self) -> Corpus:
        """Some of its rows, which show their form and their wording."""

    @property
    def names(self) -> Collection[str]:
        """The subjects that it asks about."""

    def exposure(self, unit: int, number: int) -> list[Row]:
        """The rows of one exposure to a unit. The exposures to each are counted from 0."""

    def about(self) -> dict[str, Any]:
        """The `path`, `hash` and number of `sentences` that a model's record gives for it."""

    def statements(self) -> Iterable[str]:
        """The texts by which a later probe can tell what was taught."""


class ListedCurriculum:
    """A corpus as a curriculum. Rows with one `path` are the wordings of one unit."""

    def __init__(self, corpus: Corpus, seed: int) -> None:
        self.sample, self._seed = corpus, seed
        self.names = {row.subject[0] for row in corpus.rows if row.subject}
        by_path: dict[object, list[Row]] = defaultdict(list)
        self._answers: dict[object, set[str]] = defaultdict(set)
        for row in corpus.rows:
            by_path[row.path or row.line].append(row)
            self._answers[_question(row)].add(row.answer)
        # A subject's facts are introduced together.
        subjects = list(dict.fromkeys(own[0].path[:1] or own[0].line for own in by_path.values()))
        Random(f"order {seed}").shuffle(subjects)
        places = {subject: at for at, subject in enumerate(subjects)}
        self._rows = sorted(
            by_path.values(), key=lambda own: places[own[0].path[:1] or own[0].line]
        )
        self.units = [Unit(size=1, answers=1)] * len(self._rows)

    def exposure(self, unit: int, number: int) -> list[Row]:
        rows = self._rows[unit]
        turn, place = divmod(number, len(rows))
        row = Random(f"wordings {self._seed} {unit} {turn}").sample(rows, len(rows))[place]
        others = self._answers[_question(row)] - {row.answer}
        return [row._replace(also_true=tuple(sorted(others)))]

    def about(self) -> dict[str, Any]:
        return self.sample.about()

    def statements(self) -> Iterable[str]:
        return self.sample.texts


def _question(row: Row) -> object:
    """What a row asks, whatever its wording. A list's path stops at its relation."""
    if not row.path:
        return row.line
    return row.path[0], row.path[1::2], len(row.path) % 2
