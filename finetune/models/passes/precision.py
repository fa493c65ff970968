"""Which precision a model computes in, and frozen weights that are held in it."""

from typing import Any

import torch

_READ_DIRECTLY = frozenset({"mixer", "mamba", "linear_attn", "router", "gate"})
"""Modules with these names may use a layer's weight without calling the layer."""


def chosen(asked: str, device: torch.device) -> str:
    """Either fp32 or bf16. Only `fastest` takes bf16 on a CPU that has instructions for it."""
    if asked not in ("auto", "fastest"):
        return asked
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(False) else "fp32"
    # Every CPU with AMX has these too.
    is_fast = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return "bf16" if is_fast and asked == "fastest" else "fp32"


def fp64_device(device: torch.device) -> torch.device:
    """Apple's GPUs have no fp64, and lack some factorisations, so their share goes to the CPU."""
    return device if device.type == "cuda" else torch.device("cpu")


class _Narrow(torch.nn.Linear):
    """Stored in bf16. Outside autocast it computes in its input's type, as it did before."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        mixed = torch.is_autocast_enabled(input.device.type)
        weight = self.weight if mixed else self.weight.to(input.dtype)
        return torch.nn.functional.linear(input, weight, self.bias)


def is_narrow(layer: Any) -> bool:
    return type(layer) is _Narrow


def frozen_layers(model: Any) -> list[Any]:
    layers = (
        layer
        for name, layer in model.named_modules()
        if type(layer) is torch.nn.Linear and _READ_DIRECTLY.isdisjoint(name.split("."))
    )
    head = model.get_output_embeddings()
    return [layer for layer in layers if layer is not head and not layer.weight.requires_grad]


def _fits_bf16(weight: torch.Tensor) -> bool:
    return weight.dtype == torch.bfloat16 or weight.bfloat16().float().equal(weight)


def narrow(model: Any) -> None:
    """Hold in bf16 each frozen matrix that loses nothing by it: those published in bf16.

    Autocast would make the same copy in every pass, and keep it for the backward pass.
    """
    exact = [each for each in frozen_layers(model) if _fits_bf16(each.weight)]
    _replace(model, exact, _Narrow, torch.bfloat16)


def freeze(model: Any, kind: str) -> Any:
    """Make a model ready for passes in this precision that form no weight's gradient."""
    model.eval().requires_grad_(False)
    if kind == "bf16":
        narrow(model)
        # A CPU's fused attention is several times slower than plain products in bf16.
        if model.device.type == "cpu" and model.config._attn_implementation == "sdpa":
            model.set_attn_implementation("eager")
    return model


def widen(model: Any) -> None:
    """Undo `narrow`, on the CPU, where there is room."""
    layers = [layer for layer in model.modules() if is_narrow(layer)]
    if layers:
        model.cpu()
    _replace(model, layers, torch.nn.Linear, torch.float32)


def _replace(
    model: Any, layers: list[Any], kind: type[torch.nn.Linear], dtype: torch.dtype
) -> None:
    """Put a layer of this kind in the place of each, with the same parameters in this type."""
    made = {}
    for layer in layers:
        layer.weight.data = layer.weight.data.to(dtype)
        new = kind(layer.in_features, layer.out_features, device="meta")
        new.weight, new.bias = layer.weight, layer.bias
        made[layer] = new.train(layer.training)
    for name, layer in list(model.named_modules(remove_duplicate=False)):
        if layer in made:
            model.set_submodule(name, made[layer])
