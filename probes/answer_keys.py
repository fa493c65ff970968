"""What makes a whole reply right, as the person who asked would read it."""

from collections.abc import Collection, Set
from typing import NamedTuple, Protocol

from probes.mentions import names_given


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
        if not stopped or (given & self.options) - self.allowed:
            return False
        return self.wanted <= given if self.is_list else bool(self.wanted & given)


class Word(NamedTuple):
    """A reply that holds a word, whether or not it goes on."""

    expected: str

    def accepts(self, reply: str, stopped: bool) -> bool:
        return self.expected.lower() in reply.lower()
