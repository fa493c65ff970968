"""The state that a run resumes from: trainable weights and the optimiser's state, in one file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from finetune.models.devices import Processes
from finetune.parallel import shaped_like, whole
from kg.common import files
from kg.common.errors import InputError, first_line

_MOMENTS = ("exp_avg", "exp_avg_sq")


def _buffers(model: Any) -> list[tuple[str, torch.Tensor]]:
    """What training changes without gradients, as running means. A language model has none."""
    return [] if hasattr(model, "config") else list(model.named_buffers())


def save(
    path: Path,
    step: int,
    model: Any,
    optimizer: torch.optim.Optimizer | None,
    processes: Processes,
    more: Mapping[str, torch.Tensor] | None = None,
) -> None:
    """The file is replaced only once the new one is whole, and any process count can read it."""
    tensors, states = dict(more or {}), optimizer.state if optimizer else {}
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            for kind, value in {"weight": parameter, **states.get(parameter, {})}.items():
                value = whole(value.detach())
                if processes.is_main:
                    tensors[f"{kind}:{name}"] = value.cpu().contiguous()
    if processes.is_main:
        tensors |= {f"buffer:{name}": value.cpu().clone() for name, value in _buffers(model)}

    def write() -> None:
        with files.staged_file(path) as stage:
            save_file(tensors, stage, {"version": str(files.FORMAT), "step": str(step)})

    processes.on_main(write)


@torch.no_grad()
def restore(
    path: Path,
    model: Any,
    optimizer: torch.optim.Optimizer | None,
    more: dict[str, torch.Tensor] | None = None,
) -> int:
    """Load a checkpoint, if there is one, and return its step. `more` has its values replaced."""
    if not path.exists():
        return 0
    try:
        with safe_open(path, "pt") as file:
            files.check_format({"format": int(file.metadata()["version"])}, path)
            stored = set(file.keys())
            for name, parameter in model.named_parameters():
                if parameter.requires_grad:
                    parameter.copy_(shaped_like(file.get_tensor(f"weight:{name}"), parameter))
                if optimizer and f"step:{name}" in stored:
                    state = optimizer.state[parameter]
                    state["step"] = file.get_tensor(f"step:{name}").to(parameter.device, copy=True)
                    for kind in _MOMENTS:
                        state[kind] = shaped_like(file.get_tensor(f"{kind}:{name}"), parameter)
            for name, value in _buffers(model):
                if f"buffer:{name}" in stored:
                    value.copy_(file.get_tensor(f"buffer:{name}"))
            if more:
                more.update({name: file.get_tensor(name) for name in more})
            return int(file.metadata()["step"])
    except SafetensorError as error:
        raise InputError(
            f"{path}: damaged ({first_line(error)}); pass --force to start again"
        ) from None
