"""A quick lower bound on what rules imply, so that a closure past its limit is refused at once.

Let only the last step of each rule's body be a derived fact. What follows is then what can be
reached in one graph, whose nodes are an entity with a step that is still to be taken from it.
"""

from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np
from scipy.sparse import csr_array, eye_array
from scipy.sparse.csgraph import connected_components

from kg.constraints import Rule
from kg.graph import Fact
from kg.index import Step, Steps, reverse
from kg.matrices import step_matrices

_MOST_NODES = 3_000_000
_BLOCK = 8192
"""Ends are counted so many at a time, as bits of one integer."""


def implies_more_than(facts: Collection[Fact], rules: Sequence[Rule], limit: int) -> bool:
    """True only if more than `limit` further facts follow."""
    used = {name for rule in rules for name in (rule.relation, *(s.relation for s in rule.body))}
    if not (facts := [fact for fact in facts if fact.relation in used]):
        return False
    stated = step_matrices(facts)
    size = next(iter(stated.values())).shape[0]
    bodies = [(Step(rule.relation), rule.body) for rule in rules if rule.body]
    bodies += [(step.reversed, reverse(body)) for step, body in bodies]
    # Converses and copies are no more than the facts, and can stand anywhere in a body.
    for step, body in bodies * 2:
        if len(body) == 1 and body[0] in stated:
            stated[step] = stated.get(step, stated[body[0]]) + stated[body[0]]

    moves: dict[tuple[Steps, Steps], csr_array] = {((s,), ()): m for s, m in stated.items()}
    for step, body in bodies:
        if body != (step,):
            moves[(step,), body] = eye_array(size, dtype=bool, format="csr")
        for at, first in enumerate(body[:-1]):
            if first in stated:
                moves[body[at:], body[at + 1 :]] = stated[first]
    rests = sorted({rest for pair in moves for rest in pair})
    if len(rests) * size > _MOST_NODES:
        return False
    first_node = {rest: at * size for at, rest in enumerate(rests)}
    pairs = [np.add(m.nonzero(), [[first_node[a]], [first_node[b]]]) for (a, b), m in moves.items()]
    starts, stops = np.concatenate(pairs, axis=1)
    graph = csr_array((np.ones(len(starts), bool), (starts, stops)), (len(rests) * size,) * 2)
    count, part = connected_components(graph, connection="strong")
    # SciPy numbers a component after all that it leads to. Were that to change, this bound would
    # only be lower.
    edges = np.unique(np.c_[part[starts], part[stops]], axis=0).tolist()
    parts = part.reshape(len(rests), size).tolist()

    found: Counter[Step] = Counter()
    for start in range(0, size, _BLOCK):
        ends = [0] * count
        for bit, node in enumerate(parts[0][start : start + _BLOCK]):
            ends[node] = 1 << bit
        for node, below in edges:
            if ends[below]:
                ends[node] = ends[node] | ends[below] if ends[node] else ends[below]
        for rest, nodes in zip(rests, parts, strict=True):
            if len(rest) == 1:
                found[rest[0]] += sum(ends[node].bit_count() for node in nodes)
        relations = {step.relation for step in found}
        if sum(max(found[Step(r)], found[Step(r, True)]) for r in relations) > limit + len(facts):
            return True
    return False
