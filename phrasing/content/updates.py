"""The difference between the facts that a model was taught and those that it is to know now."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property

from kg.graph import Fact, mentioned
from kg.index import Step
from kg.split import Split
from phrasing.content.augmentation import QAPair
from phrasing.english.entity_names import is_value

Answers = dict[tuple[str, Step], set[str]]


def named(split: Split, facts: Iterable[Fact]) -> frozenset[Fact]:
    """Facts by their names, which is all that a model knows of them."""
    return frozenset(Fact(split.entities[s], r, split.entities[o]) for s, r, o in facts)


def _answers(facts: Iterable[Fact]) -> Answers:
    found: Answers = defaultdict(set)
    for subject, relation, target in facts:
        found[subject, Step(relation)].add(target)
        found[target, Step(relation, backwards=True)].add(subject)
    return dict(found)


@dataclass(frozen=True)
class Difference:
    """Both graphs are closed, so this holds what each change implied too. All facts are `named`."""

    old: frozenset[Fact]
    new: frozenset[Fact]
    true: frozenset[Fact]
    """The new facts with those that are held out, which must never be refused."""
    removed_earlier: Collection[Fact] = ()

    @cached_property
    def _before(self) -> Answers:
        return _answers(self.old)

    @cached_property
    def _after(self) -> Answers:
        return _answers(self.new)

    @cached_property
    def _subjects(self) -> set[str]:
        return {fact.subject for fact in (*self.old, *self.removed_earlier)}

    @cached_property
    def changed(self) -> list[tuple[Fact, str]]:
        """Each fact that takes the place of one other, with the answer that it had."""
        found = []
        for fact in sorted(self.new - self.old):
            question = fact.subject, Step(fact.relation)
            if len(self._before.get(question, ())) == len(self._after[question]) == 1:
                found.append((fact, min(self._before[question])))
        return found

    @property
    def added(self) -> list[Fact]:
        return sorted(self.new - self.old - {fact for fact, _ in self.changed})

    @property
    def removed(self) -> list[Fact]:
        replaced = {fact._replace(object=was) for fact, was in self.changed}
        return sorted(self.old - self.new - replaced)

    @property
    def ever_removed(self) -> list[Fact]:
        return sorted({*self.removed_earlier, *self.old} - self.new)

    @property
    def gone_names(self) -> set[str]:
        """Those that were once in the graph, and no longer are."""
        return mentioned(self.ever_removed) - mentioned(self.true)

    @cached_property
    def unanswered(self) -> list[tuple[str, Step]]:
        """The questions that once had an answer, and now have none."""
        gone = _answers(self.ever_removed).keys() - _answers(self.true).keys()
        return sorted(
            (name, step) for name, step in gone if not (step.backwards and is_value(name))
        )

    def touches(self, split: Split, pair: QAPair) -> bool:
        starts = [split.entities[entity] for entity in (pair.start, *pair.via)]
        questions = zip(starts, pair.steps, strict=True)
        return any(self._before.get(each) != self._after.get(each) for each in questions)

    def is_newly_blank(self, name: str, step: Step) -> bool:
        return (name, step) in self._before or (name not in self._subjects and not step.backwards)
