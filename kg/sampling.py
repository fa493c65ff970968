"""Cutting a graph down to a number of entities."""

import random
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import replace

from kg.closure import close
from kg.common.errors import InputError, log
from kg.constraints import compile_rules, parse
from kg.graph import Graph, restrict
from kg.index import Index


def sample(graph: Graph, size: int, seed: int) -> Graph:
    """A connected sample, or whole components, largest first, when none is big enough."""
    if size < 2:
        raise InputError(f"--entities must be at least 2, not {size}")
    if size >= len(graph.entities):
        if size > len(graph.entities):
            log.warning(f"The graph has only {len(graph.entities)} entities; keeping them all.")
        return graph
    stated = [fact for fact in graph.facts if fact not in graph.derived]
    linked: dict[str, set[str]] = defaultdict(set)
    for subject, _, target in stated:
        linked[subject].add(target)
        linked[target].add(subject)
    neighbours = {entity: sorted(others) for entity, others in sorted(linked.items())}
    rng = random.Random(seed)
    components = _components(neighbours, rng)
    if len(components[0]) >= size:
        chosen = set(_grow(neighbours, rng.choice(components[0]), size, rng))
    else:
        chosen = set()
        for component in components:
            room = size - len(chosen) - len(component)
            # Never leave a gap that even the smallest component cannot fill.
            if room == 0 or room >= len(components[-1]) or not chosen:
                chosen.update(component)

    facts = [fact for fact in stated if fact.subject in chosen and fact.object in chosen]
    if graph.derived:
        # A derived fact stays only if its premises do.
        rules = compile_rules(map(parse, graph.constraints), Index(graph.facts), graph.entities)
        facts += close(facts, rules, within=graph.derived, max_derived=len(graph.derived))
    return replace(restrict(graph, facts), seed=seed)


def _components(neighbours: Mapping[str, Sequence[str]], rng: random.Random) -> list[list[str]]:
    seen: set[str] = set()
    components = []
    for entity in neighbours:
        if entity not in seen:
            components.append(_grow(neighbours, entity, len(neighbours), rng))
            seen.update(components[-1])
    rng.shuffle(components)
    return sorted(components, key=len, reverse=True)


def _grow(
    neighbours: Mapping[str, Sequence[str]], root: str, size: int, rng: random.Random
) -> list[str]:
    """Up to `size` entities, nearest to the root first."""
    found, queue = {root: None}, deque([root])
    while queue and len(found) < size:
        fresh = [other for other in neighbours[queue.popleft()] if other not in found]
        rng.shuffle(fresh)
        found.update(dict.fromkeys(fresh))
        queue.extend(fresh)
    return list(found)[:size]
