"""How a sheet's heading is said. Every word of it reaches the sentence, and none changes its sense.

A heading is a noun unless it is surely a verb, since "Hull's won figure is 2" is clumsy and
"Hull won at 2" is false.
"""

import json
import re
from collections.abc import Collection, Sequence

from phrasing.english.grammar import KNOWN, PREPOSITIONS
from phrasing.english.inflection import infinitive, lemmas, singular, verb_forms
from phrasing.english.relation_names import Form, Usage, words_of

_YES = {"yes", "y", "true", "t", "x", "✓", "✔", "✅", "1"}
_NO = {"no", "n", "false", "f", "✗", "✘", "❌", "0"}
_SMALL = {"a", "an", "the", "is", "are", "was", "were", "has", "have", "of"}
_QUESTION = re.compile(r"(wh\w+|how|do|does|did|are|have|would|will|can|is)( \S+){2,}\?", re.I)
_QUALIFIER = re.compile(r"(.+?) ?([(\[].*[)\]])")
_PREPOSITION_OF = {"time": "at", "date": "on", "year": "in"}


def parts_of(heading: str) -> tuple[list[str], str]:
    """A heading's words, and the unit or remark in brackets after them, as it was typed."""
    found = _QUALIFIER.fullmatch(heading)
    front, qualifier = found.groups() if found else (heading, "")
    front = front.rstrip("?:* ") or front
    if re.fullmatch(r"[A-Za-z\d_ '-]+", front) and not re.fullmatch(r"[\d_ -]+", front):
        return words_of(front), qualifier
    words = front.replace("_", " ").split() or [front]
    return [word.lower() if word.istitle() and word[1:] else word for word in words], qualifier


def as_typed(heading: str) -> str:
    """The heading as it would stand in a sentence."""
    words, qualifier = parts_of(heading)
    return " ".join([*words, qualifier]).strip()


def are_flags(values: Collection[str], heading: str) -> bool:
    """Whether a column says yes or no. Under a plain noun, 1 and 0 may be a count, and F a sex."""
    own = {value.casefold() for value in values}
    if not own.isdisjoint(("yes", "no", "true", "false")):
        return 2 * len(own & (_YES | _NO)) > len(own) or {"yes", "no"} <= own
    is_noun = "NOUN" in lemmas(parts_of(heading)[0][0]) and not predicate(heading)
    return own <= _YES | _NO and (not is_noun or own in ({"y", "n"}, {"✓"}, {"x"}))


def predicate(heading: str) -> tuple[str, str, str] | None:
    """How a yes and a no are said of a thing, and how it is asked of `{}`, if that is sure."""
    (first, *rest), qualifier = parts_of(heading)
    if qualifier or _QUESTION.fullmatch(heading):
        return None
    after = "".join(f" {word}" for word in rest)
    parts, forms = lemmas(first), verb_forms(first)
    if first == "is" and rest and "NOUN" not in lemmas(rest[0]):
        return f"is{after}", f"is not{after}", f"Is {{}}{after}?"
    is_adjective = not rest and "ADJ" in parts and not forms
    if (first in ("in", "on", "at", "for", "under") and rest) or is_adjective:
        return f"is {first}{after}", f"is not {first}{after}", f"Is {{}} {first}{after}?"
    if first == "can" and rest:
        return f"can{after}", f"cannot{after}", f"Can {{}}{after}?"
    has_a_thing = first == "has" and rest and "VBN" not in verb_forms(rest[0])
    is_verb = "VBZ" in forms and first not in ("is", "has") and rest
    if has_a_thing or (is_verb and ("NOUN" not in parts or rest[0] == "to")):
        bare = infinitive(first) + after
        return first + after, f"does not {bare}", f"Does {{}} {bare}?"
    return None


def flag_wordings(heading: str, values: Collection[str]) -> dict[str, str]:
    """By each value that is a yes or a no, what it says of its row: "is not in stock"."""
    if not (said := predicate(heading)):
        return {}
    known = (value for value in sorted(values) if value.casefold() in _YES | _NO)
    return {value: said[value.casefold() in _NO] for value in known}


def flag_question(heading: str) -> str:
    """The template of "Is Slate Mug in stock?", for a heading that has a predicate."""
    said = predicate(heading)
    assert said
    before, _, after = said[2].partition("{}")
    return before + "{{ subject }}{{ " + json.dumps(after, ensure_ascii=False) + " }}"


def as_noun(heading: str, usage: Usage, is_flag: bool = False) -> Form:
    """The plain form, which any heading can take."""
    if _QUESTION.fullmatch(heading):
        return {"noun": f'answer to "{heading}"'}
    words, qualifier = parts_of(heading)
    if is_flag:
        words = words[1:] if words[0] == "is" and words[1:] else words
        words = words if words[-1] == "status" else [*words, "status"]
    elif not _ends_as_a_noun(words):
        words = [*words, "figure" if usage.value == "value" else usage.value or "entry"]
    noun = " ".join(words)
    is_one_of_them = not (usage.value or is_flag) and noun.replace(" ", "").isalpha()
    return {"noun": f"{singular(noun) if is_one_of_them else noun} {qualifier}".strip()}


def _ends_as_a_noun(words: Sequence[str]) -> bool:
    if words[-1] in PREPOSITIONS or re.fullmatch(r"(19|20)\d\d", " ".join(words)):
        return False
    is_inflected = verb_forms(words[0]) & {"VBD", "VBN", "VBZ"} and "VB" not in verb_forms(words[0])
    return bool(words[1:] or not is_inflected or "NOUN" in lemmas(words[0]))


def as_event(heading: str, usage: Usage) -> Form | None:
    """Over times or dates, "Starts" is a verb, and says "starts at" or "starts on"."""
    words, qualifier = parts_of(heading)
    is_event = "VBZ" in verb_forms(words[0]) and infinitive(words[0]) in KNOWN["events"]
    if qualifier or words[1:] or not is_event or usage.value not in _PREPOSITION_OF:
        return None
    return {"verb": f"{words[0]} {_PREPOSITION_OF[usage.value]}"}


def is_faithful(form: Form, heading: str, usage: Usage) -> bool:
    """Whether a wording has all of a heading's words, and is a verb only on good evidence."""
    said = re.findall(r"\w+", form.get("verb", form.get("noun", "")).lower())
    known = {*said, *(lemma for word in said for lemma in lemmas(word).values())}
    words = re.findall(r"\w+", as_typed(heading).lower())
    if _QUESTION.fullmatch(heading):
        return False
    if any(known.isdisjoint((w, *lemmas(w).values())) for w in words if w not in _SMALL):
        return False
    if "verb" not in form:
        is_singular_of_figures = usage.value and words and words[-1] not in said
        is_whole = _ends_as_a_noun(said) and not re.search(r"[^\w '-]", as_typed(heading))
        return is_whole and not is_singular_of_figures
    return _is_surely_a_verb(words, usage)


def _is_surely_a_verb(words: Sequence[str], usage: Usage) -> bool:
    first, forms = words[0], verb_forms(words[0])
    is_participle = "VBN" in forms and "VB" not in forms
    is_finite = "VBZ" in forms and "NOUN" not in lemmas(first)
    if words[-1] in PREPOSITIONS:
        is_verbal = is_participle or is_finite or infinitive(first) in KNOWN["events"]
        return is_verbal or not usage.value or first in KNOWN["adjectives"]
    if is_participle:
        return not words[1:] and (usage.value in ("date", "year") or first in KNOWN["relations"])
    # Over figures, "Triples" counts triples.
    return is_finite and not words[1:] and (not usage.value or first in ("weighs", "lasts"))
