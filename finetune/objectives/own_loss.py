"""The objective of a small model that computes its own loss from a batch of arrays."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from finetune.models.devices import is_out_of_memory
from kg.common.errors import InputError, first_line, log


class Arrays(NamedTuple):
    rows: Mapping[str, np.ndarray | torch.Tensor]
    """Each has a row per example, and the processes share the rows out."""
    size: int
    """What the loss, summed over all rows, is divided by."""
    common: Mapping[str, Any] = {}
    """Given whole to every process."""


class OwnLoss:
    """`module(**rows, **common)` gives sums over its rows: `loss`, and any other metrics to log."""

    shardable = False
    budget = 0

    def __init__(
        self, model: Any, module: torch.nn.Module, precision: str, compiled: bool = False
    ) -> None:
        self.model, self.forward = model, module
        self.layout = "rows"
        self.metrics: dict[str, torch.Tensor] = {}
        self._device = next(module.parameters()).device
        self._mixed = precision == "bf16"
        if compiled:
            _compile(module)

    @staticmethod
    def size(batch: Arrays) -> int:
        return batch.size

    @staticmethod
    def share(batch: Arrays, rank: int, count: int) -> Arrays:
        if count == 1:
            return batch
        total = len(next(iter(batch.rows.values())))
        if total < count:
            raise InputError(f"a batch of {total} cannot be shared by {count} processes")
        mine = slice(total * rank // count, total * (rank + 1) // count)
        return batch._replace(rows={name: rows[mine] for name, rows in batch.rows.items()})

    @staticmethod
    def plan(share: Arrays) -> list[Arrays]:
        return [share]

    def summed_loss(self, work: Arrays) -> torch.Tensor:
        rows = {name: torch.as_tensor(v, device=self._device) for name, v in work.rows.items()}
        with torch.autocast(self._device.type, torch.bfloat16, enabled=self._mixed):
            sums = dict(self.forward(**rows, **work.common))
        loss = sums.pop("loss")
        self.metrics = {name: value.detach() / work.size for name, value in sums.items()}
        return loss

    @staticmethod
    def shrink(error: Exception) -> None:
        if is_out_of_memory(error):
            raise InputError("out of memory; lower batch_size, or use more devices") from None
        raise error


def _compile(module: torch.nn.Module) -> None:
    try:
        torch.compile(lambda x: x + 1)(torch.zeros(1, device=next(module.parameters()).device))
    except Exception as error:  # No compiler, for one.
        log.warning(f"Training without torch.compile, which fails here: {first_line(error)}")
    else:
        module.compile(dynamic=False)
