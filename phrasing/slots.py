"""A sentence with slots where its names go, and ways to rearrange one."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple


class Sentence(NamedTuple):
    text: str
    answers: list[tuple[int, int]]
    """Character spans of the names that are to be predicted."""


class Slot(NamedTuple):
    name: int
    """Which name of the path: 0 is the subject."""
    is_answer: bool


class Pattern:
    """Literal text around slots: `texts` has one more item than `slots`.

    A name in `definite` is said with "the", which then counts as a part of it.
    """

    def __init__(
        self, texts: Sequence[str], slots: Sequence[Slot], definite: frozenset[str] = frozenset()
    ) -> None:
        self.texts, self.slots, self.definite = list(texts), list(slots), definite
        self._parts = [(*slot, after) for slot, after in zip(slots, texts[1:], strict=True)]

    def fill(self, names: Sequence[str]) -> Sentence:
        if self.definite and not self.definite.isdisjoint(names):
            said = [self.said(names[slot.name], at) for at, slot in enumerate(self.slots)]
            return self._in_order.fill(said)
        text, answers = self.texts[0], []
        for name, is_answer, after in self._parts:
            start = len(text)
            text += names[name]
            if is_answer:
                answers.append((start, len(text)))
            text += after
        return tuple.__new__(Sentence, (text, answers))  # As Sentence(...), but quicker.

    def said(self, name: str, slot: int = -1) -> str:
        """A name as it stands in one of the slots."""
        return self._articles[slot] + name if name in self.definite else name

    @cached_property
    def _articles(self) -> list[str]:
        found = []
        for at, before in enumerate(self.texts[:-1]):
            if re.search(r"\b([Tt]he|[Aa]n?) $", before):
                found.append("")
            elif re.search(r"[.?!]\s+$", before) or not (at or before.strip()):
                found.append("The ")
            else:
                found.append("the ")
        return found

    @cached_property
    def _in_order(self) -> "Pattern":
        return Pattern(self.texts, [Slot(at, slot.is_answer) for at, slot in enumerate(self.slots)])

    def followed_by(self, gap: str, other: "Pattern", shift: int = 0) -> "Pattern":
        """Both in one text. The other's subject is name number `shift` of the path."""
        texts = [*self.texts[:-1], self.texts[-1] + gap + other.texts[0], *other.texts[1:]]
        slots = self.slots + [Slot(n + shift, answer) for n, answer in other.slots]
        return Pattern(texts, slots, self.definite & other.definite)

    def asking(self, name: int) -> "Pattern":
        return Pattern(self.texts, [Slot(n, n == name) for n, _ in self.slots], self.definite)

    def ending(self) -> "Pattern":
        """A path's sentence as a one-step one: its last name is name 1."""
        slots = [Slot(min(n, 1), answer) for n, answer in self.slots]
        return Pattern(self.texts, slots, self.definite)

    def hiding(self, name: int, mask: str) -> "Pattern":
        """With `mask` in place of one name, and no answers."""
        texts, slots = self.texts[:1], []
        for number, _, after in self._parts:
            if number == name:
                texts[-1] += mask + after
            else:
                texts.append(after)
                slots.append(Slot(number, False))
        return Pattern(texts, slots, self.definite)

    def backwards(self, lead: str, symbolic: bool) -> "Pattern":
        """Word by word from the end, after `lead`. Each name stays whole."""
        space, word = ("\t", r"[^\t]+") if symbolic else (" ", r"'?\w+|\S")
        gaps = [re.findall(word, text)[::-1] for text in reversed(self.texts)]
        texts = ["".join(space + each for each in words) + space for words in gaps]
        texts[0], texts[-1] = lead + texts[0], texts[-1].removesuffix(space)
        numbers = [slot.name for slot in reversed(self.slots)]
        slots = [Slot(number, at > 0) for at, number in enumerate(numbers)]
        return Pattern(texts, slots, self.definite)
