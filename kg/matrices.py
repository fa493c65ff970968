"""Facts as sparse matrices, for questions about whole relations."""

from collections import defaultdict
from collections.abc import Collection

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from kg.graph import Fact
from kg.index import Step


def step_matrices(facts: Collection[Fact]) -> dict[Step, csr_array]:
    """For each relation, forwards and backwards: [entities, entities], true where it leads."""
    number: dict[str, int] = {}
    ends: dict[str, list[int]] = defaultdict(list)
    for subject, relation, target in facts:
        ends[relation] += (
            number.setdefault(subject, len(number)),
            number.setdefault(target, len(number)),
        )
    matrices = {}
    for relation in sorted(ends):
        rows, columns = np.array(ends[relation]).reshape(-1, 2).T
        matrix = csr_array((np.ones(len(rows), bool), (rows, columns)), (len(number), len(number)))
        matrices[Step(relation)], matrices[Step(relation, True)] = matrix, matrix.T.tocsr()
    return matrices


def on_cycles(facts: Collection[Fact]) -> dict[str, int]:
    """How many entities are their own ancestors, in each relation that is not mostly symmetric."""
    found = {}
    for (relation, backwards), matrix in step_matrices(facts).items():
        if not backwards:
            sizes = np.bincount(connected_components(matrix, connection="strong")[1])
            count = int(sizes[sizes > 1].sum())
            is_symmetric = 2 * matrix.multiply(matrix.T).nnz > matrix.nnz > 2
            if count and not is_symmetric:
                found[relation] = count
    return found
