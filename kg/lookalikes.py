"""Facts that give each other away, as siblings' grandparents do, or a grandparent's spouse."""

from collections import defaultdict
from collections.abc import Callable, Iterable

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
        self._facts: dict[str, list[Fact]] = defaultdict(list)
        self._stated: dict[str, list[Pair]] = defaultdict(list)
        self._answered: dict[str, list[Pair]] = defaultdict(list)
        self._groups: dict[Fact, list[Fact]] = {}
        for fact in facts:
            subject, relation, target = fact
            self._facts[relation].append(fact)
            self._stated[subject].append((relation, target))
            self._answered[target].append((relation, subject))

    def group(self, fact: Fact) -> list[Fact]:
        """The fact, and all that a chain of lookalikes and companions leads to."""
        if fact not in self._groups:
            for group in map(sorted, self._joined(fact.relation).subsets()):
                self._groups.update(dict.fromkeys(group, group))
        return self._groups[fact]

    def _joined(self, relation: str) -> DisjointSet:
        joined = DisjointSet(self._facts[relation])
        by_object: dict[str, list[Fact]] = defaultdict(list)
        by_subject: dict[str, list[Fact]] = defaultdict(list)
        for fact in self._facts[relation]:
            by_object[fact.object].append(fact)
            by_subject[fact.subject].append(fact)
        for facts in by_object.values():
            _merge(joined, facts, lambda f: (p for p in self._stated[f.subject] if p != f[1:]))
        for facts in by_subject.values():
            _merge(
                joined, facts, lambda f: (p for p in self._answered[f.object] if p[0] != relation)
            )
        return joined


def _merge(joined: DisjointSet, facts: list[Fact], marks: Callable[[Fact], Iterable[Pair]]) -> None:
    """Join those of the facts that have a mark in common."""
    if len(facts) == 1:
        return  # Its marks could be all the facts of a hub.
    first_with: dict[Pair, Fact] = {}
    for fact in facts:
        for mark in marks(fact):
            joined.merge(fact, first_with.setdefault(mark, fact))
