"""The forms of English words, from LemmInflect's dictionary. It loads on first use."""

import re
from functools import cache

from phrasing.english.grammar import KNOWN, PREPOSITIONS

_VOWEL_SOUND = re.compile(
    r"(?!eu|ewe|one\b|once|uni(?!m|n|d)|u[bkrst][aeiou])[aeiou]|h(eir|our|onou?r|onest)|8|1[18]\b"
)


@cache
def lemmas(word: str) -> dict[str, str]:
    """By each part of speech that the word can be, such as NOUN, VERB and ADJ."""
    import lemminflect

    return {part: found[0] for part, found in lemminflect.getAllLemmas(word).items()}


def inflected(lemma: str, tag: str) -> str:
    """`tag` is the Penn Treebank's."""
    import lemminflect

    return next(iter(lemminflect.getInflection(lemma, tag)), lemma)


@cache
def verb_forms(word: str) -> frozenset[str]:
    """Which of VB, VBZ, VBD, VBN and VBG the word is. One that is not known goes by its ending."""
    import lemminflect

    word = word.rpartition("-")[2]
    if word == "born":
        return frozenset({"VBN"})
    if not lemmas(word):
        endings = {"VBZ": "(at|iz|is|ifi)es", "VBD": "[^e]ed", "VBN": "[^e]ed"}
        return frozenset(tag for tag, end in endings.items() if re.search(f"...{end}$", word))
    forms: dict[str, set[str]] = {}
    for lemma in lemminflect.getAllLemmas(word, "VERB").get("VERB", ()):
        for tag in ("VB", "VBZ", "VBD", "VBN", "VBG"):
            forms.setdefault(tag, set()).update(lemminflect.getInflection(lemma, tag))
    return frozenset(tag for tag, spellings in forms.items() if word in spellings)


def infinitive(word: str) -> str:
    import lemminflect

    prefix, hyphen, word = word.rpartition("-")
    return prefix + hyphen + next(iter(lemminflect.getLemma(word, "VERB") if word else ()), word)


def article(noun: str) -> str:
    first = noun.split()[0] if noun.strip() else ""
    if first.isupper() and (len(first) <= 3 or not set(first) & set("AEIOU")):
        return "an" if first[0] in "AEFHILMNORSX" else "a"
    return "an" if _VOWEL_SOUND.match(first.lower()) else "a"


def head_of(noun: str) -> tuple[str, str, str]:
    """A noun's main word, between what stands before and after it: place of birth, home town."""
    words = noun.split(" ")
    ends = (word in PREPOSITIONS or word[:1] in ("(", "[") for word in words)
    end = next((at for at, is_end in enumerate(ends) if at and is_end), len(words))
    return " ".join([*words[: end - 1], ""]), words[end - 1], " ".join(["", *words[end:]])


def singular(noun: str) -> str:
    before, head, after = head_of(noun)
    return before + lemmas(head).get("NOUN", head) + after if head.islower() else noun


def plural(noun: str) -> str:
    if noun.endswith(" status"):
        return noun + "es"
    before, head, after = head_of(noun)
    if head == "person":
        return f"{before}people{after}"
    if not (head.isalpha() and head.islower()):
        return f"{before}{head}s{after}"
    import lemminflect

    # Of a noun that is often not counted, the dictionary also lists the singular.
    forms = lemminflect.getInflection(lemmas(head).get("NOUN", head), "NNS")
    return before + next((form for form in forms if form != head), head) + after


def for_questions(verb: str) -> tuple[str, str]:
    """What stands before and after the subject in a question: ("does", "work at")."""
    words = verb.split()
    at = next((at for at, word in enumerate(words) if "ADV" not in lemmas(word)), 0)
    at = 0 if verb_forms(words[0]) & {"VBZ", "VBD"} else at
    first, after = words[at], words[at + 1 :]
    is_perfect = first in ("has", "had") and after and "VBN" in verb_forms(after[0])
    if first in KNOWN["auxiliaries"] or is_perfect:
        return first, " ".join([*words[:at], *after])
    aux = "does" if first.endswith("s") else "did"
    return aux, " ".join([*words[:at], infinitive(first), *after])


def is_finite_verb(word: str) -> bool:
    return word in KNOWN["auxiliaries"] or bool(verb_forms(word) & {"VBZ", "VBD"})
