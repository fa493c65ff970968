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
_HUB = 16


def reverse(steps: Sequence[Step]) -> Steps:
    return tuple(step.reversed for step in reversed(steps))


class _Ends(dict[tuple[str, bool], dict[str, dict[str, int]]]):
    """By step and start. A step is indexed when first walked: most are never walked backwards."""

    def __init__(self, facts: dict[str, list[Fact]]) -> None:
        self._facts = facts

    def __missing__(self, step: tuple[str, bool]) -> dict[str, dict[str, int]]:
        # Each end has its place in the order of the facts, so proofs do not vary between runs.
        ends = self[step] = {}
        start, end = (2, 0) if step[1] else (0, 2)
        for fact in self._facts[step[0]]:
            if known := ends.get(fact[start]):
                known.setdefault(fact[end], len(known))
            else:
                ends[fact[start]] = {fact[end]: 0}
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
                known = self._ends[relation, backwards].setdefault(start, {})
                known.setdefault(end, len(known))

    def __contains__(self, fact: Fact) -> bool:
        return fact.object in self._ends[fact.relation, False].get(fact.subject, ())

    def ends(self, start: str, step: Step) -> Collection[str]:
        return self._ends[step].get(start, ())

    def reach(self, start: str, steps: Steps) -> Collection[str]:
        """Where the path can end."""
        return self.reach_from((start,), steps)

    def reach_from(self, starts: Collection[str], steps: Steps) -> Collection[str]:
        """Where the path can end, from any of the starts."""
        here = starts
        for step in steps:
            ends = self._ends[step]
            if len(here) == 1:
                here = ends.get(next(iter(here)), ())
            else:
                here = sorted(set[str]().union(*filter(None, map(ends.get, here))))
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
            for middle in self._middles(start, steps, end):
                for rest in self.routes(middle, steps[1:], end):
                    yield (steps[0].fact(start, middle), *rest)

    def _middles(self, start: str, steps: Steps, end: str) -> Collection[str]:
        """Where the first step might lead. Past a hub, it is quicker to come from the other end."""
        middles = self._ends[steps[0]].get(start, {})
        if len(middles) <= _HUB:
            return middles
        here: Collection[str] = (end,)
        for step in reverse(steps[1:]):
            if sum(len(self.ends(entity, step)) for entity in here) >= len(middles):
                return middles
            here = self.reach_from(here, (step,))
        return sorted((entity for entity in here if entity in middles), key=middles.__getitem__)

    def branching(self, step: Step) -> str | None:
        """An entity from which the step has several ends, if there is one."""
        return next((start for start, ends in self._ends[step].items() if len(ends) > 1), None)
