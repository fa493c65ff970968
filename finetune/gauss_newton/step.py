"""The step: the change of weights that meets every target and disturbs the model least.

Target i's gradient for a matrix is G_i, the sum of g x' over its tokens, and its direction is
S^-1 G_i A^-1. The kernel K says how a move in one target's direction changes another's loss. The
step is the mix of directions that, by K, gives every loss its decrease at once. No G_i is formed.

Shapes: N targets, T tokens, I a matrix's inputs, O its outputs.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch.nn.functional import linear

from finetune.gauss_newton.matrices import Activations
from finetune.models.passes.precision import fp64_device
from finetune.models.passes.products import rough_products

_BLOCK = 256


class Metric(NamedTuple):
    """The inverses of a matrix's two Kronecker factors, in the precision of training."""

    inputs: torch.Tensor
    """[I, I]: A^-1"""
    outputs: torch.Tensor
    """[O, O]: S^-1"""


@torch.no_grad()
def take_step(
    weights: Sequence[torch.Tensor],
    metrics: Sequence[Metric],
    activations: Sequence[Activations],
    owners: torch.Tensor,
    decreases: torch.Tensor,
    ridge: float,
    own_weight: float,
) -> None:
    """Change `weights` [O, I] so that each target's loss falls by about its `decreases` [N].

    The `ridge` is the share of a target's own entry of K, and of a typical entry, that is added to
    K's diagonal. The first tempers targets that pull against each other, and the second one with a
    faint gradient.

    The step's own inputs join A with `own_weight`. Training gives all its sentences features that
    the base model never had, so a change along those would look free, and would move every answer.
    """
    dtype, identity = metrics[0].inputs.dtype, torch.eye(len(owners), device=owners.device)
    between_tokens, directions = torch.zeros_like(identity), []
    for own, metric in zip(activations, metrics, strict=True):
        inputs, gradients = own.inputs.to(dtype), own.gradients.to(dtype)
        direction = Activations(inputs @ metric.inputs, gradients @ metric.outputs)
        of_inputs = _symmetric_product(direction.inputs, inputs)
        # By Woodbury's identity, adding the inputs to A only mixes the tokens' directions.
        mixing = torch.linalg.inv_ex(identity + own_weight / len(owners) * of_inputs).inverse
        of_outputs = _symmetric_product(direction.gradients, gradients)
        between_tokens.addcmul_(mixing @ of_inputs, of_outputs)
        directions.append((direction, mixing))
    membership = torch.nn.functional.one_hot(owners, len(decreases)).float().T
    with rough_products(owners.device):
        kernel = linear(linear(membership, between_tokens), membership)
    kernel = kernel.to(fp64_device(kernel.device)).double()
    diagonal, decreases = kernel.diagonal().clone(), decreases.to(kernel)
    # Most targets are met already and have next to no gradient, so they do not count as typical.
    typical = (diagonal * decreases).sum() / decreases.sum().clamp(min=1e-12)
    kernel.diagonal().add_(ridge * (diagonal + typical) + 1e-12)
    amounts = torch.linalg.solve_ex(kernel, decreases).result.float().to(owners.device)
    for weight, (direction, mixing) in zip(weights, directions, strict=True):
        outputs = mixing.T @ (direction.gradients * amounts[owners, None])
        weight.sub_(outputs.to(dtype).T @ direction.inputs)


def _symmetric_product(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    """[T, T]: left right', in fp32. Only the blocks on and below the diagonal are computed."""
    block = _BLOCK if left.is_cpu else len(left)
    lower = torch.zeros(len(left), len(left), device=left.device)
    for start in range(0, len(left), block):
        rows, before = slice(start, start + block), slice(start + block)
        lower[rows, before] = left[rows] @ right[before].T
    return lower.tril() + lower.tril(-1).T
