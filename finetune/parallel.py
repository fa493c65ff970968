"""One model on one or many processes: replicated (DDP) or sharded (FSDP)."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor, distribute_tensor

from finetune.models.devices import Processes, is_out_of_memory
from kg.common.errors import InputError


def whole(tensor: torch.Tensor) -> torch.Tensor:
    """A possibly sharded tensor in full. Every process must call this."""
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def shaped_like(tensor: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    """A whole tensor on the device of `like`, and sharded as it is."""
    tensor = tensor.to(like.device, copy=True)
    if isinstance(like, DTensor):
        return distribute_tensor(tensor, like.device_mesh, like.placements, src_data_rank=None)
    return tensor


class Parallel:
    """Drives an objective: `NextToken` or `OwnLoss`."""

    def __init__(self, objective: Any, processes: Processes, shard: bool, precision: str) -> None:
        self._objective, self._processes = objective, processes
        self.model = objective.model
        self.sharded = shard and processes.count > 1 and objective.shardable
        self.strategy = "fsdp" if self.sharded else "ddp" if processes.count > 1 else "single"
        options = DistributedDataParallelKwargs(
            broadcast_buffers=False, find_unused_parameters=True, gradient_as_bucket_view=True
        )
        # The runner does its own autocasting, so that probing and training share one route.
        self._accelerator = Accelerator(
            cpu=processes.on_cpu, mixed_precision="no", kwargs_handlers=[options]
        )
        if self.sharded:
            self._plain = copy.deepcopy(self.model.cpu())
            self._shard(precision)
        elif processes.count > 1:
            objective.forward = self._accelerator.prepare_model(objective.forward)
        self._parameters = list(self.model.parameters())
        self._in_buckets = self.strategy == "ddp" and objective.shardable
        """Whether gradients stay in DDP's buffers. Fresh ones would be held beside those."""
        if self._in_buckets:
            self._accumulate([], 1)

    def _shard(self, precision: str) -> None:
        mesh = init_device_mesh(self._processes.device.type, (self._processes.count,))
        dtype = torch.bfloat16 if precision == "bf16" else None
        policy = MixedPrecisionPolicy(param_dtype=dtype, reduce_dtype=torch.float32)
        blocks = getattr(self.model, "_no_split_modules", None) or ()
        for module in reversed(list(self.model.modules())):
            if module is self.model or type(module).__name__ in blocks:
                sharded = fully_shard(module, mesh=mesh, mp_policy=policy)
                # Asked for a mean, torch 2.8's gloo gives the sum.
                sharded.set_force_sum_reduction_for_comms(self._processes.on_cpu)

    @contextmanager
    def unsharded(self) -> Iterator[Any]:
        """The model with all its weights, for a process to use by itself."""
        if not self.sharded:
            try:
                yield self.model.eval()
            finally:
                self.model.train()
            return
        with torch.no_grad():
            for plain, part in zip(self._plain.parameters(), self.model.parameters(), strict=True):
                if part.requires_grad:
                    plain.copy_(whole(part))
        try:
            yield self._plain.to(self._processes.device).eval()
        finally:
            self._plain.cpu()

    def backward(self, batch: Any) -> float:
        """Set the gradients of the batch's mean loss. Returns this process's part of that loss."""
        objective, processes = self._objective, self._processes
        share, size = objective.share(batch, processes.rank, processes.count), objective.size(batch)
        while True:
            for parameter in self._parameters:
                if self._in_buckets and parameter.grad is not None:
                    parameter.grad.zero_()
                else:
                    parameter.grad = None
            self._exchanging = self.sharded
            try:
                return self._accumulate(share, size)
            except (RuntimeError, MemoryError) as error:
                if self._exchanging and is_out_of_memory(error):
                    raise InputError(
                        "out of memory while the processes were exchanging tensors; resume with "
                        f"--set token_budget={max(1, objective.budget // 2)}"
                    ) from None
                # Nothing has been sent yet, so this process can start its share again alone.
                objective.shrink(error)
                if self.strategy == "ddp":
                    # After a last forward pass DDP would send in the very next backward pass.
                    objective.forward.reducer._reset_state()

    def _accumulate(self, share: Any, size: int) -> float:
        objective, count = self._objective, self._processes.count
        plan = objective.plan(share)
        # Under FSDP every pass exchanges weights, so all processes must make equally many.
        needed = max(self._processes.on_each(lambda: len(plan))) if self.sharded else 1
        plan += [objective.idle() for _ in range(needed - len(plan))]
        losses = []
        for number, work in enumerate(plan, 1):
            local = number < len(plan) and not self.sharded
            with self._accelerator.no_sync(objective.forward) if local else nullcontext():
                loss = objective.summed_loss(work) / size
                self._exchanging = count > 1 and not local
                # The processes' gradients are averaged, and their sum is what is wanted.
                (loss * count).backward()
            losses.append(loss.detach())
        return float(torch.stack(losses).sum())
