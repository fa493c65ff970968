"""How well a graph bears out each rule. A proof is only as good as the rules that it uses."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import reduce
from operator import matmul
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from kg.common.errors import InputError
from kg.constraints import Rule, meant_to_branch, spell
from kg.graph import Fact
from kg.index import Index, Step
from kg.matrices import step_matrices

_MOST_PATHS = 20_000_000
"""A rule with more paths is measured on a sample of the entities that they start from."""


class Support(NamedTuple):
    rule: str
    cases: int
    """How many facts it concludes."""
    share: float
    """The part of those that the graph has."""


def rule_support(facts: Collection[Fact], rules: Iterable[Rule]) -> list[Support]:
    """For each rule that concludes anything."""
    matrices, found = step_matrices(facts), {}
    for body, relation, *_ in rules:
        if not all(step in matrices for step in (*body, Step(relation))):
            continue
        concluded = _concluded([matrices[step] for step in body])
        if cases := concluded.nnz:
            text = spell(body, (Step(relation),), False).text
            confirmed = concluded.multiply(matrices[Step(relation)]).nnz
            found[text] = Support(text, cases, confirmed / cases)
    return list(found.values())


def _concluded(steps: Sequence[csr_array]) -> csr_array:
    first, *rest = steps
    paths = np.ones(first.shape[0])
    for step in reversed(steps):
        paths = step @ paths
    if (stride := int(paths.sum() // _MOST_PATHS) + 1) > 1:
        first = csr_array(first.multiply((np.arange(len(paths)) % stride == 0)[:, None]))
        first.eliminate_zeros()
    return reduce(matmul, rest, first)


def check_consistent(
    facts: Iterable[Fact], index: Index, rules: Sequence[Rule], names: Mapping[str, str]
) -> None:
    """Refuse a rule that gives a second object where the graph has one for each subject."""
    may_branch = meant_to_branch(rules)
    for body, relation, constraint, _ in rules:
        head = Step(relation)
        if relation in may_branch or index.branching(head) is not None:
            continue
        starts = {o if body[0].backwards else s for s, r, o in facts if r == body[0].relation}
        for start in sorted(starts):
            if len(ends := {*index.reach(start, body), *index.ends(start, head)}) > 1:
                first, second, *_ = sorted(names[end] for end in ends)
                raise InputError(
                    f"constraint {constraint!r} would give {names[start]} a second {relation} "
                    f"({first} and {second}), but the graph has one per subject; `entailed "
                    "constraints` lists the rules that hold"
                )
