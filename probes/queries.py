"""Which facts are asked about, and which entities compete for each answer."""

import random
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from kg.common.errors import InputError, log, unknown
from kg.graph import Fact, mentioned
from kg.index import Index, Steps
from kg.split import Split

FACTS = ("held-out", "train")


def choose_facts(
    split: Split, which: str, limit: int | None, seed: int, relations: Collection[str] = ()
) -> list[Fact]:
    """`which` is one of `FACTS`, or "all" for a whole graph."""
    if which not in (*FACTS, "all"):
        raise unknown("kind of facts", which, FACTS, "--facts")
    facts = list(split.facts if which == "all" else split.train)
    if which == "held-out" and split.has_controls:
        facts = list(split.held_out)
    elif which == "held-out":
        known = mentioned(split.train)
        facts = [fact for fact in split.held_out if mentioned([fact]) <= known]
        if skipped := len(split.held_out) - len(facts):
            log.warning(f"Not asking {skipped} facts about entities that have no training fact.")
    facts = [fact for fact in facts if fact.relation in relations or not relations]
    if not facts:
        raise InputError(f"the split is empty: it has no {which} facts to ask about")
    if limit is not None and limit < len(facts):
        facts = random.Random(f"queries {seed}").sample(facts, limit)
    return sorted(facts)


def with_groups(records: Iterable[Mapping[str, Any]], split: Split) -> list[dict[str, Any]]:
    """The records of held-out facts, each with the number of its fact's group.

    Controls are grouped by their subjects, and say instead whether training has seen those.
    """
    from kg.leakage_groups import held_out_groups

    if split.has_controls:
        seen = mentioned(split.train)
        return [{**each, "subject_seen": each["subject"] in seen} for each in records]
    groups = held_out_groups(split.facts, split.held_out)
    return [
        {**each, "group": groups[Fact(each["subject"], each["relation"], each["object"])]}
        for each in records
    ]


def along(split: Split, paths: Mapping[tuple[str, str], Steps]) -> Split:
    """The split whose facts are the ends of some paths, each keyed by its start and a name.

    An end is a training fact if training facts reach it, and else held out if those help.
    """
    parts: list[list[Fact]] = []
    for known in (split.train, (*split.train, *split.held_out), split.facts):
        index = Index(known)
        reached = {Fact(*key, end) for key, p in paths.items() for end in index.reach(key[0], p)}
        parts.append(sorted(reached.difference(*parts)))
    return Split(split.entities, tuple(parts[0]), dict.fromkeys(parts[1], 1), (), {}, (*parts[2],))


class Candidates:
    def __init__(self, split: Split, typed: bool) -> None:
        self.answers: dict[tuple[str, str], set[str]] = defaultdict(set)
        """By subject and relation: every true object, training or held out."""
        objects = defaultdict(set)
        for subject, relation, target in split.facts:
            self.answers[subject, relation].add(target)
            objects[relation].add(target)
        everyone = tuple(split.entities)
        self.pools = {r: tuple(sorted(seen)) if typed else everyone for r, seen in objects.items()}
        """By relation: the entities in play, before a query's other answers are taken out."""
        for relation, options in split.source.get("options", {}).items():
            if relation in objects:
                self.pools[relation] = tuple(sorted({*options, *objects[relation]}))

    def count(self, fact: Fact) -> int:
        return len(self.pools[fact.relation]) - len(self.answers[fact[:2]]) + 1
