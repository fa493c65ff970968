"""Finding held-out facts in the text of a corpus, whoever wrote it."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property

from ahocorasick import Automaton

from kg.common.errors import InputError
from kg.graph import Fact, mentioned
from kg.split import Split
from phrasing.corpora.corpus import Corpus, Row
from phrasing.corpora.styles import BUILT_IN_STYLES
from phrasing.english.slots import Pattern, Property, Sentence, Slot
from phrasing.sentences.descriptions import described
from phrasing.sentences.prompt_templates import (
    all_prompts,
    all_sentences,
    plain_question,
    with_bank,
    without_layout,
)
from phrasing.sentences.templates import BACK, Templates


class _NameFinder:
    """Finds all of many names in one pass over a text. It needs no words, so any script will do."""

    def __init__(self, names: Iterable[str]) -> None:
        self._automaton = Automaton()
        for name in names:
            self._automaton.add_word(name, name)
        self._automaton.make_automaton()
        self.longest = max(map(len, self._automaton.keys()), default=0)

    def __call__(self, text: str) -> Iterable[tuple[int, str]]:
        """Each mention, overlapping or not: the place of its last character, and the name."""
        return self._automaton.iter(text) if self.longest else ()


class Scan:
    """Finds some facts in rows of text."""

    def __init__(self, facts: Collection[Fact], split: Split) -> None:
        self._split, self._names = split, split.entities
        self._find = _NameFinder(self._names[entity] for entity in mentioned(facts))
        self._facts: dict[str, list[Fact]] = defaultdict(list)
        """By the name of their subject."""
        for fact in facts:
            self._facts[self._names[fact.subject]].append(fact)
        self._prompts: dict[tuple[str, str, bool], set[str]] = {}
        self._ways: dict[tuple[str, bool], list[Pattern]] = {}

    def _suspects(self, rows: Iterable[Row]) -> Iterator[tuple[Fact, Row]]:
        """Each fact with each row that holds both of its names."""
        for row in rows:
            names = dict.fromkeys(name for _, name in self._find(row.text))
            for fact in (fact for name in names for fact in self._facts.get(name, ())):
                if self._names[fact.object] in names:
                    yield fact, row

    @cached_property
    def _finder(self) -> _NameFinder:
        return _NameFinder(self._names.values())

    @cached_property
    def _natural(self) -> list[Templates]:
        """Text from elsewhere may be ours, less the fields that say so."""
        return [
            described(Templates.load(None), self._split),
            with_bank(Templates(), self._split),
        ]

    def stated(self, rows: Iterable[Row], wordings: Sequence[Templates]) -> dict[Fact, Row]:
        """The first row that states each fact: in any of these wordings' ways, or as its `path`.

        One scan must always be given the same wordings.
        """
        found: dict[Fact, Row] = {}
        said: dict[tuple[Fact, bool], list[Sentence]] = {}
        for fact, row in self._suspects(rows):
            if fact in found:
                continue
            # A built-in style says each of its facts plainly, whatever else it says.
            is_ours = row.style in BUILT_IN_STYLES
            if (fact, is_ours) not in said:
                ways = self._ways_of(fact.relation, is_ours, wordings)
                said[fact, is_ours] = [self._sentence(pattern, fact) for pattern in ways]
            is_path = is_ours and len(row.path) > 3
            is_said = any(self._says(row.text, each, is_path) for each in said[fact, is_ours])
            if is_said or row.path == fact or self._answers(row, fact, wordings):
                found[fact] = row
        return found

    def _ways_of(
        self, relation: str, is_ours: bool, wordings: Sequence[Templates]
    ) -> list[Pattern]:
        if (relation, is_ours) not in self._ways:
            ways = [each.pattern("", (relation,)) for each in wordings]
            for each in () if is_ours else (*wordings, *self._natural):
                ways += _ways_to_state(each, relation)
            self._ways[relation, is_ours] = ways
        return self._ways[relation, is_ours]

    def _answers(self, row: Row, fact: Fact, wordings: Sequence[Templates]) -> bool:
        """Whether the row asks for the fact in the bank's words, and its answer names the object.

        The answer may be a list, and the row a conversation.
        """
        if row.is_aside:
            return False
        if row.messages:
            asked, answer = row.messages[-2][1], row.messages[-1][1]
        elif row.answers:
            asked, answer = row.text[: row.answers[0][0]], row.text[row.answers[0][0] :]
        else:
            return False
        is_ours = row.style in BUILT_IN_STYLES
        if (key := (fact.subject, fact.relation, is_ours)) not in self._prompts:
            wordings = wordings if is_ours else (*wordings, *self._natural)
            ways = [way for each in wordings for way in all_prompts(each, fact.relation)]
            subject = [self._names[fact.subject]]
            self._prompts[key] = {way.fill(subject).text.strip().casefold() for way in ways}
        name = self._names[fact.object]
        places = (found.start() for found in re.finditer(re.escape(name), answer))
        is_asked = without_layout(asked).casefold() in self._prompts[key]
        return is_asked and any(_stands_alone(answer, at, name, self._finder) for at in places)

    def _sentence(self, pattern: Pattern, fact: Fact) -> Sentence:
        """With the span of each name, and no closing mark: a longer sentence may go on."""
        ends = self._names[fact.subject], self._names[fact.object]
        if isinstance(pattern, Property):
            return Sentence(pattern.fill(ends).text.strip(" .!"), [(0, len(ends[0]))])
        texts = [pattern.texts[0].lstrip(), *pattern.texts[1:-1], pattern.texts[-1].rstrip(" .!")]
        slots = [Slot(slot.name, True) for slot in pattern.slots]
        return Pattern(texts, slots, pattern.definite).fill(ends)

    def _says(self, text: str, stated: Sentence, is_path: bool) -> bool:
        start = -1
        while (start := text.find(stated.text, start + 1)) >= 0:
            # "The capital of Peru is in Lima Province" does not say that Peru is.
            before = text[:start].rstrip()
            if before.endswith(" of") or (is_path and before[-1:] not in ("", ".", "?", ":")):
                continue
            places = ((start + a, stated.text[a:b]) for a, b in stated.answers)
            if all(_stands_alone(text, at, name, self._finder) for at, name in places):
                return True
        return False

    def suspect(self, rows: Iterable[Row], templates: Templates) -> Row | None:
        """A row from elsewhere that has a fact's names and noun in one clause."""
        for fact, row in self._suspects(each for each in rows if not each.style):
            names = sorted((self._names[fact.subject], self._names[fact.object]), key=len)
            noun = templates.words(fact.relation).casefold()
            marked = row.text.replace(names[1], "\1").replace(names[0], "\2").casefold()
            clauses = re.split(r"[.;\n]|, who|, which", marked)
            # A path's sentence has a relation of its own between the names.
            if any({*"\1\2"} <= {*c} and noun in c and c.count("'s ") < 2 for c in clauses):
                return row
        return None


def _ways_to_state(templates: Templates, relation: str) -> Iterator[Pattern]:
    """Every one-step sentence, and the clause that a path's sentence has for a later step."""
    yield from templates.statements(relation)
    yield from (templates.pattern(key, (relation,)) for key in templates.paraphrases(relation))
    if templates.has_grammar:
        yield plain_question(templates, relation)
        clause = templates.pattern("next-state", (relation, relation)).texts[-2]
        for pronoun in ("who ", "which "):
            texts = ["", re.sub("(?<=^, )(who|which) ", pronoun, clause), ""]
            yield Pattern(texts, [Slot(0, False), Slot(1, True)], templates.definite)
    yield from all_sentences(templates, relation, "")
    for said in all_sentences(templates, BACK + relation, ""):
        yield Pattern(said.texts, said.slots[::-1], said.definite)


class LeakCheck:
    """Looks for a split's held-out facts in any number of rows, as they come."""

    def __init__(self, split: Split, wordings: Sequence[Templates]) -> None:
        self._names, self._wordings = split.entities, wordings
        self._scan = Scan(split.held_out, split)

    def find(self, rows: Iterable[Row], label: str) -> str | None:
        """Where a row first states a held-out fact, in words for a message."""
        templates = self._wordings[0]
        for fact, row in self._scan.stated(rows, self._wordings).items():
            prompt, before, _ = templates.question(self._names[fact.subject], fact.relation)
            answer = templates.answer(self._names[fact.object], fact.relation)
            where = f"{label}:{row.line}" if row.line else f"the row {row.text!r}"
            return f"{where}: states the held-out fact {(prompt + before + answer).lstrip()!r}"
        return None

    def refuse(self, rows: Iterable[Row], label: str) -> None:
        if leak := self.find(rows, label):
            raise InputError(leak)


def find_leak(corpus: Corpus, split: Split, templates: Templates) -> str | None:
    own = [Templates(table) for table in corpus.wordings if "bank" in table]
    return LeakCheck(split, [described(templates, split), *own]).find(corpus.rows, corpus.label)


def check_no_leak(corpus: Corpus, split: Split, templates: Templates) -> None:
    if leak := find_leak(corpus, split, templates):
        raise InputError(leak)


def _stands_alone(text: str, start: int, name: str, names: _NameFinder) -> bool:
    """Whether the name here is neither part of a word nor part of a longer name."""
    end = start + len(name)
    edges = ((text[start - 1 : start], name[0]), (text[end : end + 1], name[-1]))
    # Scripts without capitals are often written without spaces too.
    if any(all(c.isdigit() or c.lower() != c.upper() for c in pair) for pair in edges):
        return False
    first = max(0, end - names.longest)
    return not any(
        len(other) > len(name) and end <= first + last + 1 <= start + len(other)
        for last, other in names(text[first : start + names.longest])
    )
