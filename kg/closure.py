"""Everything that follows from some facts, and in which round."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import product

from kg.common.errors import InputError
from kg.constraints import Rule
from kg.graph import Fact, as_fact, mentioned
from kg.index import Index, reverse

MAX_DERIVED = 10_000_000
_FORESEE = 300_000
"""After about so many firings, it pays to check whether the limit will be passed."""


def close(
    facts: Collection[Fact],
    rules: Sequence[Rule],
    *,
    within: Collection[Fact] | None = None,
    max_derived: int = MAX_DERIVED,
) -> dict[Fact, int]:
    """Each new fact that the rules derive, with its proof depth.

    With `within`, only those facts can be derived, and so only they can serve as premises.
    """
    index = Index(facts)
    depths: dict[Fact, int] = {}
    fresh, depth, firings = facts, 0, 0
    too_many = InputError(
        f"the constraints imply over {max_derived:,} facts; check them, or raise --max-derived"
    )
    while fresh:
        depth += 1
        found = []
        for fact in _conclusions(index, rules, fresh, depth == 1):
            if fact not in depths and fact not in index and (within is None or fact in within):
                depths[fact] = depth
                found.append(fact)
                if len(depths) > max_derived:
                    raise too_many
            if (firings := firings + 1) == _FORESEE + 4 * len(facts) and within is None:
                from kg.reachability import implies_more_than

                if implies_more_than(facts, rules, max_derived):
                    raise too_many
        for fact in found:
            index.add(fact)
        fresh = found
    return depths


def _conclusions(
    index: Index, rules: Sequence[Rule], fresh: Collection[Fact], all_fresh: bool
) -> Iterator[Fact]:
    """The conclusion of each firing that has a fresh premise. Other firings are already spent."""
    by_relation = defaultdict(list)
    for fact in fresh:
        by_relation[fact.relation].append(fact)
    for rule in rules:
        if not rule.body:
            yield from (Fact(entity, rule.relation, entity) for entity in mentioned(fresh))
        for at, step in enumerate(rule.body[:1] if all_fresh else rule.body):
            before, after = reverse(rule.body[:at]), rule.body[at + 1 :]
            # Premises with one end in common are followed together, so that a conclusion comes
            # once and not once for each way to it: a clique has as many ways as members.
            shared, other = (2, 0) if step.backwards != bool(before) else (0, 2)
            groups = defaultdict(list)
            for fact in by_relation[step.relation]:
                groups[fact[shared]].append(fact[other])
            near, far = (after, before) if before else (before, after)
            for entity, others in groups.items():
                if ones := index.reach(entity, near):
                    many = index.reach_from(others, far)
                    for subject, target in product(*((many, ones) if before else (ones, many))):
                        yield as_fact((subject, rule.relation, target))


def supports(
    fact: Fact, rules: Sequence[Rule], index: Index
) -> Iterator[tuple[Rule, tuple[Fact, ...]]]:
    """Each firing that concludes `fact`, with its premises."""
    for rule in rules:
        if rule.relation == fact.relation:
            for premises in index.routes(fact.subject, rule.body, fact.object):
                yield rule, premises
