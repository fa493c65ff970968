"""Shorter steps along the directions that all of a layer's inputs share.

A few directions carry most of every token's input to a matrix. A change along them moves the
model's output on any text, and does little to tell one fact from another. So the gradient is
scaled down along them before Adam sees it, and Adam's step again afterwards, each time by the root
of the direction's variance against that of the first direction left alone.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.distributed.tensor import DTensor, Replicate, distribute_tensor
from transformers.pytorch_utils import Conv1D

Directions = dict[str, tuple[torch.Tensor, torch.Tensor]]
"""By layer: orthonormal columns [inputs, K], and by how much less than 1 each is scaled [K]."""


def _trained_layers(model: Any) -> dict[str, Any]:
    return {
        name: layer
        for name, layer in model.named_modules()
        if isinstance(layer, torch.nn.Linear | Conv1D)
        and layer.weight.requires_grad
        and layer is not model.get_output_embeddings()
    }


def _oriented(layer: Any, matrix: torch.Tensor) -> torch.Tensor:
    """[outputs, inputs]"""
    return matrix.T if isinstance(layer, Conv1D) else matrix


@torch.no_grad()
def common_directions(model: Any, run: Callable[[], object], count: int) -> Directions:
    """The main directions of each trained matrix's inputs while `run` uses the model.

    They come from two rounds of subspace iteration, so no matrix of covariances is ever held.
    """
    layers, generator = _trained_layers(model), torch.Generator().manual_seed(0)
    bases = {}
    for name, layer in layers.items():
        if (size := _oriented(layer, layer.weight).shape[1]) >= 32:
            shape = size, 4 * min(count, size // 8)
            bases[name] = torch.randn(shape, generator=generator).to(layer.weight.device)

    def times_covariance() -> dict[str, torch.Tensor]:
        products: dict[str, torch.Tensor] = {}

        def add(name: str, inputs: torch.Tensor) -> None:
            rows = inputs.flatten(0, -2).float()
            # A text's first token can be hundreds of times as large as the others.
            lengths = rows.norm(dim=1, keepdim=True).clamp(min=1e-12)
            rows = rows * (2 * lengths.median() / lengths).clamp(max=1)
            with torch.autocast(rows.device.type, enabled=False):
                products[name] = products.get(name, 0) + rows.T @ (rows @ bases[name])

        with ExitStack() as hooks:
            for name in bases:
                hook = layers[name].register_forward_pre_hook(lambda _, x, n=name: add(n, x[0]))
                hooks.enter_context(hook)
            run()
        return products

    # The factorisations are small, and are done on the CPU because Apple's GPUs lack them.
    bases = {
        name: torch.linalg.qr(found.cpu()).Q.to(found.device)
        for name, found in times_covariance().items()
    }
    directions = {}
    for name, product in times_covariance().items():
        variances, turns = torch.linalg.eigh((bases[name].T @ product).cpu())
        kept = len(variances) // 4
        scales = (variances[-kept - 1].clamp(min=0) / variances[-kept:].clamp(min=1e-30)).sqrt()
        directions[name] = bases[name].cpu() @ turns[:, -kept:], 1 - scales.clamp(0.01, 1)
    return directions


class Preconditioner:
    def __init__(self, model: Any, directions: Directions) -> None:
        layers = _trained_layers(model)
        self._parts: list[Any] = [
            (layers[name], *(_beside(each, layers[name].weight) for each in (v, (v * cuts).T)))
            for name, (v, cuts) in directions.items()
        ]

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Around the optimiser's step."""
        with torch.no_grad():
            parts = [part for part in self._parts if part[0].weight.grad is not None]
            before = [_oriented(layer, layer.weight) @ along for layer, along, _ in parts]
            for layer, along, cut in parts:
                gradient = _oriented(layer, layer.weight.grad)
                _subtract(gradient, gradient @ along, cut)
            yield
            for (layer, along, cut), old in zip(parts, before, strict=True):
                weight = _oriented(layer, layer.weight)
                _subtract(weight, weight @ along - old, cut)


def _subtract(matrix: torch.Tensor, left: torch.Tensor, right: torch.Tensor) -> None:
    if isinstance(matrix, DTensor):
        matrix.sub_(left @ right)
    else:
        matrix.addmm_(left, right, alpha=-1)


def _beside(tensor: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    tensor = tensor.contiguous().to(weight.device)
    if isinstance(weight, DTensor):
        return distribute_tensor(tensor, weight.device_mesh, [Replicate()], src_data_rank=None)
    return tensor
