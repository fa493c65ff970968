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
from finetune.models.runner import Runner
from phrasing.tokens.anchors import Anchor
from phrasing.tokens.encoder import Ids

PAIRS_A_GUARD = 6
"""A step checks one anchor for each so many of its pairs."""
_UNKNOWN_DRIFT, _LEAST_DRIFT = 1000, 200
"""In thousandths of a nat: of an anchor that was never checked, and the least that counts."""
_SAFE = 2.0


class Guard(NamedTuple):
    text: Text
    tokens: Ids
    """With which the base model begins its reply."""
    log_odds: tuple[float, ...]
    """Of each of those against all other tokens, in the base model."""

    def loss(self, now: torch.Tensor) -> torch.Tensor:
        """The log-odds that are lost. A later token may fall as far as `_SAFE` at no cost."""
        lost = now.new_tensor(self.log_odds[1:]).clamp(max=_SAFE) - now[1:]
        return self.log_odds[0] - now[0] + lost.relu().sum()


def make_guards(runner: Runner, anchors: Sequence[Anchor]) -> list[Guard]:
    def likeliest(log_probs: torch.Tensor, _: object) -> list[tuple[int, float]]:
        tokens = log_probs.argmax(dim=1).tolist()
        return list(zip(tokens, log_odds(log_probs, tokens)[0].tolist(), strict=True))

    texts = list(map(text_of_anchor, anchors))
    found = iter(
        runner.after([text.ids[: at + 1] for text in texts for at in text.asked], likeliest)
    )
    return [Guard(text, *zip(*(next(found) for _ in text.asked), strict=True)) for text in texts]


def text_of_anchor(anchor: Anchor) -> Text:
    ids = anchor.prompt + anchor.reply
    return Text(ids, anchor.subject.start, range(len(anchor.prompt) - 1, len(ids)))


class Watch:
    """Which guards a step checks: those that had drifted most, and have waited longest."""

    def __init__(self, count: int, batch_size: int, seed: int) -> None:
        self._size = -(-batch_size // PAIRS_A_GUARD)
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
