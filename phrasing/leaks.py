"""Finding held-out facts in the text of a corpus, whoever wrote it."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from kg.common.errors import InputError
from kg.graph import Fact
from kg.split import Split
from phrasing.corpus import Corpus, Row
from phrasing.templates import Templates

_WORD = re.compile(r"[A-Za-z0-9]+")


class Scan:
    """Some facts, each with the rows of a corpus that hold both of its names."""

    def __init__(self, corpus: Corpus, facts: Collection[Fact], names: Mapping[str, str]) -> None:
        self._corpus, self._facts, self._names = corpus, facts, names
        wanted = {word for fact in facts for word in self._words(fact)}
        self._rows: dict[str, set[int]] = defaultdict(set)
        for number, row in enumerate(corpus.rows):
            for word in wanted.intersection(_WORD.findall(row.text)):
                self._rows[word].add(number)

    def _words(self, fact: Fact) -> list[str]:
        return _WORD.findall(f"{self._names[fact.subject]} {self._names[fact.object]}")

    def _rows_of(self, fact: Fact) -> Iterator[Row]:
        rows, found = (
            self._corpus.rows,
            sorted(map(self._rows.__getitem__, self._words(fact)), key=len),
        )
        subject, target = self._names[fact.subject], self._names[fact.object]
        for number in sorted(set.intersection(*found)) if found else range(len(rows)):
            if subject in rows[number].text and target in rows[number].text:
                yield rows[number]

    def stated(self, wordings: Sequence[Templates]) -> dict[Fact, Row]:
        """The first row that states each fact: in one of these wordings, or as its `path`."""
        found: dict[Fact, Row] = {}
        for fact in self._facts:
            for row in self._rows_of(fact):
                if row.path == fact or any(self._says(row.text, fact, w) for w in wordings):
                    found[fact] = row
                    break
        return found

    def _says(self, text: str, fact: Fact, templates: Templates) -> bool:
        subject, target = self._names[fact.subject], self._names[fact.object]
        prompt, before, _ = templates.question(subject, fact.relation)
        # Without the closing mark, since a longer sentence may go on from the answer.
        stated = (prompt + before + target).lstrip()
        places = ((subject, stated.find(subject)), (target, len(stated) - len(target)))
        start = -1
        while (start := text.find(stated, start + 1)) >= 0:
            names = self._names.values()
            if all(_stands_alone(text, start + at, name, names) for name, at in places):
                return True
        return False

    def suspect(self, templates: Templates) -> Row | None:
        """A row from elsewhere that has a fact's names and noun in one clause."""
        for fact in self._facts:
            names = sorted((self._names[fact.subject], self._names[fact.object]), key=len)
            noun = templates.noun(fact.relation).casefold()
            for row in (row for row in self._rows_of(fact) if not row.style):
                marked = row.text.replace(names[1], "\1").replace(names[0], "\2").casefold()
                clauses = re.split(r"[.;\n]|, who|, which", marked)
                # A path's sentence has a relation of its own between the names.
                if any({*"\1\2"} <= {*c} and noun in c and c.count("'s ") < 2 for c in clauses):
                    return row
        return None


def find_leak(corpus: Corpus, split: Split, templates: Templates) -> str | None:
    """Where the corpus first states a held-out fact, in words for a message."""
    stated = Scan(corpus, split.held_out, split.entities).stated([templates])
    for fact, row in stated.items():
        prompt, before, _ = templates.question(split.entities[fact.subject], fact.relation)
        sentence = (prompt + before + split.entities[fact.object]).lstrip()
        return f"{corpus.label}:{row.line}: states the held-out fact {sentence!r}"
    return None


def check_no_leak(corpus: Corpus, split: Split, templates: Templates) -> None:
    if leak := find_leak(corpus, split, templates):
        raise InputError(leak)


def _stands_alone(text: str, start: int, name: str, names: Iterable[str]) -> bool:
    """Whether the name here is neither part of a word nor part of a longer name."""
    end = start + len(name)
    edges = ((text[start - 1 : start], name[0]), (text[end : end + 1], name[-1]))
    # Scripts without capitals are often written without spaces too.
    if any(all(c.isdigit() or c.lower() != c.upper() for c in pair) for pair in edges):
        return False
    return not any(
        other in text[max(0, end - len(other)) : start + len(other)]
        for other in names
        if name in other and other != name
    )
