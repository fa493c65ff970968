"""A corpus as token ids, with the tokens that the loss covers."""

import sys
from bisect import bisect_left
from collections.abc import Sequence

from kg.common.errors import InputError
from phrasing.corpora.chat import conversation
from phrasing.corpora.corpus import Corpus, Row
from phrasing.corpora.styles import BUILT_IN_STYLES
from phrasing.tokens.encoder import Encoder, Example, UnknownWord

_CHUNK = 4096
Spans = Sequence[Sequence[int]]


def rendered(corpus: Corpus, encoder: Encoder) -> list[tuple[str, Spans]]:
    """Each row as the text that is tokenized, and the spans of its answers."""
    wordings = corpus.wordings_text

    def render(row: Row) -> tuple[str, Spans]:
        if row.messages:
            shielded = tuple((role, encoder.shield(content)) for role, content in row.messages)
            try:
                text, spans = conversation(encoder.tokenizer, shielded, row.recalled is not None)
            except InputError as error:
                raise InputError(
                    f"{corpus.label}:{row.line}: has `messages`, but {error}"
                ) from None
            if not row.is_aside:
                return text, spans
            # Its turn is left open.
            start = text.rindex(shielded[-1][1])
            end = start + len(shielded[-1][1])
            return text[:end], [(start + len(row.topic), end)]
        if row.style in BUILT_IN_STYLES:
            return encoder.shield(row.text, wordings), row.answers
        # A phrasing function, like anyone else, may mean the special tokens that it writes.
        text = row.text
        for start, end in row.answers if row.style else ():
            text = text[:start] + encoder.shield(text[start:end]) + text[end:]
        return text, row.answers

    return list(map(render, corpus.rows))


def encode(
    corpus: Corpus, encoder: Encoder, loss: str, positions: int = sys.maxsize
) -> list[Example]:
    """A conversation's loss is on the assistant's turns, whatever `loss` says."""
    return encode_rendered(corpus, rendered(corpus, encoder), encoder, loss, positions)


def encode_rendered(
    corpus: Corpus, texts: Sequence[tuple[str, Spans]], encoder: Encoder, loss: str, positions: int
) -> list[Example]:
    rows = corpus.rows
    examples: list[Example] = []
    names = sorted({row.text[start:end] for row in rows for start, end in row.answers})
    for start in range(0, len(rows), _CHUNK):
        chunk = slice(start, start + _CHUNK)
        spans = [
            answers if loss == "answers" or row.messages else None
            for row, (_, answers) in zip(rows[chunk], texts[chunk], strict=True)
        ]
        try:
            found = encoder.examples([text for text, _ in texts[chunk]], spans)
        except UnknownWord as error:
            raise InputError(f"{corpus.label}:{rows[start + error.row].line}: {error}") from None
        for row, example in zip(rows[chunk], found, strict=True):
            if not any(example.targets):
                need = "`answers` spans" if loss == "answers" else "a text of two tokens or more"
                raise InputError(
                    f"{corpus.label}:{row.line}: nothing to predict; loss={loss} needs {need}"
                )
            if len(example.ids) - 1 > positions:
                raise InputError(
                    f"{corpus.label}:{row.line}: a sentence has {len(example.ids):,} tokens, but "
                    f"the model takes at most {positions:,}"
                )
            ends = row.end or _could_go_on(row, names) or _has_open_turn(row, *texts[len(examples)])
            examples.append(encoder.ended(example) if ends else example)
    return examples


def _has_open_turn(row: Row, text: str, answers: Spans) -> bool:
    """Whether the chat template prints nothing after the last answer, as GLM's do."""
    return (
        bool(row.messages and answers and not row.is_aside) and not text[answers[-1][1] :].strip()
    )


def _could_go_on(row: Row, names: Sequence[str]) -> bool:
    """Whether a longer name begins with the last answer and its closing mark.

    After "John Jr." a model would otherwise only ever meet the " II" of "John Jr. II".
    """
    if not row.answers or row.answers[-1][1] == len(row.text):
        return False
    tail = row.text[row.answers[-1][0] :]
    at = bisect_left(names, tail)
    return at < len(names) and names[at].startswith(tail)
