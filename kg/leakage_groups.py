"""Facts that give each other away, as siblings' grandparents do, or a grandparent's spouse."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import chain

from scipy.cluster.hierarchy import DisjointSet

from kg.graph import Fact

Pair = tuple[str, str]
"""A relation, and its object or its subject."""
MAX_MARKS = 256
"""How many of an entity's facts are searched for lookalikes, so that a hub takes linear time."""
_FAMILY = 20
"""The most facts of a group that is taken to be close, as siblings are."""


class LeakageGroups:
    """Two subjects look alike if they share a fact: one's answers are a guess at the other's.

    Two answers are companions if they also answer one question about another relation, as a child's
    two parents do: either is a guess where the other is known.

    With `telling`, a shared fact counts only if most subjects that have it share the answer too: a
    birthplace tells of a citizenship, and an eye colour does not. The groups are then smaller.
    `max_marks` is the most facts of one entity that are compared.
    """

    def __init__(
        self, facts: Iterable[Fact], telling: bool = False, max_marks: int | None = None
    ) -> None:
        self._telling, self._max_marks = telling, max_marks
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

    def groups(self, facts: Iterable[Fact]) -> Iterator[list[Fact]]:
        """Each group once, where its first fact stands, so that large ones are not favoured."""
        return (group for fact in facts if (group := self.group(fact))[0] == fact)

    def _joined(self, relation: str) -> DisjointSet:
        joined = DisjointSet(self._facts[relation])
        by_object: dict[str, list[Fact]] = defaultdict(list)
        by_subject: dict[str, list[Fact]] = defaultdict(list)
        for fact in self._facts[relation]:
            by_object[fact.object].append(fact)
            by_subject[fact.subject].append(fact)
        stated = (self._stated[subject][: self._max_marks] for subject in by_subject)
        holders = Counter(chain.from_iterable(stated) if self._telling else ())

        def shared(fact: Fact) -> Iterator[Pair]:
            return (p for p in self._stated[fact.subject][: self._max_marks] if p != fact[1:])

        def answered(fact: Fact) -> Iterator[Pair]:
            return (p for p in self._answered[fact.object][: self._max_marks] if p[0] != relation)

        for facts in by_object.values():
            _merge(joined, facts, shared, holders)
        for facts in by_subject.values():
            _merge(joined, facts, answered, Counter())
        return joined


def held_out_groups(facts: Collection[Fact], held_out: Collection[Fact]) -> dict[Fact, int]:
    """Number the held-out facts so that those which are not independent trials share a number.

    They have one subject, or are of a group that is small or that was held out whole.
    """
    joined, first_of = DisjointSet(held_out), dict[str, Fact]()
    for fact in held_out:
        joined.merge(first_of.setdefault(fact.subject, fact), fact)
    for telling in (False, True):
        leakage = LeakageGroups(facts, telling, MAX_MARKS)
        for group in {id(group): group for group in map(leakage.group, held_out)}.values():
            held = [fact for fact in group if fact in held_out]
            if len(held) == len(group) or len(group) <= _FAMILY:
                for fact in held:
                    joined.merge(held[0], fact)
    groups = sorted(map(sorted, joined.subsets()))
    return {fact: number for number, group in enumerate(groups) for fact in group}


def _merge(
    joined: DisjointSet,
    facts: list[Fact],
    marks: Callable[[Fact], Iterable[Pair]],
    holders: Counter[Pair],
) -> None:
    """Join those of the facts that have a mark in common, if they are most of its `holders`."""
    if len(facts) == 1:
        return  # Its marks could be all the facts of a hub.
    having: dict[Pair, list[Fact]] = defaultdict(list)
    for fact in facts:
        for mark in marks(fact):
            having[mark].append(fact)
    for mark, (first, *others) in having.items():
        if 2 * (1 + len(others)) > holders[mark]:
            for other in others:
                joined.merge(first, other)
