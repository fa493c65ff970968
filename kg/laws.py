"""Splits of a graph of moves, whose constraints hold only away from collisions."""

import random
from collections.abc import Iterable

from kg.closure import close
from kg.common.errors import InputError, log
from kg.constraints import Constraint, compile_rules
from kg.graph import Fact, Graph
from kg.index import Index
from kg.split import Split

MIN_SHARE = 0.5
LAWS = ("inverse", "commutativity")


def laws_of(split: Split) -> dict[Fact, str]:
    """A move follows by inverse if the way back is trained, and else needs commutativity."""
    if not split.settings.get("by_law"):
        return {}
    joined = {(start, end) for start, _, end in split.train}
    return {
        fact: LAWS[0 if (fact.object, fact.subject) in joined else 1] for fact in split.held_out
    }


def _is_law(constraint: Constraint) -> bool:
    sides = sorted(map(len, (constraint.left, constraint.right)))
    return constraint.equality and sides in ([0, 2], [2, 2])


def split_by_law(graph: Graph, share: float, seed: int) -> Split:
    """Hold out about as many single moves as moves together with their way back.

    Neither end has a blocked move, and no position loses more than one neighbour.
    """
    from kg.mining import mine

    mined = [each for each in mine(graph, min_share=MIN_SHARE) if _is_law(each.constraint)]
    if not mined:
        raise InputError("no inverse or commutativity holds in half of its cases in this graph")
    rules = compile_rules([each.constraint for each in mined], Index(graph.facts), graph.entities)
    used = {start for start, _, end in graph.facts if start == end}
    between: dict[frozenset[str], list[Fact]] = {}
    for fact in graph.facts:
        between.setdefault(frozenset((fact.subject, fact.object)), []).append(fact)

    def proved(held: Iterable[Fact]) -> dict[Fact, int] | None:
        within = set(held)
        depths = close([f for f in graph.facts if f not in within], rules, within=within)
        return depths if len(depths) == len(within) and max(depths.values()) <= 2 else None

    depths, singles, wanted = dict[Fact, int](), 0, max(1, round(share * len(graph.facts)))
    for fact in random.Random(seed).sample(graph.facts, len(graph.facts)):
        ends = frozenset((fact.subject, fact.object))
        if len(depths) >= wanted:
            break
        if ends & used or len(between[ends]) != 2:
            continue
        alone = 2 * singles <= len(depths) or all(not each.constraint.right for each in mined)
        if found := proved([*depths, *([fact] if alone else between[ends])]):
            depths, singles, used = found, singles + 1 if alone else singles, used | ends
    if not depths:
        raise InputError("the split is empty: no move away from collisions follows from the others")
    if len(depths) < wanted:
        log.warning(f"Found {len(depths)} facts to hold out away from collisions, of {wanted}.")
    settings = {"by_law": True, "held_out": share, "max_depth": 2, "seed": seed}
    shares = {each.constraint.text: each.share for each in mined}
    train = tuple(fact for fact in graph.facts if fact not in depths)
    held = dict(sorted(depths.items()))
    return Split(
        graph.entities,
        train,
        held,
        tuple(shares),
        {**settings, "shares": shares},
        source=graph.source,
    )
