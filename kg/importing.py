"""From what was read to a graph: map relations, drop branches, sample, add what is implied."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from itertools import chain
from typing import Any

from kg.closure import MAX_DERIVED, close
from kg.columns import Columns
from kg.common.errors import InputError, log, unknown
from kg.constraints import Constraint, compile_rules, meant_to_branch, parse
from kg.graph import Fact, Graph, check_relations, in_order, mentioned
from kg.index import Index, Step
from kg.readers.reading import Reading, clean, outline
from kg.sampling import sample
from kg.settings import ImportSettings


def build_graph(
    reading: Reading,
    source: Mapping[str, Any],
    wanted: ImportSettings,
    mapping: Mapping[str, str] | None = None,
    seed: int = 0,
) -> Graph:
    """The graph's `source` gains `counts`: all that was dropped, merged or noticed on the way."""
    from kg.matrices import on_cycles

    parsed = [
        parse(clean(text))
        for text in wanted.constraints or (() if mapping else reading.constraints)
    ]
    if not reading.facts:
        raise InputError(f"{', '.join(source.get('files', ['the source']))}: no facts found")
    mapping = {clean(old): new for old, new in (mapping or {}).items()}
    rows = _respell(reading, mapping or [name for each in parsed for name in each.relations])
    _check_spellings(reading.first_seen, mapping)
    counts = Counter(reading.counts)
    columns = _columns(reading, rows, mapping)
    if mapping:
        counts["facts of other relations dropped"] = len(rows) - len(
            rows := _map_relations(rows, mapping)
        )
    facts: Collection[Fact] = in_order(rows)
    counts["repeated facts merged"] = len(rows) - len(facts)
    if wanted.one_to_one:
        counts["branching facts dropped"] = len(facts) - len(facts := _one_to_one(facts, parsed))
        if not facts:
            raise InputError("--one-to-one leaves no facts: every pair branches")
    # Only a relation that some rule concludes can gain an object.
    rules = [rule for constraint in parsed for rule in constraint.rules()]
    concluded = {rule.relation for rule in rules} - meant_to_branch(rules)
    stated = Counter(fact[:2] for fact in facts if fact.relation in concluded)
    functional = {r for _, r in stated} - {r for (_, r), count in stated.items() if count > 1}

    ids = mentioned(facts)
    if wanted.entities is not None:
        facts = sample(Graph({e: e for e in ids}, tuple(facts)), wanted.entities, seed).facts
        ids = mentioned(facts)
    labels, own = reading.labels, _of_benchmark(reading, facts, mapping)
    ids |= {entity for options in own.get("options", {}).values() for entity in options}
    names = _unique_names(ids, labels)
    counts["entities without a label"] = len(ids - labels.keys()) if labels else 0
    counts["namesakes told apart by id"] = sum(names.get(e, n) != n for e, n in labels.items())
    counts["names that look like another"] = _count_similar_names(names.values())
    if damaged := [name for name in names.values() if "\ufffd" in name]:
        log.warning(f"{damaged[0]!r} has lost a letter, as its file was once saved wrongly.")
        counts["names that have lost a letter"] = len(damaged)
    counts["self-loops kept"] += sum(fact.subject == fact.object for fact in facts)
    for relation, count in Counter(on_cycles(facts)).most_common(3):
        counts[f"entities on {relation} cycles"] = count
    if spellings := {e: s for e, s in reading.spellings.items() if names.get(e, s) != s}:
        own["spellings"] = spellings
    about = {
        **source,
        **own,
        "map": mapping,
        "one_to_one": wanted.one_to_one,
        "counts": dict(+counts),
    }
    graph = Graph(names, tuple(facts), source=about, seed=seed, columns=columns)
    graph = apply_constraints(graph, parsed, functional, wanted.max_derived)
    if named := {r: label for r in graph.relations if (label := reading.label_of(r))}:
        about["relation_labels"] = named
    if reading.rows:
        about |= _of_sheets(reading, graph, mapping)
    return graph


def _columns(reading: Reading, rows: Sequence[Fact], mapping: Mapping[str, str]) -> Columns:
    """The further cells of each fact. `rows` are the facts as they were read, once respelt."""
    pairs = zip(reading.facts, rows, strict=True) if reading.cells else ()
    found = {new: reading.cells[old] for old, new in pairs if old in reading.cells}
    if not mapping:
        return dict(found.items())
    steps = _steps(mapping)
    return {steps[r].fact(s, o): cells for (s, r, o), cells in found.items() if r in steps}


def _of_sheets(reading: Reading, graph: Graph, mapping: Mapping[str, str]) -> dict[str, Any]:
    """By relation: its heading, that of its subjects, and how many of its objects are rows."""
    origins = {new: old for old, new in mapping.items()}
    heads = {r: reading.subject_columns.get(origins.get(r, r).lower()) for r in graph.relations}
    links = Counter(fact.relation for fact in graph.facts if fact.object in reading.rows)
    return {
        "subject_columns": {relation: head for relation, head in heads.items() if head},
        "headings": {r: reading.headings.get(r.lower(), r) for r in heads if heads[r]},
        "links": {relation: links[relation] for relation in graph.relations},
    }


def _of_benchmark(
    reading: Reading, facts: Collection[Fact], mapping: Mapping[str, str]
) -> dict[str, Any]:
    """Its templates and options, for the relations that --map has neither merged nor reversed."""
    if not reading.templates:
        return {}
    uses, kept = Counter(mapping.values()), {fact.relation for fact in facts}
    names = {old: new for old, new in mapping.items() if uses[new] == 1 and not uses["^" + new]}
    names = names if mapping else {relation: relation for relation in kept}
    return {
        key: {new: given[old] for old, new in sorted(names.items()) if old in given and new in kept}
        for key, given in (("templates", reading.templates), ("options", reading.options))
    }


def _respell(reading: Reading, wanted: Collection[str]) -> list[Fact]:
    """A column's name has no case of its own, so it takes the one that the user wrote."""
    names = {name.lower(): name for name in wanted if name.lower() in reading.subject_columns}
    if not names:
        return reading.facts
    return [Fact(s, names.get(relation, relation), o) for s, relation, o in reading.facts]


def _check_spellings(first_seen: Mapping[str, str], mapping: Mapping[str, str]) -> None:
    """Refuse `Parent` or `parent.` beside `parent` in a table, unless --map has decided."""
    spelt: dict[str, str] = {}
    for relation, where in first_seen.items():
        other = spelt.setdefault(outline(relation), relation)
        undecided = not mapping or (relation in mapping) != (other in mapping)
        if other != relation and undecided:
            raise InputError(
                f"{where}: the relation {relation!r} looks like {other!r} ({first_seen[other]}); "
                "mend it, or name both with --map"
            )


def _steps(mapping: Mapping[str, str]) -> dict[str, Step]:
    steps = {}
    for old, new in mapping.items():
        name = clean(new).removeprefix("^")
        if not name:
            raise InputError(f"--map {old}={new}: the new name is empty")
        steps[old] = Step(name, clean(new).startswith("^"))
    return steps


def _map_relations(facts: list[Fact], mapping: Mapping[str, str]) -> list[Fact]:
    steps = _steps(mapping)
    check_relations(steps, {fact.relation for fact in facts}, "--map")
    return [steps[r].fact(s, o) for s, r, o in facts if r in steps]


def _one_to_one(facts: Collection[Fact], constraints: Sequence[Constraint]) -> set[Fact]:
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
    names = {entity: labels.get(entity, entity) for entity in sorted(entities)}
    while len(set(names.values())) < len(names):
        uses = Counter(names.values())
        names = {e: f"{name} ({e})" if uses[name] > 1 else name for e, name in names.items()}
    return names


def _count_similar_names(names: Collection[str]) -> int:
    """`Ann Lee` and `ann lee` stay two entities, but may be meant as one."""
    spelt: dict[str, str] = {}
    pairs = [(first, n) for n in names if (first := spelt.setdefault(outline(n), n)) != n]
    for first, second in pairs[:3]:
        log.warning(f"{first!r} looks like {second!r}, but they are kept as two entities.")
    return len(pairs)


def _likeliest_slip(names: Sequence[str], known: Collection[str], new: Collection[str]) -> str:
    """Of two unknown relations, one is usually new and the other misspelt."""

    def likeness(name: str) -> float:
        return max(SequenceMatcher(None, name.lower(), other.lower()).ratio() for other in known)

    return max(names, key=lambda name: (name not in new, likeness(name)))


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
        index = Index(chain(graph.facts, derived))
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
        # A relation that the constraint defines is missing only because its premises are.
        defined = {r.relation for r in constraint.rules() if {s.relation for s in r.body} <= known}
        missing = [relation for relation in constraint.relations if relation not in known]
        where = f"constraint {constraint.text!r}"
        if absent := [relation for relation in missing if relation not in defined]:
            concluded = {rule.relation for rule in constraint.rules()}
            raise unknown("relation", _likeliest_slip(absent, known, concluded), known, where)
        if missing:
            raise InputError(f"{where}: implies no {missing[0]} fact in this graph")
    return replace(
        graph,
        facts=(*graph.facts, *derived),
        derived=frozenset(derived),
        constraints=tuple(constraint.text for constraint in constraints),
    )
