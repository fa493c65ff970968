"""The log-odds of a token against its rivals, from which every loss of a step is made.

Shapes: K places, V vocabulary.
"""

from collections.abc import Sequence
from typing import Any

import torch

from phrasing.tokens.encoder import Ids


def log_odds(
    logits: torch.Tensor, tokens: Sequence[int], also_true: Sequence[Ids] = ()
) -> tuple[torch.Tensor, torch.Tensor]:
    """For each place, its token against all rivals together, and against the best one.

    As in a filtered rank, a token that is `also_true` is no rival. It overwrites `logits` [K, V].
    """
    spared = [*enumerate(tokens), *((at, t) for at, own in enumerate(also_true) for t in own)]
    return _LogOdds.apply(logits, torch.tensor(spared, device=logits.device))


class _LogOdds(torch.autograd.Function):
    """Works in place, since autograd's copies of the logits took a fifth of a step."""

    @staticmethod
    def forward(context: Any, logits: torch.Tensor, spared: torch.Tensor) -> Any:
        logits, places = logits.detach(), spared[: len(logits)].unbind(1)
        own = logits[places]
        best = logits.index_put_(spared.unbind(1), logits.new_tensor(-torch.inf)).amax(dim=1)
        # Far below the best a rival adds nothing, and its tiny share is slow to compute.
        shares = logits.sub_(best[:, None]).clamp_(min=-60).exp_()
        total = shares.sum(dim=1)
        context.kept = shares, total, places
        lead = own - best
        context.mark_non_differentiable(lead)
        return lead - total.log(), lead

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor, _: torch.Tensor) -> Any:
        shares, total, places = context.kept
        return shares.mul_((-gradient / total)[:, None]).index_put_(places, gradient), None
