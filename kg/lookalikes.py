"""Facts that give each other away, as siblings' grandparents do."""

from collections import defaultdict
from collections.abc import Iterable

from scipy.cluster.hierarchy import DisjointSet

from kg.graph import Fact

Pair = tuple[str, str]
"""A relation and its object."""


class Lookalikes:
    """Two subjects look alike if they share a fact: one's answers are a guess at the other's."""

    def __init__(self, facts: Iterable[Fact]) -> None:
        self._stated: dict[str, list[Pair]] = defaultdict(list)
        self._holders: dict[Pair, list[str]] = defaultdict(list)
        self._groups: dict[Fact, list[Fact]] = {}
        for subject, relation, target in facts:
            self._stated[subject].append((relation, target))
            self._holders[relation, target].append(subject)

    def group(self, fact: Fact) -> list[Fact]:
        """The fact, and the same one of every subject that a chain of lookalikes leads to."""
        if fact not in self._groups:
            pair = fact.relation, fact.object
            alike = DisjointSet(self._holders[pair])
            first_with: dict[Pair, str] = {}
            for subject in self._holders[pair]:
                for shared in self._stated[subject]:
                    if shared != pair:
                        alike.merge(subject, first_with.setdefault(shared, subject))
            for subjects in alike.subsets():
                group = [Fact(subject, *pair) for subject in sorted(subjects)]
                self._groups.update(dict.fromkeys(group, group))
        return self._groups[fact]
