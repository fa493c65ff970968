"""A benchmark's namesakes, such as the city Paris and the film, asked under their real label."""

from dataclasses import replace

from kg.graph import Fact
from kg.split import Split
from probes.queries import Candidates


def under_real_labels(
    split: Split, facts: list[Fact], typed: bool, verbatim: bool
) -> tuple[Split, list[Fact]]:
    """The split and some of its facts, with no id in any name.

    A label can only be scored once, so among a relation's candidates one entity stands for all
    that have its label. `verbatim` is as for a `Prober`.
    """
    if not split.source.get("spellings") or split.source.get("renamed"):
        return split, facts
    names = {entity: name.removesuffix(f" ({entity})") for entity, name in split.entities.items()}
    if names == split.entities:
        return split, facts
    options = dict(split.source.get("options", {}))
    objects: dict[str, list[str]] = {relation: [] for relation in split.relations}
    for _, relation, target in sorted(split.facts):
        objects[relation].append(target)
    stand_ins: dict[str, dict[str, str]] = {}
    for relation, pool in Candidates(split, typed).pools.items():
        if verbatim and relation in options:
            continue  # Its options have labels of their own, which all differ.
        by_name = stand_ins.setdefault(relation, {})
        for entity in (*objects[relation], *pool):
            by_name.setdefault(names[entity], entity)
        options[relation] = {entity: name for name, entity in by_name.items()}

    def merged(fact: Fact) -> Fact:
        stand_in = stand_ins.get(fact.relation, {}).get(names[fact.object], fact.object)
        return fact._replace(object=stand_in)

    relabelled = replace(
        split,
        entities=names,
        train=tuple(dict.fromkeys(map(merged, split.train))),
        held_out={merged(fact): depth for fact, depth in split.held_out.items()},
        other=tuple(map(merged, split.other)),
        source={**split.source, "options": options},
    )
    return relabelled, list(dict.fromkeys(map(merged, facts)))
