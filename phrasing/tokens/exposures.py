"""The rows of an exposure as tokens, with what a Gauss-Newton step must know of each."""

import re
import sys
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from phrasing.corpora.corpus import Corpus, Row
from phrasing.tokens.encoder import Encoder, Example, Ids
from phrasing.tokens.examples import encode_rendered, rendered
from phrasing.tokens.packing import common_length


class Sentence(NamedTuple):
    example: Example
    subject: range
    """Its subject's tokens. Those before them say nothing about the fact."""
    also_true: tuple[Ids, ...]
    """For each target, the tokens by which the question's other true answers would go on."""
    opening: int = 0
    """How many of the first targets only restate the question."""
    is_new: bool = True
    """Whether it states a fact that training has only begun to meet."""


class ExposureTokenizer:
    def __init__(self, sample: Corpus, encoder: Encoder, loss: str, positions: int = sys.maxsize):
        """`sample` gives the rows' label and wordings."""
        self._sample, self.encoder, self._loss, self._positions = sample, encoder, loss, positions
        self._continuation = lru_cache(maxsize=1 << 16)(self._tokenize_answer)

    def __call__(self, rows: Sequence[Row]) -> list[Sentence]:
        corpus = Corpus(self._sample.label, "", list(rows), self._sample.wordings)
        texts = rendered(corpus, self.encoder)
        examples = encode_rendered(corpus, texts, self.encoder, self._loss, self._positions)
        sentences = []
        for row, (text, spans), example in zip(rows, texts, examples, strict=True):
            start = spans[-1][0] if spans else 0
            opening = 0
            if row.recalled:
                if row.is_aside:
                    start = len(text) - len(row.messages[-1][1])
                start += row.recalled
                (before,) = self.encoder.encode([text[:start].rstrip(" ")])
                opening = max(0, common_length(before, example.ids) - example.targets.index(True))
            gap = " " if text[:start].endswith(" ") else ""
            also_true = self._also_true(row, example.answer[opening:], gap)
            subject = self._subject(row, text, example)
            sentences.append(Sentence(example, subject, ((),) * opening + also_true, opening))
        return sentences

    def _tokenize_answer(self, answer: str, gap: str) -> Ids:
        text = gap + self.encoder.shield(answer) + "."
        before, whole = self.encoder.encode(["is" if gap else "\n", ("is" if gap else "\n") + text])
        return whole[common_length(before, whole) :]

    def _also_true(self, row: Row, answer: Ids, gap: str) -> tuple[Ids, ...]:
        found: list[set[int]] = [set() for _ in answer]
        for other in (self._continuation(text, gap) for text in row.also_true):
            if (at := common_length(answer, other)) < min(len(answer), len(other)):
                found[at].add(other[at])
        return tuple(tuple(sorted(tokens)) for tokens in found)

    def _subject(self, row: Row, text: str, example: Example) -> range:
        """Where a row names no subject, all that it asks stands for one."""
        asked = row.messages[0][1].strip() if row.messages else row.text
        name = row.subject[0] if row.subject else ""
        if row.recalled is not None:
            asked, reply = row.messages[-2][1].strip(), row.messages[-1][1]
            if row.is_aside and name.casefold() not in asked.casefold():
                asked = reply
            else:
                # The reply restates the question, so it is not searched.
                text = text[: self.encoder.unshield(text).rfind(reply)]
        prompt = example.ids[: example.targets.index(True)]
        return subject_tokens(self.encoder, prompt, text, asked, name or asked)


def subject_tokens(encoder: Encoder, prompt: Ids, text: str, asked: str, name: str) -> range:
    """The tokens of a name in what is `asked`, which stands in the `text` that a prompt begins.

    A text's first token is left out: models treat it unlike any other, with huge activations.
    """
    first = max(encoder.unshield(text).rfind(asked), 0)
    # A sentence may give a name a capital, and a name may be part of a word before it.
    found = re.search(rf"(?<!\w){re.escape(name)}(?!\w)", asked, re.IGNORECASE)
    found = found or re.search(re.escape(name), asked)
    low, high = found.span() if found else (0, len(asked))
    before, through = encoder.encode([text[: first + low].rstrip(" "), text[: first + high]])
    start = max(1, min(common_length(before, prompt), len(prompt) - 1))
    return range(start, min(len(through), len(prompt)))
