"""The processes and devices that a launcher gave us."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import torch
from accelerate import PartialState
from accelerate.utils import broadcast_object_list, gather_object

from finetune.models.device_choice import asked_device
from kg.common.errors import InputError

S = TypeVar("S")
T = TypeVar("T")
PATIENCE = timedelta(hours=3)
"""How long processes wait for one that phrases or saves alone. NCCL's own is ten minutes."""


class Processes:
    def __init__(self) -> None:
        expected, asked = int(os.environ.get("WORLD_SIZE", 1)), asked_device()
        if asked:
            _check_device(torch.device(asked), expected)
        # We shard with torch itself, which unlike Accelerate's plugin also does so on CPUs.
        if os.environ.get("ACCELERATE_USE_FSDP", "").lower() == "true":
            os.environ.update(ACCELERATE_USE_FSDP="false", ENTAILED_SHARD="1")
        self.asked_to_shard = os.environ.get("ENTAILED_SHARD") == "1"
        # Without `cpu=True`, Accelerate leaves CPU processes unjoined and each does all the work.
        self.on_cpu = os.environ.get("ACCELERATE_USE_CPU", "").lower() in ("1", "true") or (
            expected > 1 and (asked == "cpu" or not torch.cuda.is_available())
        )
        self._state = PartialState(cpu=self.on_cpu, timeout=PATIENCE)
        self.count: int = self._state.num_processes
        self.rank: int = self._state.process_index
        self.device = torch.device("cpu") if self.on_cpu else self._state.device
        if asked and expected == 1:
            self.device = torch.device(asked)
        if self.count != expected:
            raise InputError(f"the launcher started {expected} processes, but {self.count} joined")

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def on_main(self, work: Callable[[], T]) -> T:
        """Do work once. Every process waits, and gets its result or its error."""
        if self.count == 1:
            return work()
        outcome = _attempt(work) if self.is_main else None
        return _unwrap(broadcast_object_list([outcome])[0])

    def on_each(self, work: Callable[[], T]) -> list[T]:
        """Do work on every process. Each gets all the results, or the first error."""
        if self.count == 1:
            return [work()]
        return [_unwrap(outcome) for outcome in gather_object([_attempt(work)])]

    def share(self, items: Sequence[S], work: Callable[[S], T]) -> list[T]:
        """Deal the items out to the processes. Each gets the result for every item, in order."""
        mine = range(len(items))[self.rank :: self.count]
        parts = self.on_each(lambda: {at: work(items[at]) for at in mine})
        return [parts[at % self.count][at] for at in range(len(items))]

    def concatenated(self, mine: torch.Tensor, lengths: Sequence[int]) -> torch.Tensor:
        """Every process's rows, in order. `lengths` says how many each has."""
        padded = torch.nn.functional.pad(mine, (0, 0, 0, max(lengths) - len(mine)))
        parts = [torch.empty_like(padded) for _ in lengths]
        torch.distributed.all_gather(parts, padded)
        return torch.cat([part[:length] for part, length in zip(parts, lengths, strict=True)])

    def total(self, values: list[float]) -> list[float]:
        if self.count == 1:
            return values
        summed = torch.tensor(values, dtype=torch.float64, device=self.device)
        torch.distributed.all_reduce(summed)
        return summed.tolist()


def _check_device(device: torch.device, processes: int) -> None:
    found = {"cpu": 1, "cuda": torch.cuda.device_count(), "mps": int(torch.mps.is_available())}
    if (count := found[device.type]) <= (device.index or 0):
        raise InputError(f"--device {device}: this machine has {count or 'none'} of that kind")
    if processes > 1 and str(device) not in ("cpu", "cuda"):
        raise InputError(f"--device {device}: several processes need cpu or cuda")


def _attempt(work: Callable[[], Any]) -> tuple[Any, Exception | None]:
    try:
        return work(), None
    except (InputError, OSError) as error:
        return None, error


def _unwrap(outcome: tuple[Any, Exception | None]) -> Any:
    if outcome[1] is not None:
        raise outcome[1]
    return outcome[0]


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, torch.OutOfMemoryError | MemoryError):
        return True
    signs = ("out of memory", "can't allocate memory", "not enough memory")
    return isinstance(error, RuntimeError) and any(sign in str(error) for sign in signs)


@contextmanager
def explaining_memory(work: str, remedies: str) -> Iterator[None]:
    """For what no smaller pass would mend: weights, gradients and the optimiser's moments."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        raise InputError(f"out of memory while {work}; {remedies}") from None


def placed(model: Any, device: torch.device) -> Any:
    with explaining_memory(f"moving the model to {device}", "use a smaller one, or --device cpu"):
        return model.to(device)
