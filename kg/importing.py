"""From source files to a graph: map relations, drop branches, sample, add what is implied."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from kg.closure import MAX_DERIVED, close
from kg.constraints import Constraint, compile_rules, parse
from kg.errors import InputError, log, unknown
from kg.graph import Fact, Graph, check_relations, mentioned
from kg.index import Index, Step
from kg.readers import clean, read_labels, read_triples
from kg.sampling import sample


def import_files(
    paths: Sequence[Path],
    *,
    labels: Path | None = None,
    mapping: Mapping[str, str] | None = None,
    constraints: Sequence[str] = (),
    one_to_one: bool = False,
    entities: int | None = None,
    max_derived: int = MAX_DERIVED,
    seed: int = 0,
) -> Graph:
    parsed = [parse(clean(text)) for text in constraints]
    rows = [fact for path in paths for fact in read_triples(path)]
    if not rows:
        raise InputError(f"{', '.join(map(str, paths))}: no facts found")
    if mapping:
        rows = _map_relations(rows, mapping)
    facts = set(rows)
    counts = {"repeated facts merged": len(rows) - len(facts)}
    if one_to_one:
        kept = _one_to_one(facts, parsed)
        if not kept:
            raise InputError("--one-to-one leaves no facts: every pair branches")
        counts["branching facts dropped"] = len(facts) - len(kept)
        facts = kept
    index = Index(facts)
    functional = {r for r in {fact.relation for fact in facts} if not index.branching(Step(r))}

    graph = Graph({entity: entity for entity in mentioned(facts)}, tuple(facts), seed=seed)
    if entities is not None:
        graph = sample(graph, entities, seed)
    if labels is not None:
        known = read_labels(labels)
        if known.keys().isdisjoint(graph.entities):
            raise InputError(f"{labels}: labels none of the entities; its columns are id, label")
        names = _unique_names(graph.entities, known)
        counts["entities without a label"] = len(names.keys() - known.keys())
        counts["namesakes told apart by id"] = sum(n != known.get(e, e) for e, n in names.items())
        graph = replace(graph, entities=names)
    counts["self-loops kept"] = sum(fact.subject == fact.object for fact in graph.facts)
    for what, count in counts.items():
        if count:
            log.info(f"{count:,} {what}.")
    source = {
        "files": [path.name for path in paths],
        "map": dict(mapping or {}),
        "one_to_one": one_to_one,
        "counts": counts,
    }
    return apply_constraints(replace(graph, source=source), parsed, functional, max_derived)


def _map_relations(facts: list[Fact], mapping: Mapping[str, str]) -> list[Fact]:
    steps = {}
    for old, new in mapping.items():
        name = clean(new).removeprefix("^")
        if not name:
            raise InputError(f"--map {old}={new}: the new name is empty")
        steps[clean(old)] = Step(name, clean(new).startswith("^"))
    check_relations(steps, {fact.relation for fact in facts}, "--map")
    return [steps[r].fact(s, o) for s, r, o in facts if r in steps]


def _one_to_one(facts: set[Fact], constraints: Sequence[Constraint]) -> set[Fact]:
    """The facts whose subject has one object and whose object has one subject.

    A pair may be stated from either end (successor, predecessor), so a relation is judged along
    with its converses: those that a constraint names, and those that mirror most of its pairs.
    """
    pairs = defaultdict(set)
    for subject, relation, target in facts:
        pairs[relation].add((subject, target))
    flipped = {relation: {(o, s) for s, o in found} for relation, found in pairs.items()}
    declared = [
        {rule.relation, rule.body[0].relation}
        for constraint in constraints
        for rule in constraint.rules()
        if len(rule.body) == 1 and rule.body[0].backwards
    ]
    kept = set()
    for relation, own in pairs.items():
        evidence = set(own)
        for other, mirror in flipped.items():
            if {relation, other} in declared or 2 * len(own & mirror) > max(len(own), len(mirror)):
                evidence |= mirror
        objects, subjects = Counter(s for s, _ in evidence), Counter(o for _, o in evidence)
        kept |= {Fact(s, relation, o) for s, o in own if s != o and objects[s] == subjects[o] == 1}
    return kept


def _unique_names(entities: Collection[str], labels: Mapping[str, str]) -> dict[str, str]:
    names = {entity: labels.get(entity, entity) for entity in entities}
    while len(uses := Counter(names.values())) < len(names):
        names = {e: f"{name} ({e})" if uses[name] > 1 else name for e, name in names.items()}
    return names


def apply_constraints(
    graph: Graph,
    constraints: Sequence[Constraint],
    functional: Collection[str] = (),
    max_derived: int = MAX_DERIVED,
) -> Graph:
    """Record the constraints and add what they imply. `functional` relations may not branch."""
    if not constraints:
        return graph
    rules = compile_rules(constraints, Index(graph.facts), graph.entities)
    while True:
        derived = close(graph.facts, rules, max_derived=max_derived)
        index = Index((*graph.facts, *sorted(derived)))
        for relation in sorted(functional):
            if (entity := index.branching(Step(relation))) is not None:
                first, second, *_ = (graph.entities[e] for e in index.ends(entity, Step(relation)))
                raise InputError(
                    f"the constraints would give {graph.entities[entity]} a second {relation} "
                    f"({first} and {second}), but the source states one per subject"
                )
        # A relation that the constraints created may branch, and so undo a rule that made it.
        sound = [
            rule for rule in compile_rules(constraints, index, graph.entities) if rule in rules
        ]
        if sound == rules:
            break
        rules = sound
    known = {*graph.relations, *(fact.relation for fact in derived)}
    for constraint in constraints:
        for step in constraint.left + constraint.right:
            if step.relation not in known:
                where = f"constraint {constraint.text!r}"
                if step.relation in {rule.relation for rule in constraint.rules()} and all(
                    other in known for other in constraint.relations if other != step.relation
                ):
                    raise InputError(f"{where}: implies no {step.relation} fact in this graph")
                raise unknown("relation", step.relation, known, where)
    return replace(
        graph,
        facts=(*graph.facts, *derived),
        derived=frozenset(derived),
        constraints=tuple(constraint.text for constraint in constraints),
    )
