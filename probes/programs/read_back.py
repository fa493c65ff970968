"""Whether the moves that a model learned obey the constraints of the world that it watched."""

from collections.abc import Mapping, Sequence
from itertools import permutations
from typing import Any

from kg.constraints import Constraint, parse
from kg.graph import Fact, Graph
from kg.index import Step
from kg.mining import mine

FOUND = 0.9
"""The least share at which a mined constraint counts as one of the world's."""


def learned_graph(world: Graph, moves: Mapping[int, Sequence[int]]) -> Graph:
    """`moves` gives, for each code, the state that it leads to from each of the world's states."""
    ids = list(world.entities)
    facts = [
        Fact(start, f"code{code}", ids[end])
        for code, ends in moves.items()
        for start, end in zip(ids, ends, strict=True)
    ]
    return Graph(world.entities, tuple(facts), source={"read_back": dict(world.source)})


def _rules(constraint: Constraint, names: Mapping[str, str]) -> set[object]:
    return {
        (tuple(Step(names[s.relation], s.backwards) for s in rule.body), names[rule.relation])
        for rule in constraint.rules()
    }


def compare(world: Graph, learned: Graph) -> dict[str, Any]:
    """Mine the learned graph, and try every way of reading its codes as the world's actions.

    Codes that do nothing obey every law, so a code counts only where it makes its action's moves.
    """
    mined = mine(learned)
    same = {code: code for code in learned.relations}
    held = {rule for m in mined if m.share >= FOUND for rule in _rules(m.constraint, same)}
    facts, agreement, found = set(learned.facts), 0.0, False
    for codes in permutations(learned.relations, len(world.relations)):
        names = dict(zip(world.relations, codes, strict=True))
        share = sum((s, names[r], o) in facts for s, r, o in world.facts) / len(world.facts)
        obeyed = all(_rules(parse(text), names) <= held for text in world.constraints)
        agreement, found = max(agreement, share), found or (obeyed and share >= FOUND)
    return {
        "mined": [{"constraint": m.constraint.text, "share": m.share} for m in mined],
        "wanted": list(world.constraints),
        "moves_recovered": agreement,
        "found_constraints": found,
    }
