"""Quicker matrix products in fp32, and a quicker output layer.

Torch gives them to Intel's MKL, which on Zen 5 runs at under half the speed of oneDNN. An AdamW
step stays with MKL, so that a run resumes with the rounding that it began with.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

_LEAST_WEIGHTS = 2**15
"""A smaller matrix does not repay the kernel that oneDNN writes for each shape."""


@cache
def _pays() -> bool:
    if not hasattr(torch.cpu, "get_capabilities"):  # An older torch does not say whose CPU it is.
        return False
    name = torch.cpu.get_capabilities().get("cpu_name", "")
    is_wide = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return name.startswith("AMD") and is_wide and torch.backends.mkldnn.is_available()


def _fits(states: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> bool:
    tensors = (states, weight) if bias is None else (states, weight, bias)
    plain = (torch.Tensor, torch.nn.Parameter)
    return (
        all(type(each) in plain and each.dtype == torch.float32 and each.is_cpu for each in tensors)
        and weight.ndim == 2
        and weight.numel() >= _LEAST_WEIGHTS
        and states.numel() > 0
        and (bias is None or (bias.shape == weight.shape[:1] and bias.is_contiguous()))
    )


def _linear(states: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> Any:
    return torch.ops.mkldnn._linear_pointwise(states, weight, bias, "none", [], "")


class _OneDNN(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func is torch.nn.functional.linear and not kwargs and _fits(*args):
            return _linear(*args)
        # GPT-2's layers hold their matrices transposed.
        if func is torch.addmm and not kwargs and _fits(args[1], args[2].T, args[0]):
            return _linear(args[1], args[2].T, args[0])
        return func(*args, **(kwargs or {}))


@contextmanager
def rough_products(device: torch.device) -> Iterator[None]:
    """For sums that steer training and are no score. A GPU may round their factors to TF32."""
    if device.type != "cuda":
        with _OneDNN() if _pays() else nullcontext():
            yield
        return
    products = torch.backends.cuda.matmul
    before, products.fp32_precision = products.fp32_precision, "tf32"
    try:
        yield
    finally:
        products.fp32_precision = before


def quick_products(model: Any) -> AbstractContextManager[Any]:
    """For work in fp32 that needs no gradients. Tiny models and other devices are left alone."""
    table = model.get_input_embeddings().weight
    return (
        _OneDNN() if table.is_cpu and table.numel() >= _LEAST_WEIGHTS and _pays() else nullcontext()
    )


_CELLS = 2**18
_LEAST_VOCABULARY = 8192


def can_slice(head: Any) -> bool:
    if type(head) is not torch.nn.Linear or head.weight.dtype != torch.float32:
        return False
    return head.weight.device.type == "cpu" and head.out_features >= _LEAST_VOCABULARY


def sliced_log_probs(
    head: torch.nn.Linear, states: torch.Tensor, where: np.ndarray, which: np.ndarray
) -> torch.Tensor:
    """For each `n`, the log-probability of the token `which[n]` after `states[where[n]]`.

    On a CPU, writing all the logits out and reading them back costs as much as computing them. A
    slice of the vocabulary at a time stays in the processor's cache.
    """
    size = max(_CELLS // len(states), 16)
    order = np.argsort(which, kind="stable")
    starts = range(0, head.out_features, size)
    bounds = np.searchsorted(which[order], [*starts, head.out_features])
    picked = np.empty(len(which))
    peaks, sums = torch.empty((2, len(starts), len(states)))
    for at, start in enumerate(starts):
        bias = None if head.bias is None else head.bias[start : start + size]
        logits = torch.nn.functional.linear(states, head.weight[start : start + size], bias)
        mine = order[bounds[at] : bounds[at + 1]]
        picked[mine] = logits.numpy()[where[mine], which[mine] - start]
        torch.amax(logits, dim=1, out=peaks[at])
        # Far below the peak a token adds nothing, and its tiny share is slow to compute.
        shares = logits.sub_(peaks[at, :, None]).clamp_(min=-60).exp_()
        torch.sum(shares, dim=1, out=sums[at])
    totals = (peaks.double() + sums.double().log()).logsumexp(dim=0)
    return (torch.from_numpy(picked) - totals[where]).clamp_(max=0)
