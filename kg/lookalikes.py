"""Facts that give each other away, as siblings' grandparents do, or a grandparent's spouse."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable

from scipy.cluster.hierarchy import DisjointSet

from kg.graph import Fact

Pair = tuple[str, str]
"""A relation, and its object or its subject."""


class Lookalikes:
    """Two subjects look alike if they share a fact: one's answers are a guess at the other's.

    Two answers are companions if they also answer one question about another relation, as a child's
    two parents do: either is a guess where the other is known.
    """

    def __init__(self, facts: Iterable[Fact]) -> None:
        self._stated: dict[str, list[Pair]] = defaultdict(list)
        self._answered: dict[str, list[Pair]] = defaultdict(list)
        self._holders: dict[Pair, list[str]] = defaultdict(list)
        self._answers: dict[Pair, list[str]] = defaultdict(list)
        self._joined = DisjointSet()
        self._groups: dict[Fact, list[Fact]] = {}
        for subject, relation, target in facts:
            self._stated[subject].append((relation, target))
            self._answered[target].append((relation, subject))
            self._holders[relation, target].append(subject)
            self._answers[relation, subject].append(target)
        self._done: set[str] = set()

    def group(self, fact: Fact) -> list[Fact]:
        """The fact, and all that a chain of lookalikes and companions leads to."""
        if fact.relation not in self._done:
            self._join(fact.relation)
        if fact not in self._groups:
            self._joined.add(fact)
            group = sorted(self._joined.subset(fact))
            self._groups.update(dict.fromkeys(group, group))
        return self._groups[fact]

    def _join(self, relation: str) -> None:
        self._done.add(relation)
        for (each, target), subjects in self._holders.items():
            if each == relation and len(subjects) > 1:
                self._merge(
                    (Fact(subject, relation, target) for subject in subjects),
                    lambda fact: (pair for pair in self._stated[fact.subject] if pair != fact[1:]),
                )
        for (each, subject), targets in self._answers.items():
            if each == relation and len(targets) > 1:
                self._merge(
                    (Fact(subject, relation, target) for target in targets),
                    lambda fact: (p for p in self._answered[fact.object] if p[0] != relation),
                )

    def _merge(self, facts: Iterable[Fact], marks: Callable[[Fact], Iterable[Hashable]]) -> None:
        """Join those of the facts that have a mark in common."""
        first_with: dict[Hashable, Fact] = {}
        for fact in facts:
            self._joined.add(fact)
            for mark in marks(fact):
                self._joined.merge(fact, first_with.setdefault(mark, fact))
