"""Finding the constraints that a graph obeys, or mostly obeys.

A rule fires once for each distinct fact that it concludes. A constraint's support is how many of
its rules' firings the graph confirms. Its share is the confirmed part of its weakest rule's.
"""

from collections.abc import Iterator
from functools import reduce
from itertools import combinations, product
from operator import matmul
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from kg.common.errors import InputError, log
from kg.constraints import Constraint, Rule, spell
from kg.graph import Graph
from kg.implication import Theory
from kg.index import Step
from kg.matrices import step_matrices
from kg.settings import MAX_MINED, MAX_MINED_PATHS

LONGEST_PERIOD = 8


class Mined(NamedTuple):
    constraint: Constraint
    share: float
    support: int


def mine(
    graph: Graph,
    *,
    min_share: float = 0.5,
    min_support: int | None = None,
    limit: int = MAX_MINED,
    max_paths: int = MAX_MINED_PATHS,
) -> list[Mined]:
    """Best first, and without those that follow from the ones before them."""
    if not 0 < min_share <= 1:
        raise InputError(f"--min-share is above 0 and at most 1, not {min_share}")
    if min_support is None:
        min_support = min(max(len(graph.facts) // 200, 2), 20)
    if min(min_support, limit) < 1:
        raise InputError("--min-support and --limit must be at least 1")
    miner = _Miner(graph, min_share, min_support, max_paths)
    pairs = list(miner.one_step())
    found = [*pairs, *miner.periods(), *miner.commuting(), *miner.compositions(pairs)]
    # The sort is stable, so among equals the kinds keep the order above.
    found.sort(
        key=lambda m: (
            -m.share,
            len(m.constraint.left + m.constraint.right),
            not m.constraint.equality,
            -m.support,
        )
    )
    theory, kept = Theory(graph.relations, miner.single_valued), list[Mined]()
    for mined in found:
        rules = miner.rules(mined.constraint)
        if not all(map(theory.implies, rules)):
            if len(kept) == limit:
                log.warning(f"Stopped at {limit} constraints; --limit raises that.")
                break
            kept.append(mined)
            theory.add(rules)
    return kept


class _Miner:
    def __init__(self, graph: Graph, min_share: float, min_support: int, max_paths: int) -> None:
        self._min_share, self._min_support, self._max_paths = min_share, min_support, max_paths
        self._matrices = step_matrices(graph.facts)
        self._fanouts = {step: np.diff(matrix.indptr) for step, matrix in self._matrices.items()}
        self.single_valued = {step for step, out in self._fanouts.items() if out.max() == 1}
        self._forward = [step for step in self._matrices if not step.backwards]
        self._functions = [step for step in self._forward if step in self.single_valued]
        self._sizes = np.array([self._matrices[step].nnz for step in self._forward], int)
        # Every fact's two ends, relation by relation, to look all of them up at once.
        ends = [self._matrices[step].nonzero() for step in self._forward]
        self._ends = tuple(np.concatenate(part) for part in zip(*ends, strict=True))

    def rules(self, constraint: Constraint) -> list[Rule]:
        return [rule for rule in constraint.rules() if self.single_valued >= {*rule.single_valued}]

    def _measured(self, left: tuple[Step, ...], right: tuple[Step, ...]) -> Iterator[Mined]:
        """The equality of two paths, if each of its rules holds often enough."""
        constraint, share, confirmed = spell(left, right, True), 1.0, 0
        for body, relation in {rule[:2] for rule in self.rules(constraint)}:
            concluded = reduce(matmul, (self._matrices[step] for step in body))
            hits = concluded.multiply(self._matrices[Step(relation)]).nnz
            if hits < self._min_share * concluded.nnz:
                return
            confirmed += hits
            if concluded.nnz:
                share = min(share, hits / concluded.nnz)
        if confirmed >= self._min_support:
            yield Mined(constraint, share, confirmed)

    def _heads(self, body: tuple[Step, ...], concluded: csr_array) -> Iterator[Mined]:
        """Each `body -> relation` that holds often enough."""
        needed = max(self._min_support, self._min_share * concluded.nnz)
        if concluded.nnz >= needed and needed <= self._sizes.max():
            concluded.sort_indices()
            starts = np.cumsum(self._sizes) - self._sizes
            hits = np.add.reduceat(concluded[self._ends], starts, dtype=int)
            for at in np.flatnonzero(hits >= needed):
                head, count = self._forward[at], int(hits[at])
                if body != (head,):
                    yield Mined(spell(body, (head,), False), count / concluded.nnz, count)

    def one_step(self) -> Iterator[Mined]:
        """Copy, symmetry and converse. Between two functions, a converse is written as inverses."""
        for step, matrix in self._matrices.items():
            for mined in self._heads((step,), matrix):
                (head,), other = mined.constraint.right, Step(step.relation)
                if step.backwards and head != other and {head, other} <= self.single_valued:
                    yield from self._measured((other, head), ())
                elif head <= other:
                    yield from self._measured((head,), (step,))
                # One direction may hold more often than the equality, and is then listed first.
                yield mined

    def periods(self) -> Iterator[Mined]:
        for step, period in product(self._functions, range(3, LONGEST_PERIOD + 1)):
            yield from self._measured((step,) * period, ())

    def commuting(self) -> Iterator[Mined]:
        for first, second in combinations(self._functions, 2):
            yield from self._measured((first, second), (second, first))

    def compositions(self, pairs: list[Mined]) -> Iterator[Mined]:
        # Where a relation has an exact converse, walking it backwards says nothing new.
        exact = {
            (rule.body[0], rule.relation)
            for mined in pairs
            if mined.share == 1
            for rule in self.rules(mined.constraint)
            if rule.body[0].backwards
        }
        spare = {step for step, head in exact if (Step(head, True), step.relation) in exact}
        steps = [step for step in self._matrices if step not in spare]
        for first, second in product(steps, repeat=2):
            through = self._fanouts[first.reversed].astype(np.int64) * self._fanouts[second]
            # The paths through any one middle entity all conclude different facts.
            if (
                through.sum() < self._min_support
                or through.max() * self._min_share > self._sizes.max()
            ):
                continue
            if through.sum() > self._max_paths:
                raise InputError(f"{first}/{second} has {through.sum():,} paths; raise --max-paths")
            body = (first, second)
            for mined in self._heads(body, self._matrices[first] @ self._matrices[second]):
                yield mined
                if self.single_valued >= {*body, *mined.constraint.right}:
                    yield from self._measured(body, mined.constraint.right)
