"""A small model's whole training step as one CUDA graph.

Such a step is hundreds of tiny kernels, and launching them one by one takes far longer than
running them. Nothing in a recorded step may read a tensor's value on the host.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from finetune.objectives.own_loss import Arrays, OwnLoss

_REHEARSALS = 2
"""Steps made kernel by kernel before recording, in which libraries and Adam allocate."""


class RecordedStep:
    def __init__(
        self,
        objective: OwnLoss,
        parameters: Sequence[Tensor],
        optimizer: torch.optim.Optimizer,
        clip: float,
    ) -> None:
        self._objective, self._optimizer, self._clip = objective, optimizer, clip
        self._parameters, self._device = parameters, parameters[0].device
        self._held = [*objective.forward.parameters(), *objective.forward.buffers()]
        self._stream = torch.cuda.Stream(self._device)
        self._fixed: object = None
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, batch: Arrays, factor: float) -> dict[str, float]:
        """Step at `factor` of the peak rates. Gives `loss`, `grad_norm` and the other metrics."""
        with torch.cuda.device(self._device):
            self._load(batch, factor)
            if self._graph is None:
                self._rehearse_or_record()
            if self._graph is not None:
                self._graph.replay()
            names = "loss", "grad_norm", *self._objective.metrics
            return dict(zip(names, self._figures.tolist(), strict=True))

    def _load(self, batch: Arrays, factor: float) -> None:
        """Copy the batch to where the graph reads it. If anything else changed, start again."""
        rows = {name: torch.as_tensor(values) for name, values in batch.rows.items()}
        varying = {name: v for name, v in batch.common.items() if isinstance(v, float)}
        constant = {name: v for name, v in batch.common.items() if name not in varying}
        numbers = torch.tensor([factor, batch.size, *varying.values()])
        # Moving a recurrent model, even to the device that it is on, gives its weights new memory.
        places = [each.data_ptr() for each in self._held]
        fixed = [(name, each.shape) for name, each in rows.items()], constant, places
        if fixed != self._fixed:
            self._fixed, self._graph, self._rehearsed = fixed, None, 0
            self._numbers = torch.empty_like(numbers, device=self._device)
            self._rows = {n: torch.empty_like(v, device=self._device) for n, v in rows.items()}
            self._common = constant | dict(zip(varying, self._numbers[2:], strict=True))
        self._numbers.copy_(numbers, non_blocking=True)
        for name, values in rows.items():
            self._rows[name].copy_(values, non_blocking=True)

    def _rehearse_or_record(self) -> None:
        self._optimizer.zero_grad()
        self._stream.wait_stream(torch.cuda.current_stream())
        try:
            if self._rehearsed < _REHEARSALS:
                with torch.cuda.stream(self._stream):
                    self._step()
                self._rehearsed += 1
            else:
                with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=self._stream):
                    self._step()
                self._graph = graph
        except RuntimeError as error:
            self._objective.shrink(error)
        torch.cuda.current_stream().wait_stream(self._stream)

    def _step(self) -> None:
        factor: Tensor = self._numbers[0]
        size: Any = self._numbers[1]
        loss = self._objective.summed_loss(Arrays(self._rows, size, self._common)) / size
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(self._parameters, self._clip)
        for group in self._optimizer.param_groups:
            group["lr"] = group["peak"] * factor
            group["capturable"] = torch.cuda.is_current_stream_capturing()
        self._optimizer.step()
        self._figures = torch.stack([loss.detach(), norm, *self._objective.metrics.values()])
