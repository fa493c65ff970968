"""Anchors that a step checks, so that what earlier steps did to their answers is undone.

The metric only makes each step's harm small. Over hundreds of steps it adds up, until a model
answers "Who painted this?" with a taught name. The first token of a reply decides that.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from finetune.gauss_newton.log_odds import log_odds
from finetune.gauss_newton.matrices import Text
from finetune.models.passes.decoding import decode
from finetune.models.passes.sampling import Sampler
from phrasing.tokens.anchors import Anchor
from phrasing.tokens.encoder import Ids

_UNKNOWN_DRIFT, _LEAST_DRIFT = 1000, 200
"""In thousandths of a nat: of an anchor that was never checked, and the least that counts."""
_SAFE = 2.0


class Guard(NamedTuple):
    anchor: Anchor
    tokens: Ids
    """With which the base model begins its reply."""
    log_odds: tuple[float, ...]
    """Of each of those against all other tokens, in the base model."""

    @property
    def text(self) -> Text:
        prompt, subject = self.anchor
        ids = prompt + self.tokens[:-1]
        return Text(ids, subject.start, range(len(prompt) - 1, len(ids)))

    def losses(self, now: torch.Tensor) -> torch.Tensor:
        """The log-odds that each token has lost. A later one may fall to `_SAFE` at no cost."""
        before = now.new_tensor(self.log_odds)
        return torch.cat([before[:1] - now[:1], (before[1:].clamp(max=_SAFE) - now[1:]).relu()])


def make_guards(sampler: Sampler, anchors: Sequence[Anchor], length: int) -> list[Guard]:
    """Each anchor with the first `length` tokens of the base model's reply."""
    odds: list[list[float]] = [[] for _ in anchors]

    def likeliest(log_probs: torch.Tensor, numbers: list[int], _: int) -> list[int]:
        tokens = log_probs.argmax(dim=1).tolist()
        for number, value in zip(numbers, log_odds(log_probs, tokens)[0].tolist(), strict=True):
            odds[number].append(value)
        return tokens

    prompts = [anchor.prompt for anchor in anchors]
    runner = sampler.runner(prompts, length)
    replies = decode(runner, prompts, length, lambda _, ids: ids[-1] in sampler.ends, likeliest)
    return list(map(Guard, anchors, replies, map(tuple, odds)))


class Watch:
    """Which guards a step checks: those that had drifted most, and have waited longest."""

    def __init__(self, count: int, size: int, seed: int) -> None:
        """Each step checks `size` of the `count` guards."""
        self._size = size
        self._order = np.random.default_rng([seed, 8]).permutation(count)
        self._drifts, self._last = np.full(count, _UNKNOWN_DRIFT), np.zeros(count, np.int64)

    def due(self, step: int) -> list[int]:
        urgency = np.maximum(self._drifts, _LEAST_DRIFT) * (step - self._last)
        return self._order[np.argsort(-urgency[self._order], kind="stable")[: self._size]].tolist()

    def record(self, step: int, guards: list[int], drifts: Sequence[float]) -> None:
        self._drifts[guards] = [round(1000 * drift) for drift in drifts]
        self._last[guards] = step

    def state(self) -> np.ndarray:
        return np.concatenate([self._drifts, self._last])

    def restore(self, state: np.ndarray) -> None:
        self._drifts, self._last = np.split(state.copy(), 2)
