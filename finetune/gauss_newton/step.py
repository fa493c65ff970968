"""The step: the change of weights that meets every goal and disturbs the model least.

Goal i's gradient for a matrix is G_i, the sum of g x' over its tokens, and its direction is
S^-1 G_i A^-1. The kernel K says how a move in one goal's direction changes another's loss. The step
is the mix of directions that, by K, gives every loss its fall at once. No G_i is ever formed.

Shapes: N goals, T tokens, I a matrix's inputs, O its outputs.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from finetune.gauss_newton.matrices import Flow

RIDGE = 0.15
"""The share of a goal's own entry of K, and of a typical entry, that is added to K's diagonal.
The first tempers goals that pull against each other, and the second one with a faint gradient.
"""


class Metric(NamedTuple):
    """The inverses of a matrix's two Kronecker factors."""

    inputs: torch.Tensor
    """[I, I]: A^-1"""
    outputs: torch.Tensor
    """[O, O]: S^-1"""


def inverse(moment: torch.Tensor, damping: torch.Tensor) -> torch.Tensor:
    """After adding `damping` to the diagonal. It is done on the CPU, where fp64 always works."""
    damped = moment.to("cpu", torch.float64, copy=True)
    damped.diagonal().add_(damping + 1e-30)
    return torch.cholesky_inverse(torch.linalg.cholesky(damped)).float()


@torch.no_grad()
def take_step(
    weights: Sequence[torch.Tensor],
    metrics: Sequence[Metric],
    flows: Sequence[Flow],
    owners: torch.Tensor,
    falls: torch.Tensor,
) -> None:
    """Change `weights` [O, I] so that each goal's loss falls by about its entry of `falls` [N]."""
    directions = [
        Flow(flow.inputs @ metric.inputs, flow.gradients @ metric.outputs)
        for flow, metric in zip(flows, metrics, strict=True)
    ]
    between_tokens = flows[0].inputs.new_zeros(len(owners), len(owners))
    for flow, direction in zip(flows, directions, strict=True):
        between_tokens.addcmul_(
            direction.inputs @ flow.inputs.T, direction.gradients @ flow.gradients.T
        )
    membership = torch.nn.functional.one_hot(owners, len(falls)).to(between_tokens)
    kernel = (membership.T @ between_tokens @ membership).cpu().double()
    own, falls = kernel.diagonal().clone(), falls.double()
    # Most goals are met already and have next to no gradient, so they do not count as typical.
    typical = (own * falls).sum() / falls.sum().clamp(min=1e-12)
    kernel.diagonal().add_(RIDGE * (own + typical) + 1e-12)
    amounts = torch.linalg.solve(kernel, falls).float().to(owners.device)
    for weight, direction in zip(weights, directions, strict=True):
        weight.sub_((direction.gradients * amounts[owners, None]).T @ direction.inputs)
