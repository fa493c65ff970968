"""Every generated graph, by name."""

import random
from collections import deque

from kg.common.errors import InputError, unknown
from kg.graph import Fact, Graph
from synthetic import people
from synthetic.biographies import biographies
from synthetic.monoids import MONOIDS, monoid, state_ids

WORLDS = (*MONOIDS, "branching", *people.SHAPES, "biographies")
BETA = 0.5


def generate(
    shape: str,
    size: int,
    seed: int,
    *,
    children: float | None = None,
    period: int | None = None,
    beta: float | None = None,
) -> Graph:
    if shape not in WORLDS:
        raise unknown("world", shape, WORLDS)
    for flag, value, shapes in (
        ("--children", children, ("family", "grandparents")),
        ("--period", period, ("periodicity",)),
        ("--beta", beta, ("branching",)),
    ):
        if value is not None and shape not in shapes:
            raise InputError(f"{flag} is for {' and '.join(shapes)}, not for {shape}")
    if shape in people.SHAPES:
        return people.generate(shape, size, seed, children)
    if shape == "biographies":
        return biographies(size, seed)
    if shape == "branching":
        return _branching(size, seed, BETA if beta is None else beta)
    if size < 1:
        raise InputError(f"--states must be at least 1, not {size}")
    return monoid(shape, size, seed, period)


def _branching(size: int, seed: int, beta: float) -> Graph:
    """A tree, grown generation by generation: each parent has a second child with chance beta."""
    if not 0 <= beta <= 1:
        raise InputError(f"--beta is a chance, from 0 to 1, not {beta}")
    if size < 3:
        raise InputError(f"a branching world needs at least 3 states, not {size}")
    rng, ids = random.Random(seed), state_ids(size)
    rng.shuffle(ids)
    vacancies: deque[str] = deque()
    facts = []
    for child in ids:
        if vacancies:
            parent = vacancies.popleft()
            facts += [Fact(child, "parent", parent), Fact(parent, "child", child)]
        vacancies += [child] * (1 + (rng.random() < beta))
    source = {"world": "branching", "beta": beta}
    entities = dict(zip(ids, ids, strict=True))
    return Graph(entities, tuple(facts), ("child = ^parent",), source=source, seed=seed)
