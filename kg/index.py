"""Facts arranged for walking paths in either direction."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from kg.graph import Fact


class Step(NamedTuple):
    """One relation, walked from subject to object or backwards."""

    relation: str
    backwards: bool = False

    def __str__(self) -> str:
        return f"^{self.relation}" if self.backwards else self.relation

    @property
    def reversed(self) -> "Step":
        return Step(self.relation, not self.backwards)

    def fact(self, start: str, end: str) -> Fact:
        """The fact that lets this step go from `start` to `end`."""
        if self.backwards:
            return Fact(end, self.relation, start)
        return Fact(start, self.relation, end)


Steps = tuple[Step, ...]


def reverse(steps: Sequence[Step]) -> Steps:
    return tuple(step.reversed for step in reversed(steps))


class _Ends(dict[tuple[str, bool], dict[str, dict[str, None]]]):
    """By step and start. A step is indexed when first walked: most are never walked backwards."""

    def __init__(self, facts: dict[str, list[Fact]]) -> None:
        self._facts = facts

    def __missing__(self, step: tuple[str, bool]) -> dict[str, dict[str, None]]:
        # Dicts stand in for sets: they keep insertion order, so proofs do not vary between runs.
        ends = self[step] = {}
        start, end = (2, 0) if step[1] else (0, 2)
        for fact in self._facts[step[0]]:
            if fact[start] in ends:
                ends[fact[start]][fact[end]] = None
            else:
                ends[fact[start]] = {fact[end]: None}
        return ends


class Index:
    def __init__(self, facts: Iterable[Fact] = ()) -> None:
        self._facts: dict[str, list[Fact]] = defaultdict(list)
        for fact in facts:
            self._facts[fact.relation].append(fact)
        self._ends = _Ends(self._facts)

    def add(self, fact: Fact) -> None:
        subject, relation, target = fact
        self._facts[relation].append(fact)
        for backwards, start, end in ((False, subject, target), (True, target, subject)):
            if (relation, backwards) in self._ends:
                self._ends[relation, backwards].setdefault(start, {})[end] = None

    def __contains__(self, fact: Fact) -> bool:
        return fact.object in self._ends[fact.relation, False].get(fact.subject, ())

    def ends(self, start: str, step: Step) -> Collection[str]:
        return self._ends[step].get(start, ())

    def reach(self, start: str, steps: Steps) -> Collection[str]:
        """Where the path can end."""
        here = self._ends[steps[0]].get(start, ()) if steps else (start,)
        for step in steps[1:]:
            here = {end: None for entity in here for end in self.ends(entity, step)}
        return here

    def routes(self, start: str, steps: Steps, end: str) -> Iterator[tuple[Fact, ...]]:
        """The facts along each way that the path leads from `start` to `end`."""
        if not steps:
            if start == end:
                yield ()
        elif len(steps) == 1:
            if end in self.ends(start, steps[0]):
                yield (steps[0].fact(start, end),)
        else:
            for middle in self.ends(start, steps[0]):
                for rest in self.routes(middle, steps[1:], end):
                    yield (steps[0].fact(start, middle), *rest)

    def branching(self, step: Step) -> str | None:
        """An entity from which the step has several ends, if there is one."""
        return next((start for start, ends in self._ends[step].items() if len(ends) > 1), None)
