"""Working out whether a relation is a noun or a verb, from its name or from a sentence."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from phrasing.english.grammar import KNOWN, PREPOSITIONS
from phrasing.english.inflection import (
    article,
    infinitive,
    inflected,
    is_finite_verb,
    lemmas,
    singular,
    verb_forms,
)
from phrasing.english.slots import Pattern

Form = dict[str, str]
"""A `noun` or a `verb`, and the `kind` and `subject_kind` where they are known."""
_ID = re.compile(r"[A-Za-z]{0,4}[-_: ]?\d+|[A-Za-z]+[-_:]?\d{4,}|[\d\W_]+|[0-9a-fA-F-]{16,}")
_WORD = re.compile(r"[Ee]-[Mm]ail|[A-Z]+s?(?![a-z])|[A-Z]?[a-z]+(?:['-][a-z]+)*|\d+")
_BE = {"is": "is", "are": "is", "was": "was", "were": "was"}
_ARTICLES = ("a", "an", "the")
_NAMES_NO_KIND = {
    *("name", "names", "surname", "full", "first", "last", "given", "display", "of", "the"),
    *("id", "identifier", "key", "code", "number", "no", "ref", "reference", "index", "email"),
    *("title", "label", "description", "subject", "entity", "row", "column", "unnamed"),
}


class Usage(NamedTuple):
    """What a relation's facts say about its wording."""

    shared: bool = True
    """Whether several subjects have one object."""
    value: str = ""
    """What its objects are if they are not names: a date, a year, a time or a value."""
    counts: bool = False
    """Whether they are whole numbers, and not years."""


def _last_part(name: str) -> str:
    """Without the namespace of `dbo:birthPlace`, or the path of `/people/person/nationality`."""
    if " " in name:
        return name
    return re.split(r"[/#:.]", name.strip("<>/#:."))[-1] or name


def is_id(name: str) -> bool:
    return _ID.fullmatch(_last_part(name)) is not None


def words_of(name: str) -> list[str]:
    """However it is typed: `reports_to`, `isLocatedIn`, `ACTED_IN`, `Start date (ISO)`."""
    text = _last_part(re.sub(r"\s+\(.*\)$", "", name))
    if is_id(text) or not re.fullmatch(r"[A-Za-z\d_ '-]+", text):
        return text.replace("_", " ").split() or [name]
    words = _WORD.findall(
        text if re.search("(?i)[ _]|^e-mail", text) else text.replace("-", " ")
    ) or [text]

    def is_acronym(word: str) -> bool:
        is_word = lemmas(word.lower()) or word.lower() in (*PREPOSITIONS, *_ARTICLES, *_BE)
        return word.lower() in KNOWN["acronyms"] or (
            word.isupper() and len(word) < 5 and not is_word
        )

    return [word.upper() if is_acronym(word) else word.lower() for word in words]


def kind_in_heading(heading: str) -> str:
    """What a column of names lists: "product" for "Product name", and nothing for "Name"."""
    words = [w for w in words_of(heading.rstrip(" #.:")) if w.lower() not in _NAMES_NO_KIND]
    if not words or len(words) > 3 or not all(re.fullmatch("[a-z]+", word) for word in words):
        return ""
    return singular(" ".join(words)) if "NOUN" in lemmas(words[-1]) else ""


def in_full(name: str) -> Form:
    """For a relation whose last part alone is that of another."""
    parts = list(dict.fromkeys(filter(None, re.split(r"[/#:.]", name))))
    return {"noun": " ".join(word for part in parts[-2:] for word in words_of(part))}


def as_count(name: str, usage: Usage) -> Form | None:
    """A plural over whole numbers counts: a column of "Children" holds the number of children."""
    words = words_of(name)
    lemma = lemmas(words[-1]).get("NOUN", words[-1])
    is_plural = lemma != words[-1] and lemma not in KNOWN["bare-verbs"] | KNOWN["amounts"]
    is_plain = PREPOSITIONS.isdisjoint(words) and words[0] not in ("number", "no", "total", "has")
    return (
        {"noun": f"number of {' '.join(words)}"}
        if usage.counts and is_plural and is_plain
        else None
    )


def from_name(name: str, usage: Usage) -> Form:
    first, *rest = words = words_of(name)
    if first in _BE and rest:
        return _after_be(_BE[first], rest, usage)
    if first in KNOWN["auxiliaries"] and rest and "VB" in verb_forms(rest[0]):
        return {"verb": " ".join(words)}
    if first in ("has", "have", "had"):
        return _after_have(rest, usage)
    # "located in country", and not "place of birth".
    cut = max((at for at, word in enumerate(words) if word in PREPOSITIONS), default=-1) + 1
    verb_at = 1 if rest and first.endswith("ly") and "ADV" in lemmas(first) else 0
    word, forms = words[verb_at], verb_forms(words[verb_at])
    is_last = cut == len(words)
    if cut and (is_last or _is_verbal(word, words[cut - 1]) or first in PREPOSITIONS):
        return _with_kind(_with_preposition(words[:cut], verb_at, usage), words[cut:])
    # "Rent" and "cost" are participles too, but over amounts they are nouns.
    if (
        not rest
        and "VBN" in forms
        and usage.value
        and not (usage.value in ("value", "time") and "VB" in forms)
    ):
        return _dated(word, usage)
    is_past = "VBD" in forms and (not rest or word in KNOWN["active"])
    is_present = "VBZ" in forms and not _is_plural_noun(word)
    if (is_past and "VB" not in forms) or is_present:
        return _with_kind({"verb": " ".join(words[: verb_at + 1])}, words[verb_at + 1 :])
    if not rest and word in KNOWN["bare-verbs"] and "NOUN" not in lemmas(word):
        return {"verb": inflected(word, "VBZ")}
    return {"noun": singular(" ".join(words))}


def _is_plural_noun(word: str) -> bool:
    lemma = lemmas(word).get("NOUN")
    if lemma is None or lemma in KNOWN["bare-verbs"]:
        return False
    return any(lemma in KNOWN[key] for key in ("things", "people", "between-people", "of-people"))


def _is_verbal(word: str, preposition: str) -> bool:
    forms = verb_forms(word)
    if "VB" in forms or (preposition == "of" and "NOUN" in lemmas(word)):
        return False
    return bool(forms & {"VBD", "VBN"}) or ("VBZ" in forms and not _is_plural_noun(word))


def _with_kind(form: Form, words: Sequence[str]) -> Form:
    kind = [word for word in words if word not in _ARTICLES]
    return form | {"kind": singular(" ".join(kind))} if kind else form


def _dated(participle: str, usage: Usage) -> Form:
    preposition = {"date": "on", "year": "in"}.get(usage.value, "at")
    return _with_preposition([participle, preposition], 0, usage)


def _with_preposition(words: Sequence[str], verb_at: int, usage: Usage) -> Form:
    """The words end in a preposition."""
    word, text = words[verb_at], " ".join(words)
    forms, preposition = verb_forms(word), words[-1]
    is_alone = len(words) <= verb_at + 2 or words[verb_at + 1] in (*PREPOSITIONS, "up", "out")
    if _is_verbal(word, preposition) and not forms & {"VBD", "VBN"}:
        return {"verb": text}
    if forms & {"VBD", "VBN"} and "VB" not in forms:
        is_active = "VBN" not in forms or word in KNOWN["active"]
        if is_active and (preposition != "by" or "VBN" not in forms):
            return {"verb": text}
        if is_alone or "ADV" in lemmas(words[verb_at + 1]):
            be = "was" if word in KNOWN["past"] or usage.value in ("date", "year") else "is"
            return {"verb": f"{be} {text}"}
    is_bare = word in KNOWN["bare-verbs"] or set(lemmas(word)) == {"VERB"}
    if "VB" in forms and is_bare and is_alone and preposition != "of":
        return {"verb": " ".join([*words[:verb_at], inflected(word, "VBZ"), *words[verb_at + 1 :]])}
    return _after_be("is", words, usage)


def _after_be(be: str, words: Sequence[str], usage: Usage) -> Form:
    text = " ".join(words)
    if words[-1] not in PREPOSITIONS:
        if len(words) == 1 and "VBN" in verb_forms(text) and usage.value:
            return _dated(text, usage)
        cut = max((at for at, word in enumerate(words) if word in PREPOSITIONS), default=-1) + 1
        if cut:
            return _with_kind(_after_be(be, words[:cut], usage), words[cut:])
        is_verbal = verb_forms(words[-1]) & {"VBG", "VBN"} and "NOUN" not in lemmas(words[-1])
        if is_verbal or text in ("like", "opposite", "worth"):
            return {"verb": f"{be} {text}"}
        if text in KNOWN["adjectives"] or set(lemmas(text)) == {"ADJ"}:
            return {"noun": f"{text} status"}
        return _after_be(be, [*words, "of"], usage)
    front = [word for word in words if word not in PREPOSITIONS]
    head, parts = front[-1] if front else "", lemmas(front[-1] if front else "")
    is_adjective = head in KNOWN["adjectives"] or (parts and "NOUN" not in parts)
    is_adjective = is_adjective or words[-1] == "than"
    is_participle = verb_forms(head) & {"VBG", "VBN"} and "VB" not in verb_forms(head)
    if not front or words[0] in _ARTICLES or is_adjective or is_participle:
        return {"verb": f"{be} {text}"}
    noun = singular(text)
    is_one_of_many = usage.shared or singular(head) in KNOWN["one-of-many"]
    return {"verb": f"{be} {article(noun) if is_one_of_many else 'the'} {noun}"}


def _after_have(words: Sequence[str], usage: Usage) -> Form:
    if not words or words in (["a"], ["an"]):
        return {"verb": "has"}
    forms, text = verb_forms(words[0]), " ".join(words)
    if words[-1] in PREPOSITIONS:
        is_counted = words[-2:-1] and words[-2] in KNOWN["things"] and len(words) == 2
        return {"verb": f"has {article(text)} {text}" if is_counted else f"has {text}"}
    if "VBN" in forms and "VB" not in forms and (not words[1:] or words[0] in KNOWN["active"]):
        return _with_kind({"verb": f"has {words[0]}"}, words[1:])
    return {"noun": singular(" ".join(w for w in words if w not in _ARTICLES) or text)}


def from_sentence(pattern: Pattern) -> Form | None:
    """The form that a one-step sentence has, if it is a plain one."""
    if len(pattern.slots) != 2 or pattern.texts[2].strip() not in ("", "."):
        return None
    before = re.sub(r"^The$", "", pattern.texts[0].strip())
    middle = re.sub(r" (the|an?)$", "", pattern.texts[1].rstrip())
    words = middle.split()
    if pattern.slots[0].name:
        if not before and (match := re.fullmatch(r" (?:is|was) (?:the|an?) (.+) of", middle)):
            return {"noun": match[1]}
        if not before and len(words) == 1 and (tense := verb_forms(words[0]) & {"VBZ", "VBD"}):
            participle = inflected(infinitive(words[0]), "VBN")
            return {"verb": f"{'is' if 'VBZ' in tense else 'was'} {participle} by"}
        return None
    if not before and (match := re.fullmatch(r"['\u2019]s (.+) (?:is|was)", middle)):
        return {"noun": match[1]}
    if (match := re.fullmatch(r"The (.+) of", before)) and middle in (" is", " was"):
        return {"noun": match[1]}
    if before or not words or not middle.startswith(" ") or not is_finite_verb(words[0]):
        return None
    if words[-1] not in PREPOSITIONS and (len(words) > 1 or words[0] in _BE):
        return None
    return _after_be(words[0], words[1:], Usage()) if words[0] in _BE else {"verb": middle.strip()}
