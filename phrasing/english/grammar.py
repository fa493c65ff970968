"""From the description of each relation on a path to the English that says the path.

A relation is a `noun` ("father") or a `verb` with all that stands between the two names ("is a
citizen of"). Its description holds every inflected form, so nothing here looks up a word. Stored
models are asked in what this file writes: add to it, but change no sentence.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from kg.common import files
from phrasing.wordings import WORDINGS

WORDS = (
    *("noun", "plural", "article", "who", "subject_who"),
    *("verb", "aux", "rest", "kind", "subject_kind", "heading", "subjects"),
)
"""The texts in a description. It also has `several`, which is true or false."""
DERIVED = (
    *("several", "their", "relative", "tail", "asking", "subject_asking"),
    *("phrase", "opening", "clause", "question"),
)
ANYTHING = "entity"
"""The kind of a relation's subjects or objects where they are mixed, or nothing is known."""
_WORDS = files.read_toml(WORDINGS / "words.toml")
KNOWN: dict[str, Any] = {k: set(v.split()) if isinstance(v, str) else v for k, v in _WORDS.items()}
PREPOSITIONS: set[str] = KNOWN["prepositions"]

Step = dict[str, Any]


class _Phrase(NamedTuple):
    text: str
    can_own: bool
    """Whether 's may follow it."""
    is_name: bool = False


def upfirst(text: str) -> str:
    return text[:1].upper() + text[1:]


def _described(entry: Mapping[str, Any], backwards: bool) -> Step:
    """With a default for all that the entry lacks, as that of a made-up word does."""
    noun = entry["noun"]
    step = {
        **dict.fromkeys(("verb", "aux", "rest"), ""),
        **dict.fromkeys(("who", "subject_who"), "what"),
        **dict.fromkeys(("kind", "subject_kind"), ANYTHING),
        **{"plural": noun + "s", "article": "a", "several": False, "backwards": backwards},
        "heading": noun,
        "subjects": "people" if entry.get("subject_who") == "who" else "ones",
        **entry,
    }
    if backwards:
        for ends in (("who", "subject_who"), ("kind", "subject_kind")):
            step.update(zip(ends, [step[key] for key in reversed(ends)], strict=True))
        if not step["verb"]:
            rest = f"{step['article'] if step['several'] else 'the'} {noun} of"
            step |= {"verb": f"is {rest}", "aux": "is", "rest": rest, "plural": ""}
            step["backwards"] = False
    *front, last = step["verb"].split() or [""]
    step |= {"relative": "that", "tail": step["verb"]}
    if (
        front
        and last in PREPOSITIONS - {"as", "than"}
        and front[-1] not in KNOWN["keep-their-preposition"]
    ):
        pronoun = "whom" if step["who"] == "who" else "which"
        step |= {"relative": f"{last} {pronoun}", "tail": " ".join(front)}
    return step | {
        "their": "their" if step["subject_who"] == "who" else "its",
        "asking": _asking(step["who"], step["kind"]),
        "subject_asking": _asking(step["subject_who"], step["subject_kind"]),
    }


def _asking(who: str, kind: str) -> str:
    if kind == ANYTHING:
        return "who or what" if who == "who" else "what"
    return "who" if kind == "person" else f"which {kind}"


def _phrase(step: Step, holder: _Phrase) -> _Phrase:
    """What the step leads to: "Ann's father", "the country of which Ann is a citizen"."""
    noun, plural, text = step["noun"], step["plural"], holder.text
    if step["backwards"]:
        return _Phrase(f"one {step['kind']} that {step['verb']} {text}", False)
    if step["verb"]:
        head = f"one of the {plural}" if step["several"] else f"the {step['kind']}"
        head = head if plural else f"one {step['kind']}"
        return _Phrase(f"{head} {step['relative']} {text} {step['tail']}", False)
    if step["several"]:
        whole = f"{text}'s {plural}" if holder.is_name else f"the {plural} of {text}"
        return _Phrase(f"one of {whole}", False)
    if holder.can_own:
        return _Phrase(f"{text}'s {noun}", PREPOSITIONS.isdisjoint(noun.split()))
    return _Phrase(f"the {noun} of {text}", False)


def _said(step: Step, holder: _Phrase) -> Step:
    """The ways to lead up to the step's object, from whatever stands for its subject."""
    phrase = _phrase(step, holder).text
    opening, question = f"{phrase} is", f"{step['who']} is {phrase}?"
    if step["verb"] and not step["backwards"]:
        opening = f"{holder.text} {step['verb']}"
        question = " ".join(filter(None, (step["asking"], step["aux"], holder.text, step["rest"])))
        question += "?"
    return {"phrase": phrase, "opening": upfirst(opening), "question": upfirst(question)}


def _clause(step: Step, before: Step | None) -> str:
    """How a sentence goes on from the name that the step before has reached."""
    unsure = before is not None and step["subject_kind"] == ANYTHING
    is_person = (before["who"] if before and unsure else step["subject_who"]) == "who"
    if step["backwards"]:
        return f"and {_phrase(step, _Phrase('them' if is_person else 'it', False)).text} is"
    if step["verb"]:
        return f"{'who' if is_person else 'which'} {step['verb']}"
    return f"one of whose {step['plural']} is" if step["several"] else f"whose {step['noun']} is"


def say(
    entries: Sequence[Mapping[str, Any]], backwards: Sequence[bool], names: Sequence[str]
) -> tuple[list[Step], Step]:
    """The variables of each step by itself, and those of the whole path."""
    steps: list[Step] = []
    holder, whole = _Phrase(names[0], True, True), Step()
    for entry, back, name in zip(entries, backwards, names, strict=False):
        step = _described(entry, back)
        step["clause"] = _clause(step, steps[-1] if steps else None)
        steps.append(step | _said(step, _Phrase(name, True, True)))
        whole, holder = _said(step, holder), _phrase(step, holder)
    return steps, whole
