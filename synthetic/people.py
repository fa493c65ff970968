"""The three relation shapes of the LLM study: succession, family and grandparents."""

import random
from collections import deque

from kg.common.errors import InputError
from kg.constraints import parse
from kg.graph import Fact, Graph
from kg.importing import apply_constraints

SHAPES = {
    "succession": ("successor/predecessor = 1", "predecessor/successor = 1"),
    "family": ("child = ^parent",),
    "grandparents": ("parent/parent -> grandparent",),
}
CHILDREN = 2.5


def generate(shape: str, size: int, seed: int, children: float | None = None) -> Graph:
    """One office's holders, or one family tree in which a parent has `children` on average.

    Entities are named by their ids, which are shuffled so that they tell nothing of the shape.
    """
    if size < 3:
        raise InputError(f"a {shape} world needs at least 3 entities, not {size}")
    if children is not None and not 1 <= children <= size:
        raise InputError(f"--children is from 1 up to the number of entities, not {children}")
    rng = random.Random(seed)
    ids = [f"p{number:0{len(str(size - 1))}}" for number in range(size)]
    rng.shuffle(ids)
    source: dict[str, object] = {"world": shape}
    if shape == "succession":
        facts = [Fact(ids[at], "successor", ids[at + 1]) for at in range(size - 1)]
    else:
        source["children"] = children = children or CHILDREN
        facts = _tree(ids, children, rng)
    graph = Graph({entity: entity for entity in ids}, tuple(facts), source=source, seed=seed)
    return apply_constraints(graph, [parse(text) for text in SHAPES[shape]])


def _tree(ids: list[str], children: float, rng: random.Random) -> list[Fact]:
    """Generation by generation; family sizes are geometric with the given mean."""
    waiting = deque(ids[:1])
    parent, facts = ids[0], []
    for at, child in enumerate(ids[1:]):
        # The second person's family starts at once, so that even three people span two links.
        if at < 2 or rng.random() < 1 / children:
            parent = waiting.popleft()
        facts.append(Fact(child, "parent", parent))
        waiting.append(child)
    return facts
