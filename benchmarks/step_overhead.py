"""A from-scratch step through our loop, against bare PyTorch loops on the same model and batch.

Ours includes drawing the walks and writing the log. The bare loops reuse one batch.
"""

import argparse
import copy
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from common import describe

import entailed
from finetune.adamw import Trainer
from finetune.models.devices import Processes
from finetune.models.scratch import untrained
from finetune.models.scratch.shape import Shape
from finetune.objectives.symbolic import RowLoss, WalkedRows
from finetune.output_dir import TrainingFolder
from finetune.settings import TrainSettings
from phrasing.sentences.templates import Templates
from phrasing.tokens.encoder import Encoder
from phrasing.tokens.lexicon import sample_texts
from phrasing.tokens.walks import Walks

STEPS, ROUNDS = 50, 7


def bare(parameters: list[torch.Tensor], loss: Callable[[], torch.Tensor]) -> Callable[[], None]:
    optimizer = torch.optim.AdamW(parameters, fused=True)

    def run() -> None:
        for _ in range(STEPS):
            optimizer.zero_grad()
            loss().backward()
            torch.nn.utils.clip_grad_norm_(parameters, 1.0)
            optimizer.step()

    return run


def contenders(shape: Shape, folder: Path, extras: bool) -> dict[str, Callable[[], Any]]:
    split = entailed.split(entailed.world("inverse", entities=256))
    texts = sample_texts(split.entities, split.relations, Templates.load("symbolic"))
    encoder = Encoder(untrained.word_tokenizer(texts, symbolic=True))
    walks = Walks(split.train, split.entities, "compositional", 2, encoder)
    batch = WalkedRows(walks, TrainSettings(batch_size=256), 0)[1]
    arguments = {name: torch.as_tensor(rows) for name, rows in batch.rows.items()} | {
        **batch.common
    }

    def module(layout: str = "trie") -> RowLoss:
        return RowLoss(untrained.build(shape, encoder.size, 0), layout)

    def ours(**changes: Any) -> Callable[[], Any]:
        settings, loss = TrainSettings(steps=STEPS, batch_size=256, **changes), module()
        feed = WalkedRows(walks, settings, 0)
        trainer = Trainer(loss.model, feed, settings, Processes(), 0, loss)
        return lambda: trainer.run(TrainingFolder(folder), None, lambda *_: None)

    def alone(loss: RowLoss) -> Callable[[], None]:
        return bare(list(loss.parameters()), lambda: loss(**arguments)["loss"])

    def together(count: int) -> Callable[[], None]:
        stacked, _ = torch.func.stack_module_state([module() for _ in range(count)])
        empty = copy.deepcopy(module())
        each = torch.vmap(lambda weights: torch.func.functional_call(empty, weights, (), arguments))
        return bare(list(stacked.values()), lambda: each(stacked)["loss"].sum())

    found = {"bare": alone(module()), "ours": ours(), "bare, own forward": alone(module("rows"))}
    if extras:
        found |= {"ours, compiled": ours(compile=True), "bare, 3 seeds at once": together(3)}
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--extras", action="store_true", help="torch.compile, and stacked seeds")
    extras = parser.parse_args().extras
    describe()
    for architecture in ("transformer", "gru", "mamba"):
        shape = Shape(architecture=architecture, expand=1)
        with tempfile.TemporaryDirectory() as folder:
            runs = contenders(shape, Path(folder), extras and architecture == "transformer")
            times: dict[str, list[float]] = {name: [] for name in runs}
            # In turns, so that a change in the machine's load falls on all alike.
            for _ in range(ROUNDS):
                for name, run in runs.items():
                    began = time.perf_counter()
                    run()
                    times[name].append(time.perf_counter() - began)
        for name, seconds in times.items():
            ratio = statistics.median(a / b for a, b in zip(seconds, times["bare"], strict=True))
            print(
                f"{architecture}, {name}: {statistics.median(seconds) / STEPS * 1e3:.1f} ms, "
                f"{ratio:.2f}x bare (first round {seconds[0]:.0f} s)"
            )


if __name__ == "__main__":
    main()
