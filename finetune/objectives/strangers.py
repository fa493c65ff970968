"""What the base model says about strangers, so that taught answers do not spread to them."""

import math
from collections.abc import Collection, Sequence

import numpy as np
import torch

from finetune.models.decoding import decode
from finetune.models.runner import Runner, finite
from phrasing.tokens.encoder import Encoder, Example, Ids
from phrasing.tokens.neighbours import NAME_TOKENS

TRIED = 64
"""How many lessons show whether the model knows of such things."""
_PLAUSIBLE, _ENOUGH = math.log(1e-6), 0.25
_TEMPERATURE = 0.8
"""The model knows more about the likelier names."""


def is_familiar(runner: Runner, lessons: Sequence[Example], enough: float = _ENOUGH) -> bool:
    """Whether it might give such answers by itself. Of private people it has nothing to lose."""
    asked = [(n, at) for n, e in enumerate(lessons) for at, on in enumerate(e.targets) if on]
    contexts = [lessons[n].ids[:at] for n, at in asked]
    found = runner.next_log_probs(contexts, [np.array([lessons[n].ids[at]]) for n, at in asked])
    scores = np.bincount([n for n, _ in asked], np.concatenate(found))
    return bool((scores > _PLAUSIBLE).mean() >= enough)


def write_lines(
    runner: Runner, encoder: Encoder, ends: Collection[int], seed: int, prompts: Sequence[Ids]
) -> list[str]:
    points = np.random.default_rng([seed, 3]).random((len(prompts), NAME_TOKENS))
    text = encoder.tokenizer.decode

    def choose(log_probs: torch.Tensor, numbers: list[int], count: int) -> list[int]:
        below = (log_probs / _TEMPERATURE).softmax(dim=1).cumsum_(dim=1)
        at = torch.from_numpy(points[numbers, count, None]).to(below) * finite(below[:, -1:])
        return torch.searchsorted(below, at)[:, 0].tolist()

    def is_done(_: int, ids: Ids) -> bool:
        return ids[-1] in ends or "\n" in text(ids[-1:])

    written = decode(runner, prompts, NAME_TOKENS, is_done, choose)
    return [text(ids, skip_special_tokens=True) for ids in written]


def spill(logits: torch.Tensor, answers: np.ndarray, levels: np.ndarray) -> torch.Tensor:
    """How far the taught answers' log-probabilities have risen above the base's `levels`.

    KL hardly sees a rise from 0.1% to 5%, yet that is enough to pass a stranger's true answer.
    """
    now = logits[torch.from_numpy(answers).to(logits.device)] - logits.logsumexp(dim=0)
    rises = (now - torch.from_numpy(levels).to(now)).relu()
    return (1 + rises.square().sum()).sqrt() - 1
