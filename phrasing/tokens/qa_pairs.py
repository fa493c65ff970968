"""A corpus's rows, grouped by what they teach: each question-answer pair has many wordings."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from phrasing.corpora.corpus import Corpus, Row
from phrasing.tokens.encoder import Encoder, Example, Ids
from phrasing.tokens.examples import rendered
from phrasing.tokens.packing import common_length


class Paraphrase(NamedTuple):
    """One row of a pair, as tokens."""

    example: Example
    subject: range
    """Its subject's tokens. Those before them say nothing about the fact."""
    also_true: tuple[Ids, ...]
    """For each target, the tokens by which the question's other true answers would go on."""
    opening: int = 0
    """How many of the first targets only restate the question."""


class TokenizedPairs:
    """Rows with the same `path` are one pair. A row without one is a pair of its own."""

    def __init__(self, corpus: Corpus, examples: Sequence[Example], encoder: Encoder) -> None:
        self.corpus, self._examples, self.encoder = corpus, examples, encoder
        self._texts = [text for text, _ in rendered(corpus, encoder)]
        by_path: dict[object, list[int]] = defaultdict(list)
        self._answers: dict[object, set[Ids]] = defaultdict(set)
        for number, (row, example) in enumerate(zip(corpus.rows, examples, strict=True)):
            by_path[row.path or (row.drill and row.drill.pair) or number].append(number)
            self._answers[_question(row)].add(example.answer)
        self.rows = list(by_path.values())
        """The numbers of each pair's rows. The first is the one that a probe asks in."""
        self.drills = [corpus.rows[numbers[0]].drill for numbers in self.rows]
        self.longest = max(len(example.ids) for example in examples)

    def __len__(self) -> int:
        return len(self.rows)

    def wording(self, number: int) -> Paraphrase:
        row, example = self.corpus.rows[number], self._examples[number]
        answer, answers = example.answer, self._answers[_question(row)]
        also_true = []
        for at, token in enumerate(answer):
            rivals = {each[at] for each in answers if each[:at] == answer[:at] and each[at:]}
            also_true.append(tuple(sorted(rivals - {token})))
        return Paraphrase(example, self._subject(number), tuple(also_true), self._opening(number))

    def _opening(self, number: int) -> int:
        row, text, example = self.corpus.rows[number], self._texts[number], self._examples[number]
        if not row.drill or not row.drill.recalled:
            return 0
        (before,) = self.encoder.encode(
            [text[: self.encoder.unshield(text).rfind(row.drill.recalled)].rstrip(" ")]
        )
        return max(0, common_length(before, example.ids) - example.targets.index(True))

    def _subject(self, number: int) -> range:
        """Where a row names no subject, all that it asks stands for one."""
        row, text, example = self.corpus.rows[number], self._texts[number], self._examples[number]
        asked = row.messages[0][1].strip() if row.messages else row.text
        if row.drill:
            # The reply restates the question, so it is not searched.
            asked = row.messages[-2][1].strip()
            text = text[: self.encoder.unshield(text).rfind(row.messages[-1][1])]
        name = (row.subject and row.subject[0]) or asked
        prompt = example.ids[: example.targets.index(True)]
        return subject_tokens(self.encoder, prompt, text, asked, name)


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


def _question(row: Row) -> object:
    """What a row asks, whatever its wording. A list's path stops at its relation."""
    if not row.path:
        return row.line
    return row.path[0], row.path[1::2], len(row.path) % 2
