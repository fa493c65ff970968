"""Full finetuning with loss on every token: ours against TRL's SFTTrainer.

Both get the same model and precision on the CPU, the same threads, fused AdamW with clipping, and
the same token ids. Each sentence counts once: corpus weights would repeat some, which a trie gets
for nothing. The first step is not timed.
"""

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
from common import describe, isolated

import entailed
from finetune import prepare
from finetune.adamw import Trainer
from finetune.batches import Batches
from finetune.duration import matmul_rate
from finetune.models.devices import Processes
from finetune.models.sources.loading import load_model
from finetune.models.sources.model_ref import ModelRef
from finetune.settings import TrainSettings
from phrasing.corpora.corpus import Corpus
from phrasing.tokens.encoder import Encoder, Example

BATCH = 128


def ours(name: str, examples: list[Example], steps: int, changes: dict[str, Any]) -> float:
    settings = TrainSettings(batch_size=BATCH, **changes)
    model = prepare.adapt(load_model(ModelRef(name)), settings, 0)
    batches = Batches(examples, [1] * len(examples), settings, 0)
    trainer = Trainer(model, batches, settings, Processes(), 0)
    trainer.step(1)
    began = time.perf_counter()
    for step in range(2, 2 + steps):
        trainer.step(step)
    return steps * BATCH / (time.perf_counter() - began)


def trl(name: str, examples: list[Example], steps: int, changes: dict[str, Any]) -> float:
    """Sentences a second. `changes` are its settings, and our `precision` and `train_layers`."""
    from datasets import Dataset
    from transformers import PrinterCallback
    from trl import SFTConfig, SFTTrainer

    sentences, ends = [], []

    class Counting(SFTTrainer):
        def training_step(self, model: Any, inputs: Any, *rest: Any) -> Any:
            starts = inputs.get("position_ids")
            # In a packed row, each sentence has one token at position 1.
            count = len(inputs["input_ids"]) if starts is None else int((starts == 1).sum())
            sentences.append(count * (self.state.global_step > 0))
            return super().training_step(model, inputs, *rest)

    class Timing(PrinterCallback):
        def on_step_end(self, *_: Any, **__: Any) -> None:
            ends.append(time.perf_counter())

        def on_log(self, *_: Any, **__: Any) -> None:
            pass

    source, own = ModelRef(name), TrainSettings(train_layers=changes.pop("train_layers", None))
    mixed = changes.pop("precision") == "bf16"
    with tempfile.TemporaryDirectory() as scratch:
        fixed = {"use_cpu": True, "bf16": mixed, "gradient_checkpointing": False}
        quiet = {"save_strategy": "no", "report_to": "none", "disable_tqdm": True}
        config = SFTConfig(
            scratch, max_steps=steps + 1, optim="adamw_torch_fused", **fixed, **quiet, **changes
        )
        columns = {"input_ids": [list(example.ids) for example in examples]}
        if own.train_layers:
            columns["assistant_masks"] = [list(map(int, each.targets)) for each in examples]
        trainer = Counting(
            prepare.adapt(load_model(source), own, 0),
            config,
            train_dataset=Dataset.from_dict(columns),
            processing_class=source.tokenizer(),
        )
        trainer.remove_callback(PrinterCallback)
        trainer.add_callback(Timing())
        trainer.train()
    return sum(sentences) / (ends[-1] - ends[0])


def share_of_matmul(name: str, examples: list[Example], speed: float, precision: str) -> float:
    """The matrix products that our steps need, against this machine's rate for nothing else."""
    model = load_model(ModelRef(name))
    batches = Batches(examples, [1] * len(examples), TrainSettings(batch_size=BATCH), 0)
    weights = sum(m.weight.numel() for m in model.modules() if isinstance(m, torch.nn.Linear))
    rate = matmul_rate(torch.device("cpu"), precision, 1024)
    return 3 * weights * batches.typical()[0] * speed / BATCH / rate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--style", default="compositional")
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    options = parser.parse_args()

    describe("trl")
    split = entailed.split(entailed.world("family", entities=512), relations="child")
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch, "corpus.jsonl")
        corpus = entailed.phrase(split, style=options.style, templates="possessive", out=out)
        texts = Corpus.load(corpus).texts
    examples = Encoder(ModelRef(options.model).tokenizer()).examples(texts)
    mean = sum(len(example.ids) for example in examples) / len(examples)
    print(f"{len(examples):,} {options.style} sentences of {mean:.1f} tokens", flush=True)

    rows = round(BATCH * mean / 128)
    size, parts = "per_device_train_batch_size", "gradient_accumulation_steps"
    packing = {"packing": True, "max_length": 128}
    entries = [
        ("ours, default", ours, {}),
        ("ours, group 8", ours, {"group": 8}),
        ("TRL, padded", trl, {size: BATCH}),
        ("TRL, packed", trl, {**packing, size: rows}),
        ("TRL, packed, 2 micro-batches", trl, {**packing, size: -(-rows // 2), parts: 2}),
    ]
    speeds = {}
    for label, function, changes in entries:
        changes |= {"precision": options.precision}
        speeds[label], peak = isolated(function, options.model, examples, options.steps, changes)
        print(f"{label}: {speeds[label]:.1f} sentences a second, {peak:.2f} GB", flush=True)
    best = max(speed for label, speed in speeds.items() if label.startswith("TRL"))
    for label in (label for label in speeds if label.startswith("ours")):
        print(f"{label}: {speeds[label] / best:.2f}x TRL's best")
    share = share_of_matmul(options.model, examples, speeds["ours, default"], options.precision)
    print(f"ours, default: {share:.0%} of the machine's matmul rate")


if __name__ == "__main__":
    main()
