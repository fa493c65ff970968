"""Log-probabilities of a few tokens, without holding the logits of the whole vocabulary.

On a CPU, writing those logits out and reading them back costs as much as computing them. A slice
of the vocabulary at a time stays in the processor's cache.
"""

from typing import Any

import numpy as np
import torch

_CELLS = 2**18
_LEAST_VOCABULARY = 8192


def can_slice(head: Any) -> bool:
    if type(head) is not torch.nn.Linear or head.weight.dtype != torch.float32:
        return False
    return head.weight.device.type == "cpu" and head.out_features >= _LEAST_VOCABULARY


def sliced_log_probs(
    head: torch.nn.Linear, states: torch.Tensor, where: np.ndarray, which: np.ndarray
) -> torch.Tensor:
    """For each `n`, the log-probability of the token `which[n]` after `states[where[n]]`."""
    size = max(_CELLS // len(states), 16)
    order = np.argsort(which, kind="stable")
    starts = range(0, head.out_features, size)
    bounds = np.searchsorted(which[order], [*starts, head.out_features])
    picked = np.empty(len(which))
    peaks, sums = torch.empty((2, len(starts), len(states)))
    for at, start in enumerate(starts):
        bias = None if head.bias is None else head.bias[start : start + size]
        logits = torch.nn.functional.linear(states, head.weight[start : start + size], bias)
        mine = order[bounds[at] : bounds[at + 1]]
        picked[mine] = logits.numpy()[where[mine], which[mine] - start]
        torch.amax(logits, dim=1, out=peaks[at])
        # Far below the peak a token adds nothing, and its tiny share is slow to compute.
        shares = logits.sub_(peaks[at, :, None]).clamp_(min=-60).exp_()
        torch.sum(shares, dim=1, out=sums[at])
    totals = (peaks.double() + sums.double().log()).logsumexp(dim=0)
    return (torch.from_numpy(picked) - totals[where]).clamp_(max=0)
