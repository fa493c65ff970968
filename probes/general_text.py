"""The price of finetuning: a model's loss on text that has nothing to do with the graph."""

import math
import textwrap
from collections.abc import Sequence
from pathlib import Path

from kg.common import files
from kg.common.errors import InputError
from phrasing.tokens.encoder import Encoder, Ids
from probes.query_sets import Query, QuerySet, Record
from probes.settings import SHIPPED

NAME = "general_text"
_PROMPT = "Text:"
_WIDTH = 200


def read_pieces(name: str, width: int = _WIDTH) -> list[str]:
    """Cut by characters and not by tokens, so that every tokenizer is given the same pieces."""
    shipped = name == SHIPPED and not Path(name).is_file()
    path = Path(__file__).with_name("general.txt") if shipped else Path(name)
    lines = (line for _, line in files.read_lines(path))
    if pieces := [" " + piece for line in lines for piece in textwrap.wrap(line.strip(), width)]:
        return pieces
    raise InputError(f"{path}: holds no text")


def pieces_that_fit(encoder: Encoder, positions: int) -> list[str]:
    """The shipped text, in shorter pieces only if a model's context is too short for the usual."""
    for width in (_WIDTH, _WIDTH // 2, _WIDTH // 4):
        pieces = read_pieces(SHIPPED, width)
        if max(map(len, encoder.encode([_PROMPT + piece for piece in pieces]))) <= positions + 1:
            break
    return pieces


def passages(pieces: Sequence[str]) -> QuerySet:
    return QuerySet(NAME, [Query(text=piece) for piece in pieces])


def encode_passage(encoder: Encoder, text: str) -> tuple[Ids, Ids]:
    """The prompt that lets a text's first word be scored, and the text's own ids."""
    prompt, (ids,) = encoder.continuations(_PROMPT, [text])
    return prompt, ids


def bits_per_byte(records: Sequence[Record]) -> float:
    nats = -sum(record["log_prob"] for record in records)
    return nats / math.log(2) / sum(record["bytes"] for record in records)
