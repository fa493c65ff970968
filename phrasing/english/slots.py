"""A sentence with slots where its names go, and ways to rearrange one."""

import re
from collections.abc import Mapping, Sequence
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

    With `definite`, names are put in as a writer would: those names take "the", which then counts
    as a part of them, and the stop of "Acme Inc." also ends its sentence.
    """

    def __init__(
        self, texts: Sequence[str], slots: Sequence[Slot], definite: frozenset[str] | None = None
    ) -> None:
        self.texts, self.slots, self.definite = list(texts), list(slots), definite
        self._parts = [(*slot, after) for slot, after in zip(slots, texts[1:], strict=True)]

    def fill(self, names: Sequence[str]) -> Sentence:
        text, answers = self.texts[0], []
        for name, is_answer, after in self._parts:
            start = len(text)
            text += names[name]
            if is_answer:
                answers.append((start, len(text)))
            text += after
        if self.definite is not None and (".." in text or not self.definite.isdisjoint(names)):
            return self._fill_as_said(names)
        return tuple.__new__(Sentence, (text, answers))  # As Sentence(...), but quicker.

    def _fill_as_said(self, names: Sequence[str]) -> Sentence:
        text, answers = self.texts[0], []
        for at, (name, is_answer, after) in enumerate(self._parts):
            start = len(text)
            text += self.said(names[name], at)
            if is_answer:
                shares_stop = names[name].endswith(".") and after.startswith(".")
                answers.append((start, len(text) + 1 if shares_stop else len(text)))
            text += after
        return Sentence(text, answers)

    def said(self, name: str, slot: int = -1) -> str:
        """A name as it stands in one of the slots."""
        if self.definite is None:
            return name
        article = self._articles[slot] if name in self.definite else ""
        return article + (name.removesuffix(".") if self._parts[slot][2][:1] == "." else name)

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

    @property
    def lead(self) -> "Pattern":
        """The words before the last name."""
        return Pattern(self.texts[:-1], self.slots[:-1], self.definite)

    def followed_by(self, gap: str, other: "Pattern", shift: int = 0) -> "Pattern":
        """Both in one text. The other's subject is name number `shift` of the path."""
        texts = [*self.texts[:-1], self.texts[-1] + gap + other.texts[0], *other.texts[1:]]
        slots = self.slots + [Slot(n + shift, answer) for n, answer in other.slots]
        return Pattern(texts, slots, None if other.definite is None else self.definite)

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


class Property(Pattern):
    """A sentence in which a yes or a no is said in other words: "Slate Mug is not in stock"."""

    def __init__(self, plain: Pattern, wordings: Mapping[str, str]) -> None:
        """A value that has none of the `wordings` is said in the `plain` sentence."""
        super().__init__([" ", " ", plain.texts[-1]], plain.slots, plain.definite)
        self._plain, self.wordings = plain, wordings

    def fill(self, names: Sequence[str]) -> Sentence:
        if names[1] not in self.wordings:
            return self._plain.fill(names)
        return super().fill([names[0], self.wordings[names[1]]])


class Reply(Pattern):
    """A user's question, and then a reply in which an `opening` leads up to the answer."""

    def __init__(self, question: Pattern, opening: Pattern, end: str) -> None:
        both = question.followed_by(" ", opening)
        texts = [*both.texts[:-1], both.texts[-1] + " ", end]
        super().__init__(texts, [*both.slots, Slot(1, True)], opening.definite)
        self.question, self.opening = question, opening
