"""What a graph cannot answer: names that it lacks, blank cells, and columns that are not there."""

import random
import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from itertools import chain, zip_longest

from kg.graph import Fact
from kg.split import Split
from phrasing.content.user_turns import TAUGHT
from phrasing.english.casual import Spellings, parts_of, words_of

_TRIES = 20
_STEM = 4
"""Words that begin with the same so many letters may mean the same, as colour and color do."""
_FORMS = {
    "email": re.compile(r"\S+@\S+\.\w+"),
    "website": re.compile(r"(https?://|www\.)\S+"),
    "phone": re.compile(r"\+[\d ()-]{7,}|\(?\d{3}\)?[ -]\d{3,4}([ -]\d{4})?"),
    "barcode": re.compile(r"\d{12,14}"),
    "colour": re.compile(r"red|blue|green|black|white|yellow|gr[ae]y|#[0-9a-f]{6}", re.I),
}


class UnknownNames:
    """Makes names that are neither in a graph nor part of one of its names."""

    def __init__(
        self, spellings: Spellings, words: Mapping[str, str], side: str, rng: random.Random
    ) -> None:
        """Each `side` takes people's names from its own half of a list of common ones."""
        from faker.providers.person.en_US import Provider

        self._rng, self._known, half = rng, spellings, int(side != TAUGHT)
        self._openings = {name[:at] for name in spellings.whole for at in range(len(name) + 1)}
        self._of_things = words["first-words"].split(), words["last-words"].split()
        self._of_people = (
            sorted(Provider.first_names)[half::2],
            sorted(Provider.last_names)[half::2],
        )

    def is_unknown(self, name: str) -> bool:
        """Whether it is new, and does not even hold one of the graph's names."""
        holds_one = any(words_of(part) in self._known.whole for part in parts_of(name))
        return not holds_one and self.is_new(name)

    def is_new(self, name: str) -> bool:
        """Whether it is no name and no part of one, even with a slip of the finger."""
        words, known = words_of(name), self._known
        meant = (
            (*words[:at], other, *words[at + 1 :])
            for at, word in enumerate(words)
            for other in known.words_like(word)
        )
        return known.parts.isdisjoint(meant)

    def up_to_the_unknown(self, name: str) -> str:
        """The name as far as its first word with which none of the graph's goes on."""
        words = name.split()
        openings = (" ".join(words[:at]) for at in range(1, len(words)))
        return next((each for each in openings if words_of(each) not in self._openings), name)

    def invented(self, is_person: bool) -> str | None:
        """A name that shares no word with the graph's."""
        first, last = self._of_people if is_person else self._of_things
        for _ in range(_TRIES):
            words = [self._rng.choice(first), self._rng.choice(last)]
            if not is_person and self._rng.random() < 0.3:
                words.insert(0, self._rng.choice(first))
            if not any(map(self._known.words_like, words)):
                return " ".join(words)
        return None


def blank_cells(
    stated: Collection[Fact], true: Collection[Fact], rng: random.Random
) -> list[tuple[str, str]]:
    """Each subject with a relation that its peers have and it lacks. Rare blanks come first.

    A cell is not blank if any `true` fact fills it, whether or not that fact is trained on.
    """
    subjects, relations = defaultdict(set), defaultdict(set)
    for subject, relation, _ in stated:
        subjects[relation].add(subject)
        relations[subject].add(relation)
    filled, by_relation = {fact[:2] for fact in true}, []
    for relation in sorted(subjects):
        beside = set().union(*(relations[subject] for subject in subjects[relation]))
        peers = set().union(*(subjects[other] for other in beside))
        blanks = [(peer, relation) for peer in sorted(peers) if (peer, relation) not in filled]
        by_relation.append(rng.sample(blanks, len(blanks)))
    return [cell for cell in chain.from_iterable(zip_longest(*by_relation)) if cell]


def missing_columns(columns: Mapping[str, str], split: Split, used: Collection[str]) -> list[str]:
    """The nouns that the graph surely has no column for, under any name.

    `columns` gives each noun's other names, and `used` has the words of the graph's headings. A
    column of addresses or of telephone numbers is also known by its values.
    """
    values = {split.entities[fact.object] for fact in split.train}
    shown = {word for word, form in _FORMS.items() if any(map(form.fullmatch, values))}
    stems = {word[:_STEM] for word in (*used, *shown)}
    return [
        noun
        for noun, others in columns.items()
        if stems.isdisjoint(word[:_STEM] for word in words_of(f"{noun} {others}"))
    ]
