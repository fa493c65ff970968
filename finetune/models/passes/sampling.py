"""What a base model writes by itself: text for training to keep, and the end of a turn."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from finetune.models.passes.decoding import decode, end_tokens
from finetune.models.passes.runner import Runner, finite, max_positions
from finetune.models.passes.selfcheck import checked_runner
from phrasing.corpora import chat
from phrasing.tokens.encoder import Encoder, Ids
from phrasing.tokens.statements import NAME_TOKENS

_NAME_TEMPERATURE = 0.8
"""The model knows more about the likelier names."""


def draw_tokens(probabilities: torch.Tensor, points: torch.Tensor | np.ndarray) -> torch.Tensor:
    """The tokens [K, N] at `points` [K, N] from 0 to 1. It overwrites `probabilities` [K, V]."""
    below = probabilities.cumsum_(dim=1)
    return torch.searchsorted(below, torch.as_tensor(points).to(below) * finite(below[:, -1:]))


class Sampler:
    def __init__(self, model: Any, encoder: Encoder, precision: str = "fp32") -> None:
        self._model, self._encoder, self._precision = model, encoder, precision
        self.ends = end_tokens(model, encoder)

    def truncated(self, prompts: Sequence[Ids], length: int) -> list[Ids]:
        """The prompts, cut at the front where `length` more tokens would not fit the model."""
        most = max(max_positions(self._model.config) - length, 2)
        return [prompt[-most:] for prompt in prompts]

    def runner(self, prompts: Sequence[Ids], length: int) -> Runner:
        longest = max(map(len, prompts), default=1) + length - 1
        layout: Any = "cached-trie" if length > 1 else "trie"
        return checked_runner(self._model, layout, longest, self._precision)

    def names(self, seed: int, lists: Sequence[Ids]) -> list[str]:
        """The line with which the model goes on with each list of names."""
        prompts, text = self.truncated(lists, NAME_TOKENS), self._encoder.tokenizer.decode
        points = np.random.default_rng([seed, 3]).random((len(prompts), NAME_TOKENS))

        def choose(log_probs: torch.Tensor, numbers: list[int], count: int) -> list[int]:
            probabilities = (log_probs / _NAME_TEMPERATURE).softmax(dim=1)
            return draw_tokens(probabilities, points[numbers, count, None])[:, 0].tolist()

        def is_done(_: int, ids: Ids) -> bool:
            return ids[-1] in self.ends or "\n" in text(ids[-1:])

        written = decode(self.runner(prompts, NAME_TOKENS), prompts, NAME_TOKENS, is_done, choose)
        return [text(ids, skip_special_tokens=True) for ids in written]


_TURNS = (("user", "What is two plus two?"), ("assistant", "Two plus two is four."))
_BELOW_CHANCE = 30
"""A token that was never trained is at least this many times less likely than one drawn by lot."""


@torch.no_grad()
def can_end_a_turn(model: Any, encoder: Encoder) -> bool:
    """Teaching leaves the embeddings alone, so it cannot make a model write an untrained token."""
    tokenizer = encoder.tokenizer
    closing = tokenizer(chat.end_of_turn(tokenizer), add_special_tokens=False)["input_ids"]
    if not closing:
        return True
    text, ((_, end),) = chat.conversation(tokenizer, _TURNS)
    ids = torch.tensor(encoder.encode([text[:end]]))
    log_probs = model(input_ids=ids, use_cache=False).logits[0, -1].log_softmax(dim=0)
    return float(log_probs[closing[0]]) > -math.log(_BELOW_CHANCE * len(log_probs))
