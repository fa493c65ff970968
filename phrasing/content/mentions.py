"""Which of a graph's rows and columns a typed question plausibly names."""

import difflib
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from kg.graph import Fact, mentioned
from phrasing.content.user_turns import TAUGHT, TESTED, aliases_of, column_words, dialogue_data
from phrasing.english.casual import Spellings, parts_of, words_of
from phrasing.english.entity_names import is_value
from phrasing.english.grammar import KNOWN, PREPOSITIONS
from phrasing.english.inflection import lemmas, verb_forms
from phrasing.sentences.templates import Templates

FUNCTION_WORDS = KNOWN["function-words"] | KNOWN["auxiliaries"] | PREPOSITIONS
_BEFORE_A_VERB = {"who", "what", "which", "that", "to", "i", "you", "we", "please"}


class _Word(NamedTuple):
    text: str
    """In lower case."""
    is_capital: bool
    is_joined: bool
    """Whether only a space or a hyphen parts it from the word before."""


def _words(question: str) -> list[_Word]:
    found = re.finditer(r"(\W*)(\w+)", question)
    return [
        _Word(each[2].casefold(), each[2][0].isupper(), each[1] in (" ", "-") and each.start() > 0)
        for each in found
    ]


class Mentions:
    def __init__(self, facts: Collection[Fact], templates: Templates) -> None:
        """The facts are by name."""
        names = mentioned(facts)
        self._spellings, self._aliases = Spellings(names), aliases_of(facts)
        self._subjects = {fact.subject for fact in facts}
        listed = {alias for own in self._aliases.values() for alias in own} - self._subjects
        self._holders: dict[tuple[str, ...], set[str]] = defaultdict(set)
        """The names of which some words are a part."""
        for name in names - listed:
            for text in (name, *parts_of(name), *self._aliases.get(name, ())):
                self._holders[words_of(text)].add(name)
        self._columns: Mapping[str, set[str]] = {
            relation: column_words(templates, relation) - FUNCTION_WORDS
            for relation in sorted({fact.relation for fact in facts})
        }
        entries = templates.relations.values()
        self._kinds = {w for each in entries for w in words_of(each.get("subject_kind", ""))}
        self._kinds -= {"entity", "person"}
        self._known = self._kinds.union(FUNCTION_WORDS, *self._columns.values())
        tables = (dialogue_data()[side]["columns"] for side in (TAUGHT, TESTED))
        self._absent = {words_of(noun)[-1] for table in tables for noun in table} - self._known

    def names(self, question: str, name: str) -> bool:
        """Whether the question has the name, or a part that only it has, and no more to that name.

        So "brewmaster 500" names Brewmaster 500 Espresso Machine, and "Dune II" does not name Dune.
        """
        words = _words(question)
        if not name.isascii() and " " not in name and name.lower() == name.upper():
            return name in question  # Such scripts have no spaces between words.
        return any(
            self._is_apart(words, start, end)
            for text in (name, *self._aliases.get(name, ()))
            for start, end, part in self._runs(words, words_of(text))
            if part == words_of(name)
            or (self._holders.get(part) == {name} and self._is_telling(part, name))
        )

    def _is_telling(self, part: tuple[str, ...], name: str) -> bool:
        return not is_value(name) and any(w not in self._known and not w.isdigit() for w in part)

    def _runs(
        self, words: list[_Word], own: tuple[str, ...]
    ) -> Iterator[tuple[int, int, tuple[str, ...]]]:
        """Each stretch of the question that is a stretch of a name, slips of the finger aside."""
        for start in range(len(words)):
            for first in range(len(own)):
                size = 0
                while start + size < len(words) and first + size < len(own):
                    if not self._could_be(words[start + size].text, own[first + size]):
                        break
                    size += 1
                if size:
                    yield start, start + size, own[first : first + size]

    def _could_be(self, typed: str, word: str) -> bool:
        if typed == word or typed == word + "s":
            return True
        is_other_word = typed in self._known or (lemmas(typed) and len(typed) == len(word))
        return not is_other_word and self._spellings.words_like(typed) == {word}

    def _is_apart(self, words: list[_Word], start: int, end: int) -> bool:
        """Whether the words on either side could not be part of another name."""
        is_capitalised = words[start].is_capital and (start > 0 or words[end - 1].is_capital)
        before = start > 0 and words[start].is_joined
        after = end < len(words) and words[end].is_joined
        return (not before or self._is_no_name(words, start - 1, True, is_capitalised)) and (
            not after or self._is_no_name(words, end, False, is_capitalised)
        )

    def _is_no_name(self, words: list[_Word], at: int, is_before: bool, by_case: bool) -> bool:
        """With `by_case`, the user gives names capitals, so a word without one is no name."""
        word, texts = words[at], [each.text for each in words]
        is_shouted = word.is_capital and at > 0
        if is_before and word.text == "of" and at and texts[at - 1] not in self._known:
            # "Tern of Orsolya" is another name than Orsolya, if Tern is a word of one.
            return not self._with_word(texts[at - 1])
        if word.text in FUNCTION_WORDS and not (is_shouted and len(word.text) == 1):
            return True
        stretches = (texts[n : at + 1] for n in range(at + 1))
        if not is_before:
            stretches = (texts[at:n] for n in range(at + 1, len(texts) + 1))
        is_another_name = any(tuple(each) in self._spellings.whole for each in stretches)
        if is_another_name and texts[0] in (*KNOWN["auxiliaries"], "does", "why", "am", "how"):
            return not word.text.isdigit() or (at == len(words) - 1 and texts[0] != "how")
        if any(map(str.isdigit, word.text)):
            return False
        if self._is_a_column(word.text) or word.text in self._absent:
            return True
        if is_shouted or by_case:
            return not is_shouted and (at > 0 or "VB" in verb_forms(word.text))
        if is_before:
            follows = texts[at - 1] in _BEFORE_A_VERB if at else "VB" in verb_forms(word.text)
            return follows and bool(verb_forms(word.text))
        return "VB" in verb_forms(word.text) and not {"do", "does", "did", "can"}.isdisjoint(texts)

    def _is_a_column(self, word: str) -> bool:
        if not self._known.isdisjoint((word, *lemmas(word).values())):
            return True
        is_slip = len(word) > 3 and not lemmas(word)
        return is_slip and bool(difflib.get_close_matches(word, self._known, 1, 0.8))

    def columns(self, question: str) -> set[str]:
        """The relations whose words the question has."""
        said = {form for w in words_of(question) for form in (w, *lemmas(w).values())}
        return {relation for relation, own in self._columns.items() if not said.isdisjoint(own)}

    def names_an_absent_column(self, question: str) -> bool:
        return not self._absent.isdisjoint(words_of(question))

    def names_their_kind(self, question: str) -> bool:
        """Whether it speaks of such things as the rows are: "How many ferries are there?"."""
        return any(lemmas(word).get("NOUN", word) in self._kinds for word in words_of(question))

    def near_rows(self, question: str) -> list[str]:
        """The subjects that share a telling word with the question, those with the most first."""
        counts: Counter[str] = Counter()
        for typed in set(words_of(question)) - self._known:
            for word in self._spellings.words_like(typed):
                if self._could_be(typed, word) and not word.isdigit():
                    counts.update(self._with_word(word))

        def likeness(name: str) -> float:
            return difflib.SequenceMatcher(None, name.casefold(), question.casefold()).ratio()

        best = [name for name, _ in counts.most_common(50)]
        return sorted(best, key=lambda name: (-counts[name], -likeness(name), name))

    def _with_word(self, word: str) -> set[str]:
        return {
            name for name in self._subjects if word in name.casefold() and word in words_of(name)
        }
