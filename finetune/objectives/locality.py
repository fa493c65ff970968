"""Locality: keeping taught answers from spreading to subjects that the graph does not name."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from finetune.models.runner import Runner
from phrasing.tokens.encoder import Example

TRIED = 64
"""How many pairs show whether the model knows of such things."""
_PLAUSIBLE, _ENOUGH = math.log(1e-6), 0.25


def is_familiar(runner: Runner, pairs: Sequence[Example], enough: float = _ENOUGH) -> bool:
    """Whether it might give such answers by itself. Of private people it has nothing to lose."""
    asked = [(n, at) for n, e in enumerate(pairs) for at, on in enumerate(e.targets) if on]
    contexts = [pairs[n].ids[:at] for n, at in asked]
    found = runner.next_log_probs(contexts, [np.array([pairs[n].ids[at]]) for n, at in asked])
    scores = np.bincount([n for n, _ in asked], np.concatenate(found))
    return bool((scores > _PLAUSIBLE).mean() >= enough)


def spill(logits: torch.Tensor, answers: np.ndarray, levels: np.ndarray) -> torch.Tensor:
    """How far the taught answers' log-probabilities have risen above the base's `levels`.

    KL hardly sees a rise from 0.1% to 5%, yet that is enough to pass another subject's true answer.
    """
    now = logits[torch.from_numpy(answers).to(logits.device)] - logits.logsumexp(dim=0)
    rises = (now - torch.from_numpy(levels).to(now)).relu()
    return (1 + rises.square().sum()).sqrt() - 1
