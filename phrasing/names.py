"""Invented names, so that a pretrained model knows nothing about the people."""

import random
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from kg.graph import Graph
from phrasing.tokens.encoder import Encoder


def invent(count: int, seed: int, is_one_token: Callable[[str], bool] | None = None) -> list[str]:
    """Unique names of two words or, given a test for them, of one token while such names last."""
    from faker.providers.person.en_US import Provider

    rng = random.Random(f"names {seed}")
    first, last = sorted(Provider.first_names), sorted(Provider.last_names)
    names: dict[str, None] = {}
    if is_one_token:
        for pool in (first, last):
            short = [name for name in pool if is_one_token(name)]
            rng.shuffle(short)
            names.update(dict.fromkeys(short))
    # Middle names keep the draw sparse, and so quick, however many are wanted.
    given = 1
    while len(first) ** given * len(last) < 2 * count:
        given += 1
    while len(names) < count:
        names[" ".join([*rng.choices(first, k=given), rng.choice(last)])] = None
    chosen = list(names)[:count]
    rng.shuffle(chosen)
    return chosen


def rename(graph: Graph, seed: int, tokenizer: Any = None) -> Graph:
    is_one_token = None if tokenizer is None else Encoder(tokenizer).is_one_token
    # The values of attributes keep their names.
    values = {
        fact.object for fact in graph.facts if fact.relation in graph.source.get("entropy", ())
    }
    things = [entity for entity in graph.entities if entity not in values]
    names = (n for n in invent(len(things) + len(values), seed, is_one_token) if n not in values)
    entities = {**graph.entities, **dict(zip(things, names, strict=False))}
    return replace(graph, entities=entities, source={**graph.source, "renamed": True})
