"""What the benchmarks share."""

import multiprocessing
import platform
import resource
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from typing import Any

from entailed.cli.options import prepare_libraries


def _measured(function: Callable[..., Any], arguments: tuple[Any, ...]) -> tuple[Any, float]:
    prepare_libraries()
    result = function(*arguments)
    unit = 1 if sys.platform == "darwin" else 1024
    return result, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def isolated(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    """Call a function in a fresh process. Returns its result, and that process's peak GB."""
    prepare_libraries()  # So that its environment is there before that process imports torch.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measured, function, arguments).result()


def describe(*peers: str) -> None:
    import torch

    versions = ", ".join(f"{name} {version(name)}" for name in ("torch", "transformers", *peers))
    cpu = torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}
    kind = cpu.get("cpu_name", platform.machine()) + (", bf16" if cpu.get("avx512_bf16") else "")
    print(f"{versions}; {kind}; {torch.get_num_threads()} threads", flush=True)
