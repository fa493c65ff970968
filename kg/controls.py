"""Holding facts back at random, where no constraint makes them follow from the rest."""

import random
from collections import Counter, defaultdict
from collections.abc import Sequence

from kg.common.errors import InputError
from kg.graph import Fact, Graph

_OF_WHOLE_SUBJECTS = 0.25
"""The share of the controls whose subjects are held back altogether."""


def choose_controls(graph: Graph, pool: Sequence[Fact], share: float, seed: int) -> list[Fact]:
    """About `share` of the pool. Facts that join the same two entities are held back together.

    Such facts often state one another, as "Ann's child is Bo" and "Bo's parent is Ann" do.
    """
    rng, allowed = random.Random(f"controls {seed}"), set(pool)
    wanted = max(1, round(share * len(pool)))
    about: dict[str, set[Fact]] = defaultdict(set)
    joining: dict[frozenset[str], set[Fact]] = defaultdict(set)
    for fact in graph.facts:
        about[fact.subject].add(fact)
        about[fact.object].add(fact)
        joining[frozenset(fact[::2])].add(fact)
    held: set[Fact] = set()
    subjects = sorted({fact.subject for fact in pool})
    for subject in rng.sample(subjects, len(subjects)):
        own = about[subject]
        if own <= allowed and len(held) + len(own - held) <= _OF_WHOLE_SUBJECTS * wanted:
            held |= own
    # Other subjects keep a training fact, unless there are too few controls without those.
    left = Counter(fact.subject for fact in graph.facts if fact not in held)
    shuffled = rng.sample(pool, len(pool))
    for fewest_left in (1, 0):
        for fact in shuffled:
            group = joining[frozenset(fact[::2])] - held
            if len(held) < wanted and left[fact.subject] - len(group) >= fewest_left:
                held |= group
                left.subtract(each.subject for each in group)
    if len(held) == len(graph.facts):
        raise InputError("that would hold back every fact; lower --held-out")
    return sorted(held)
