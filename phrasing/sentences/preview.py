"""A file of templates to edit, which shows in comments how each relation is said."""

import random
from collections import defaultdict
from collections.abc import Iterator, Sequence

import tomli_w

from kg.graph import Fact
from kg.split import Split
from phrasing.sentences.descriptions import described
from phrasing.sentences.prompt_templates import plain_question
from phrasing.sentences.templates import STYLES, Templates

_FACTS = 2
_HEADER = """\
# How each relation is said. Save this, edit it, and pass it as --templates.
# A relation has a noun ("father") or a verb ("is a citizen of"). `kind` is what its objects are.
"""
_TO_EDIT = ("verb", "noun", "subject_kind", "kind", "several")


def preview(given: Templates, split: Split, seed: int) -> str:
    """Of a split, it shows training facts only."""
    templates, rng = described(given, split), random.Random(f"preview {seed}")
    templates.check_relations(split.relations, given)
    facts, exits = defaultdict(list), defaultdict(list)
    for fact in split.train:
        facts[fact.relation].append(fact)
        exits[fact.subject].append(fact)
    extends = "natural" if templates.has_grammar else "possessive"
    usual = Templates.load(None, extends).table
    own = {k: v for k, v in templates.table.items() if v != usual.get(k) and k != "relations"}
    lines = [_HEADER, tomli_w.dumps({"extends": extends} | own)]
    for relation in sorted(facts):
        some = rng.sample(facts[relation], min(_FACTS, len(facts[relation])))
        onward = [(a, b) for a in some for b in exits[a.object] if b.object != a.subject]
        paths = rng.sample(onward, min(1, len(onward)))
        comments = [f"# {_printable(text)}" for text in _examples(templates, split, some, paths)]
        entry = {"noun": templates.noun(relation)} | templates.table["relations"].get(relation, {})
        kept = {key: entry[key] for key in _TO_EDIT if key in entry}
        if "verb" in kept:
            del kept["noun"]
        kept |= given.table["relations"].get(relation, {})
        heading, _, keys = tomli_w.dumps({"relations": {relation: kept}}).partition("\n")
        lines += [heading, *comments, keys]
    # A no-break space is refused in a file, where it is more often a slip than a name's.
    return "\n".join(lines).replace("\xa0", "\\u00a0")


def _examples(
    templates: Templates, split: Split, facts: Sequence[Fact], paths: Sequence[tuple[Fact, Fact]]
) -> Iterator[str]:
    names = split.entities
    for fact in facts:
        yield templates.statement(fact, names)
    ends = names[facts[0].subject], names[facts[0].object]
    yield from (pattern.fill(ends).text for pattern in templates.statements(facts[0].relation)[1:])
    if templates.has_grammar:
        yield plain_question(templates, facts[0].relation).fill(ends).text
    for first, second in paths:
        stops = [names[entity] for entity in (first.subject, first.object, second.object)]
        for style in STYLES:
            yield templates.sentence(style, stops, (first.relation, second.relation)).text


def _printable(text: str) -> str:
    return "".join(c if c.isprintable() else " " for c in text).strip()
