"""Keeping the built-in English out of text whose templates are in another language."""

import re
from collections.abc import Sequence

from kg.common.errors import InputError, log
from kg.split import Split
from phrasing.english.grammar import PREPOSITIONS
from phrasing.english.inflection import lemmas, verb_forms
from phrasing.sentences.template_files import natural
from phrasing.sentences.templates import BANK_KINDS, Templates

_SMALL_WORDS = PREPOSITIONS | {"a", "an", "the", "and", "or", "s", "who", "which", "that", "its"}


def _is_english(word: str) -> bool:
    return word in _SMALL_WORDS or bool(lemmas(word) or verb_forms(word))


def _is_given(templates: Templates, key: str) -> bool:
    return templates.table.get(key) not in (Templates().table.get(key), natural({}).get(key))


def is_foreign(templates: Templates, relations: Sequence[str]) -> bool:
    """By the key `english`; failing that, if under half of the user's own words are English."""
    if "english" in templates.table or templates.is_symbolic:
        return not templates.is_english
    patterns = [each for name in relations for each in templates.own(name)]
    patterns += [templates.pattern("fact", (relations[0],))] if _is_given(templates, "fact") else []
    said = " ".join(text for pattern in patterns for text in pattern.texts)
    words = set(re.findall(r"[^\W\d_]+", said.lower()))
    return 2 * sum(map(_is_english, words)) < len(words)


def in_one_language(templates: Templates, split: Split) -> Templates:
    """For new text. Templates in another language get no English wording from the bank."""
    if not is_foreign(templates, split.relations):
        return templates
    for relation in () if _is_given(templates, "fact") else split.relations:
        asked = templates.pattern("", (relation,)).texts
        if all(asked != own.texts for own in templates.own(relation)):
            raise InputError(
                f"the templates are not in English, and {relation!r} would be said in it; give it "
                "a sentence of its own with [X] before [Y], or set `english = true`"
            )
    bank = {kind: [] for kind in BANK_KINDS} | templates.table.get("bank", {})
    return templates.changed(english=False, bank=bank)


def lacking_key(templates: Templates, style: object, length: int) -> str | None:
    """The key without which this style would be partly in English."""
    if templates.is_english:
        return None
    needed = ["fact"] if style == "best" else []
    if length > 1 and style in ("next-state", "compositional", "best"):
        needed.append("next-state" if style == "next-state" else "compositional")
    return next((key for key in needed if not _is_given(templates, key)), None)


def sayable_length(templates: Templates, style: object, length: int) -> int:
    """`length`, or as many steps as the templates have words for: 1, or none at all."""
    if not (key := lacking_key(templates, style, length)):
        return length
    length = 0 if lacking_key(templates, style, 1) else 1
    what = f"The longer paths of the style {style} are" if length else f"The style {style} is"
    log.warning(f"{what} left out, as the templates are not in English; the key `{key}` adds that.")
    return length
