"""Run by `torchrun` for test_parallel.py: many cases for the price of one start-up."""

import gc
import json
import sys
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from unittest.mock import patch

import torch
from torch.distributed.tensor import DTensor

import entailed
from finetune.adamw import Trainer
from finetune.gauss_newton import self_samples
from finetune.models.devices import Processes
from finetune.models.passes.runner import Runner
from finetune.objectives.next_token import NextToken

# An odd batch; a batch that leaves one process idle; micro-batches that differ in number.
CASES = {
    "ddp": {"batch_size": 7, "token_budget": 30},
    "ddp-idle": {"batch_size": 1, "lora": 2},
    "fsdp": {"batch_size": 7, "token_budget": 30, "shard": True, "gradient_checkpointing": True},
    "fsdp-idle": {"batch_size": 1, "shard": True, "lora": 2},
    "fsdp-bf16": {"batch_size": 7, "shard": True, "precision": "bf16"},
    "ddp-replay": {"batch_size": 3, "kl": 1.0, "kl_length": 5, "train_layers": "1:"},
    "fsdp-replay": {"batch_size": 1, "kl": 1.0, "kl_length": 5, "shard": True},
    "ddp-short-of-memory": {"batch_size": 15},
    "ddp-short-in-the-loss": {"batch_size": 15},
}


def train(study, out, case):
    options = {"steps": 6, "lr": 1e-3, "save_every": 2, "probe_every": 3, **CASES[case]}
    entailed.finetune(
        study / "corpus.jsonl", model=out.parent / "base", out=out, split=study / "split", **options
    )


# Models with their own loss: fresh walks, and NEO with a codebook that follows running means.
_NEO = {"ema": 0.9, "episodes": 50, "tests": 3, "pretrain_steps": 2, "pretrain_batch": 7}
STUDIES = {
    "monoid-inverse-small": ("compositional", {"graph.entities": 20}),
    "neo-monoid": ("neo", _NEO),
}


def study_of(name, out):
    arm, own = STUDIES[name]
    changes = {"seeds": 0, "steps": 6, "batch_size": 7, "lr": 1e-3, "save_every": 2, **own}
    with patch("entailed.reporting.page.write_page"):
        entailed.run(name, out=out, only=arm, set=changes)
    return out / arm / "seed-0" / "model"


def teach_by_default(study, out, batch_size):
    """A batch of one leaves a process idle."""
    with (
        patch.multiple(self_samples, REPLIES=8, STATEMENTS=8),
        patch("probes.replies.teach_queries.UNSEEN", 70),
    ):
        options = {"steps": 3, "batch_size": batch_size, "precision": "fp32"}
        entailed.teach(study / "split", model=out.parent / "base", out=out, **options)


def probe(study, model, out):
    with patch("probes.evaluate.CHUNK", 5):
        entailed.probe(study / "split", model=model, out=out, facts="train")


def what_is_held(study, root):
    """Shards that outlive their job, buffers that gradients are in, and the group's patience."""
    found = {"shards": sum(issubclass(type(each), DTensor) for each in gc.get_objects())}
    buffers, summed_loss = set(), NextToken.summed_loss

    def counting(self, work):
        gradients = [each.grad for each in self.model.parameters() if each.grad is not None]
        buffers.add(len({each.untyped_storage().data_ptr() for each in gradients}))
        return summed_loss(self, work)

    with patch.object(NextToken, "summed_loss", counting):
        train(study, root / "counted", "ddp")
    backend = torch.distributed.group.WORLD._get_backend(torch.device("cpu"))
    return found | {"buffers": max(buffers), "hours": backend.options._timeout / timedelta(hours=1)}


def main(study, root):
    step, logits = Trainer.step, Runner.logits

    def stopping(self, number):
        if number == 4:
            raise KeyboardInterrupt
        return step(self, number)

    def run_short(runner):
        if Processes().rank == 1 and torch.is_grad_enabled() and runner.budget > 32:
            raise torch.OutOfMemoryError("simulated")

    def short(self, rows, places):
        if len(places) > 1:
            run_short(self)
        return logits(self, rows, places)

    def short_afterwards(self, rows, places):
        found = logits(self, rows, places)
        if len(places) > 1:
            run_short(self)
        return found

    faults = {"ddp-short-of-memory": short, "ddp-short-in-the-loss": short_afterwards}
    for case in CASES:
        with patch.object(Runner, "logits", faults.get(case, logits)):
            with patch.object(Trainer, "step", stopping), suppress(KeyboardInterrupt):
                train(study, root / case, case)
            train(study, root / case, case)
    for name in STUDIES:
        with patch.object(Trainer, "step", stopping), suppress(KeyboardInterrupt):
            study_of(name, root / name)
        study_of(name, root / name)
    train(study, root / "fsdp-unbroken", "fsdp")
    (root / f"held-{Processes().rank}.json").write_text(json.dumps(what_is_held(study, root)))
    for size in (1, 5):
        teach_by_default(study, root / f"taught-{size}", size)
    probe(study, root / "base", root / "probe")
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
