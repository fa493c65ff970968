"""What a wording must know of a relation's noun: its plural, its article, and who or what."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any

from kg.common import files
from kg.graph import Fact
from phrasing.templates import WORDINGS, Templates

_MONTHS = "january february march april may june july august september october november december"
_MONTH = "|".join(f"{month}|{month[:3]}" for month in _MONTHS.split())
_UNIT = r"(?:[a-z°%]{1,3}|years?|months?|days?|hours?|minutes?|million|billion)"
_VALUE = re.compile(
    rf"(?=.*\d)(?:(?<=\d) ?{_UNIT}(?![a-z])|[\d\W]|\b(?:{_MONTH})\b|^(?:usd|eur|gbp|q(?=\d\b)))++",
    re.IGNORECASE,
)


def is_value(name: str) -> bool:
    """Whether a name is a date, a time, a number or an amount."""
    return _VALUE.fullmatch(name) is not None


def describe(
    facts: Collection[Fact], names: Mapping[str, str], templates: Templates
) -> dict[str, dict[str, Any]]:
    """An entry of `[relations]` for each relation. What the user's entry says is kept."""
    import inflect  # It takes two seconds to load.

    english, known = inflect.engine(), files.read_toml(WORDINGS / "nouns.toml")
    subjects, objects = defaultdict(set), defaultdict(set)
    for subject, relation, target in facts:
        subjects[relation].add(subject)
        objects[relation].add(target)
    nouns = {relation: templates.noun(relation) for relation in sorted(subjects)}

    people: set[str] = set()
    for relation, noun in nouns.items():
        head = _head(noun)
        forms = {head, head.removesuffix("s")}
        if forms & {*known["between-people"].split(), *known["people"].split()}:
            people |= {entity for entity in objects[relation] if not is_value(names[entity])}
        if forms & {*known["between-people"].split(), *known["of-people"].split()}:
            people |= subjects[relation]

    def who(entities: set[str]) -> str:
        return "who" if 4 * len(entities & people) >= len(entities) else "what"

    entries = {}
    for relation, noun in nouns.items():
        others = [other.lower() for other in nouns.values() if other != noun]
        own = {
            kind: [text for text in texts if not any(other in text.lower() for other in others)]
            for kind, texts in known["wordings"].get(noun.lower(), {}).items()
        }
        entries[relation] = {
            "plural": _plural(english, noun),
            "article": english.a(noun.strip() or "x").split()[0],
            "who": who(objects[relation]),
            "subject_who": who(subjects[relation]),
            **own,
            **templates.table["relations"].get(relation, {}),
        }
    return entries


def _head(noun: str) -> str:
    words = re.findall(r"[^\W\d_]+", noun.lower().partition(" of ")[0])
    return words[-1] if words else ""


def _plural(english: Any, noun: str) -> str:
    head = _head(noun)
    if not re.fullmatch(r"\w[\w' -]*", noun) or noun.isupper():
        return noun + "s"
    is_plural = not head.endswith(("as", "is", "us")) and english.singular_noun(head or "x")
    return noun if is_plural else english.plural_noun(noun)
