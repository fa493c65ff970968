"""How people really type a name or a question: in part, in lower case, and with slips."""

import random
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator

from phrasing.english.grammar import PREPOSITIONS

_LONG_WORD = re.compile(r"[^\W\d_]{5,}")
_LONGEST_NAME = 6
"""In words. A longer name is a sentence, which nobody shortens."""


def words_of(name: str) -> tuple[str, ...]:
    return tuple(re.findall(r"\w+", name.casefold()))


def parts_of(name: str) -> Iterator[str]:
    """Every run of a name's words, the whole included."""
    words = name.split()
    for start in range(len(words)):
        for stop in range(start + 1, min(start + _LONGEST_NAME, len(words)) + 1):
            yield " ".join(words[start:stop])


def short_names(names: Collection[str], reserved: Collection[str]) -> dict[str, list[str]]:
    """For each name, its parts that no other name has. None is one of the `reserved` words."""
    holders = Counter(part for name in names for part in set(map(words_of, parts_of(name))))

    def stands_for(name: str, part: str) -> bool:
        words = part.casefold().split()
        if part == name or holders[words_of(part)] > 1 or part.casefold() in reserved:
            return False
        is_from_the_middle = not (name.startswith(part) or name.endswith(part))
        is_cut_badly = is_from_the_middle or not PREPOSITIONS.isdisjoint((words[0], words[-1]))
        return not is_cut_badly and re.search(r"[^\W\d_]{3}", part) is not None

    return {
        name: [part for part in parts_of(name) if stands_for(name, part)]
        for name in names
        if len(name.split()) <= _LONGEST_NAME
    }


class Spellings:
    """A graph's names, and what could be mistaken for one of them or for a part of one."""

    def __init__(self, names: Collection[str]) -> None:
        self.whole = set(map(words_of, names))
        self.parts = {words_of(part) for name in names for part in parts_of(name)}
        self._near: dict[str, set[str]] = defaultdict(set)
        for word in {word for words in self.whole for word in words}:
            for key in _keys_of(word):
                self._near[key].add(word)

    def words_like(self, word: str) -> set[str]:
        """The names' words that are this one, or are about one slip of the finger from it."""
        return set().union(*(self._near.get(key, ()) for key in _keys_of(word.casefold())))


def _keys_of(word: str) -> set[str]:
    """Two words that a slip could confuse have one of these in common."""
    is_long = len(word) > 3 and word.isalpha()
    return {word, *(word[:at] + word[at + 1 :] for at in range(1, len(word)) if is_long)}


def with_slip(text: str, rng: random.Random) -> str:
    """Drop, double or swap a letter of one long word. A number is never changed."""
    words = list(_LONG_WORD.finditer(text))
    if not words:
        return text
    word = rng.choice(words)
    at = rng.randrange(word.start() + 1, word.end() - 1)
    letter, following = text[at], text[at + 1]
    typed = rng.choice([following, letter + letter + following, following + letter])
    return text[:at] + typed + text[at + 2 :]


def without_care(text: str, rng: random.Random) -> str:
    """Often in lower case, and often with no closing mark."""
    if rng.random() < 0.6:
        text = text.lower()
    return text.rstrip("?.") if rng.random() < 0.6 else text
