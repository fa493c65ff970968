"""A connected family, grown from one person through parents and children alike."""

import random

from kg.common.errors import InputError, log
from kg.graph import Fact
from kg.readers.reading import Reading
from kg.wikidata.client import Client
from kg.wikidata.people import BATCH, PREFIXES, People
from kg.wikidata.terms import checked_item

CONSTRAINTS = ("child = ^parent", "parent/parent -> grandparent")
ROOT = "Q9439"
"""Queen Victoria."""


def _query(people: str) -> str:
    # Father, mother and child are stored apart and can disagree, so this takes their union.
    return f"""{PREFIXES}SELECT DISTINCT ?person ?parent ?child WHERE {{
  VALUES ?person {{ {people} }}
  {{ ?person wdt:P22|wdt:P25|^wdt:P40 ?parent }} UNION {{ ?child wdt:P22|wdt:P25|^wdt:P40 ?person }}
}}"""


def extract(client: Client, root: str, size: int, seed: int) -> Reading:
    """The `size` people nearest to the root. The seed chooses among the farthest of them."""
    people, rng = People(client), random.Random(seed)
    people.look_up([checked_item(root)])
    if (start := people.person(root)) is None:
        raise InputError(f"--root {root} is not a human")
    chosen, frontier, pairs = {start}, [start], set()
    while frontier:
        asked = {*frontier, *(old for person in frontier for old in people.old_ids[person])}
        rows = client.for_items(_query, sorted(asked), BATCH)
        found = [
            (row.get("child", row["person"]), row.get("parent", row["person"])) for row in rows
        ]
        people.look_up(value for pair in found for value in pair)
        resolved = ((people.person(child), people.person(parent)) for child, parent in found)
        linked = {(child, parent) for child, parent in resolved if child and parent}
        pairs |= linked
        fresh = sorted({person for pair in linked for person in pair} - chosen)
        frontier = rng.sample(fresh, min(len(fresh), size - len(chosen)))
        chosen.update(frontier)
        if frontier:
            log.info(f"Found {len(chosen)} of {size} people.")

    counts, facts = people.counts, []
    for child, parent in pairs:
        if child == parent:
            counts["self-loops dropped"] += 1
        elif child in chosen and parent in chosen:
            facts += [Fact(child, "parent", parent), Fact(parent, "child", child)]
    if not facts:
        raise InputError(f"{client.endpoint}: knows no parent or child of {root}")
    with_parents = {fact.subject for fact in facts if fact.relation == "parent"}
    spans_three = any(fact.object in with_parents for fact in facts if fact.relation == "parent")
    return Reading(
        facts, people.labels, counts, constraints=list(CONSTRAINTS[: 2 if spans_three else 1])
    )
