"""How near a step of `teach` comes to the core's rate for matrix products, and what could beat it.

The rate is measured beside every step, and each figure is a median, as a shared machine's speed
drifts. Each step is made twice: once to count its products, and once to time it.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from statistics import median

import torch
from common import describe, isolated
from org_chart import BASE, default_arm
from torch.nn.functional import linear
from torch.utils.flop_counter import FlopCounterMode

from finetune.duration import matmul_rate
from finetune.gauss_newton.trainer import GaussNewton
from finetune.models.devices import Processes
from finetune.models.loading import load_frozen
from finetune.pipeline import TokenizedCorpus

TOKENS, WIDTH, INNER, LAYERS = 448, 576, 1536, 30
"""A pass of SmolLM2-135M, with an MLP's matrices for each layer so that they leave the cache."""


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def shares(steps: int) -> list[float]:
    arm = default_arm(0)
    settings, found = arm.settings.train, []
    pairs = TokenizedCorpus(arm.corpus("corpus")[1], BASE, settings, 0).pairs
    assert pairs
    quiet = lambda _: lambda *_: None  # noqa: E731
    trainer = GaussNewton(load_frozen(BASE), BASE, pairs, settings, Processes(), 0, quiet)
    rate = partial(matmul_rate.__wrapped__, torch.device("cpu"), trainer.precision, 1024)
    for step in range(1, steps + 1):
        due = trainer._state()
        with FlopCounterMode(display=False) as counter:
            trainer.step(step)
        trainer._set_state(due)
        before, taken = rate(), seconds(partial(trainer.step, step))
        found.append(counter.get_total_flops() / taken / (before + rate()))
    return found


def other_products() -> dict[str, float]:
    """The time of an MLP's first two products in other forms, against plain bf16."""
    states, kernels = torch.randn(TOKENS, WIDTH).bfloat16(), torch.ops.mkldnn
    fused = [torch.randn(2 * INNER, WIDTH).bfloat16() for _ in range(LAYERS)]
    plain = [half for each in fused for half in each.chunk(2)]
    packed = [kernels._reorder_linear_weight(each, TOKENS) for each in plain]
    ways = {
        "plain": lambda: [linear(states, each) for each in plain],
        "fused": lambda: [linear(states, each) for each in fused],
        "packed": lambda: [
            kernels._linear_pointwise(states, w, None, "none", [], "") for w in packed
        ],
    }
    rounds = [{name: seconds(way) for name, way in ways.items()} for _ in range(15)]
    return {name: median(each[name] / each["plain"] for each in rounds) for name in list(ways)[1:]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=11)
    options = parser.parse_args()
    describe()
    found, _ = isolated(shares, options.steps)
    print(f"A step reaches {median(found):.0%} of the rate ({min(found):.0%} to {max(found):.0%}).")
    if torch.cpu._is_avx512_bf16_supported():
        for name, ratio in isolated(other_products)[0].items():
            print(f"With {name} weights, a forward product takes {ratio:.2f} of the time.")


if __name__ == "__main__":
    main()
