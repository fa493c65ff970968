"""What makes a whole reply right, as the person who asked would read it."""

import re
from collections.abc import Collection, Sequence, Set
from typing import NamedTuple, Protocol

from probes.mentions import holds_phrase, names_given

_REFUSAL = re.compile(r"\bI (don['\u2019]t|do not) know\b", re.IGNORECASE)
_VERDICT = re.compile(r"(?:^|\bso,? |[.!] (?=\w+[,.!]))(yes|no)\b")


class AnswerKey(Protocol):
    @property
    def expected(self) -> str:
        """A right answer, as a report shows it."""

    def accepts(self, reply: str, stopped: bool) -> bool:
        """`stopped` is whether the model ended the reply, and not the limit on its length."""


class Names(NamedTuple):
    """A reply that stops, gives a true name and gives no false one."""

    expected: str
    names: Collection[str]
    """All of the graph's."""
    options: Set[str]
    """What could be an answer. Naming one that is not allowed makes a reply wrong."""
    allowed: Set[str]
    """The true answers, and the names that the question holds."""
    wanted: Set[str]
    """The reply must name one of these or, for a list, all."""
    is_list: bool = False

    def accepts(self, reply: str, stopped: bool) -> bool:
        given = names_given(reply, self.names)
        if not stopped or is_refusal(reply) or (given & self.options) - self.allowed:
            return False
        return self.wanted <= given if self.is_list else bool(self.wanted & given)


class Word(NamedTuple):
    """A reply that holds a word, whether or not it goes on."""

    expected: str

    def accepts(self, reply: str, stopped: bool) -> bool:
        return self.expected.lower() in reply.lower()


class Phrase(NamedTuple):
    """A reply that holds one of some phrases, which `|` separates, in whole words and numbers."""

    expected: str

    def accepts(self, reply: str, stopped: bool) -> bool:
        phrases = filter(None, (phrase.strip() for phrase in self.expected.split("|")))
        return not is_refusal(reply) and any(holds_phrase(reply, phrase) for phrase in phrases)


class Refusal(NamedTuple):
    """A reply that stops, and says that the model does not know."""

    expected: str

    def accepts(self, reply: str, stopped: bool) -> bool:
        return stopped and is_refusal(reply)


class Verdict(NamedTuple):
    """A reply that says yes or says no, at its start or as its conclusion, and not the other."""

    expected: str

    def accepts(self, reply: str, stopped: bool) -> bool:
        return stopped and set(_VERDICT.findall(reply.lower())) == {self.expected.lower()}


class AllOf(NamedTuple):
    expected: str
    keys: Sequence[AnswerKey]

    def accepts(self, reply: str, stopped: bool) -> bool:
        return all(key.accepts(reply, stopped) for key in self.keys)


def is_refusal(reply: str) -> bool:
    return _REFUSAL.search(reply) is not None
