"""A step of `teach` against TRL's SFTTrainer, on the same sentences and replayed text.

TRL trains the same layers in the same precision, with loss on the same tokens. It has no KL and no
damping, so it learns the replayed text as plain text. Its accuracy is not measured here.
"""

import argparse
import tempfile
import time
from pathlib import Path

from common import describe, isolated
from teach import family
from training_speed import trl

import entailed
from entailed.api.teaching import DEFAULTS
from finetune import precision, prepare
from finetune.adamw import Trainer
from finetune.models.devices import Processes
from finetune.models.loading import load_model
from finetune.models.model_ref import ModelRef
from finetune.objectives.replay import Replay
from finetune.pipeline import TokenizedCorpus
from finetune.settings import TrainSettings
from phrasing.corpus import Corpus
from phrasing.tokens.encoder import Example


def ours(name: str, path: Path, steps: int) -> tuple[float, list[Example]]:
    """Seconds a step, and every sentence of those steps."""
    source, corpus, processes = ModelRef(name), Corpus.load(path), Processes()
    settings, model = TrainSettings(**DEFAULTS), load_model(source)
    data = TokenizedCorpus(corpus, source, settings, 0)
    replay = Replay(model, data.tokenizer, settings, steps + 1, processes, 0, corpus)
    model = prepare.adapt(model, settings, 0)
    trainer = Trainer(model, data.feed, settings, processes, 0, replay=replay)
    trainer.step(1)
    began = time.perf_counter()
    for step in range(2, steps + 2):
        trainer.step(step)
    seconds = (time.perf_counter() - began) / steps
    met = [[*data.feed[step].elements(), *replay[step]] for step in range(1, steps + 2)]
    return seconds, [Example(each.ids, each.targets) for batch in met for each in batch]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--steps", type=int, default=10)
    options = parser.parse_args()
    describe("trl")
    with tempfile.TemporaryDirectory() as scratch:
        split = family(Path(scratch), 0)
        corpus = entailed.phrase(split, style="varied", out=Path(scratch, "corpus.jsonl"))
        (seconds, examples), peak = isolated(ours, options.model, corpus, options.steps)
    print(f"ours: {seconds:.2f} s a step, {peak:.2f} GB", flush=True)
    size, tokens = len(examples) / (options.steps + 1), sum(len(each.ids) for each in examples)
    kind = precision.chosen(DEFAULTS["precision"], Processes().device)
    rows = "per_device_train_batch_size"
    packed = {"packing": True, "max_length": 128, rows: round(tokens / (options.steps + 1) / 128)}
    for label, changes in (("padded", {rows: round(size)}), ("packed", packed)):
        changes |= {"precision": kind, "train_layers": DEFAULTS["train_layers"]}
        speed, peak = isolated(trl, options.model, examples, options.steps, changes)
        slow = size / speed
        print(f"TRL, {label}: {slow:.2f} s, {peak:.2f} GB; ours is {slow / seconds:.2f}x as fast")


if __name__ == "__main__":
    main()
