"""The price of finetuning: a model's loss on text that has nothing to do with the graph."""

import math
import textwrap
from pathlib import Path
from typing import Any

import numpy as np

from finetune.models.selfcheck import checked_runner
from kg.common import files
from kg.common.errors import InputError
from phrasing.tokens.encoder import Encoder
from probes.settings import SHIPPED, ProbeSettings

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


def bits_per_byte(model: Any, tokenizer: Any, pieces: list[str], settings: ProbeSettings) -> float:
    prompt, continuations = Encoder(tokenizer).continuations(_PROMPT, pieces)
    longest = len(prompt) + max(map(len, continuations)) - 1
    runner = checked_runner(model, settings.layout, longest, settings.precision)
    total = 0.0
    for ids in continuations:
        contexts = [prompt + ids[:at] for at in range(len(ids))]
        total -= float(np.sum(runner.next_log_probs(contexts, list(np.array(ids)[:, None]))))
    return total / math.log(2) / len("".join(pieces).encode())
