"""The GPU checks, on random weights in the shapes of Gemma 3. Nothing is downloaded.

The part `probe` compares the trie with plain rows in fp32 and bf16, in scores and gradients.
`teach` compares teaching and chatting with plain transformers. `finetune` measures speed and peak
memory, full and LoRA. `recipes` times the paper-size recipes that train from scratch.
It exits with 1 if a check fails. `--sizes tiny` tries the script itself, on any device.
"""

import argparse
import gc
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from teaching import check_teaching
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from transformers import AutoModelForCausalLM, Gemma3TextConfig, PreTrainedTokenizerFast

import entailed
from finetune import prepare
from finetune.adamw import Trainer
from finetune.batches import Batches
from finetune.models.devices import Processes
from finetune.models.passes.runner import Runner
from finetune.objectives.next_token import NextToken
from finetune.parallel import Parallel
from finetune.settings import TrainSettings
from kg.common import files
from phrasing.corpora.styles import PathSettings, phrase_rows
from phrasing.sentences.phrasebook import Phrasebook
from phrasing.sentences.templates import Templates
from phrasing.tokens.encoder import Encoder
from probes.evaluate import evaluate
from probes.query_sets import QuerySet, Ranking
from probes.ranking.prober import Prober, Question
from probes.settings import ProbeSettings

KEYS = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")
KEYS += ("num_key_value_heads", "head_dim", "sliding_window", "vocab_size")
SHAPES = {
    "tiny": (32, 64, 2, 2, 1, 16, 512, 2_048),
    "270m": (640, 2048, 18, 4, 1, 256, 512, 262_144),
    "1b": (1152, 6912, 26, 4, 1, 256, 512, 262_144),
    "4b": (2560, 10240, 34, 8, 4, 256, 1024, 262_208),
}
# The most that a score may move, and the most that the gradient may, as a share of its norm.
LIMITS = {"fp32": (1e-2, 1e-2), "bf16": (0.5, 0.25)}
BATCH = 128
PARTS = ("probe", "teach", "finetune", "recipes")


def word_tokenizer(texts: list[str]) -> Any:
    cutter = pre_tokenizers.Whitespace()
    words = sorted({word for text in texts for word, _ in cutter.pre_tokenize_str(text)})
    vocabulary = {word: at for at, word in enumerate(["<pad>", "<unk>", "<bos>", *words])}
    backend = Tokenizer(models.WordLevel(vocabulary, "<unk>"))
    backend.pre_tokenizer = cutter
    backend.post_processor = processors.TemplateProcessing("<bos> $A", None, [("<bos>", 2)])
    return PreTrainedTokenizerFast(tokenizer_object=backend)


class Checks:
    def __init__(self, size: str) -> None:
        self.size, self.processes, self.failures = size, Processes(), 0
        self.cuda = self.processes.device.type == "cuda"
        graph = entailed.world("family", entities=32 if size == "tiny" else 512)
        self.split = entailed.split(graph, relations="child")
        texts = [
            row["text"]
            for row in phrase_rows(
                self.split, "compositional", Phrasebook(Templates()), PathSettings()
            )
        ]
        self.tokenizer = word_tokenizer(texts)
        self.examples = Encoder(self.tokenizer).examples(texts)

    def model(self) -> Any:
        gc.collect()
        torch.cuda.empty_cache()
        torch.manual_seed(0)
        config = Gemma3TextConfig(**dict(zip(KEYS, SHAPES[self.size], strict=True)))
        with self.processes.device:
            return AutoModelForCausalLM.from_config(config, dtype=torch.float32).eval()

    def say(self, text: str, passed: bool = True) -> None:
        self.failures += not passed
        print(f"{self.size}: {text}{'' if passed else '  FAILED'}", flush=True)

    def timed(self, work: Callable[[], object]) -> float:
        began = time.perf_counter()
        work()
        if self.cuda:
            torch.cuda.synchronize()
        return time.perf_counter() - began

    def gradients(self) -> None:
        model, batch = self.model(), self.examples[:32]
        for ids, _ in batch:
            row = torch.tensor([ids], device=model.device)
            share = (len(ids) - 1) / NextToken.size(Counter(batch))
            (model(input_ids=row, labels=row, use_cache=False).loss * share).backward()
        plain = [parameter.grad for parameter in model.parameters()]
        norm = torch.stack([gradient.norm() for gradient in plain]).norm()
        for precision, (_, limit) in LIMITS.items():
            objective = NextToken(Runner(model, "trie", precision))
            Parallel(objective, self.processes, False, precision).backward(Counter(batch))
            pairs = zip(model.parameters(), plain, strict=True)
            error = float(torch.stack([(p.grad - g).norm() for p, g in pairs]).norm() / norm)
            self.say(f"{precision} gradients differ from plain rows by {error:.1e}", error < limit)

    @torch.no_grad()
    def scores(self) -> None:
        model, facts = self.model(), list(self.split.held_out)[:16]
        prober = Prober(Ranking(self.split, Templates(), ProbeSettings()), self.tokenizer)

        def plain(subject: str, relation: str, precision: str) -> np.ndarray:
            """One row per name. Every name is two words, so the rows need no padding."""
            found = prober.prepare(Question(subject, relation, [], relation))
            rows = torch.tensor([found.prompt + ids for ids in found.trie.continuations])
            parts = []
            for part in rows.to(model.device).split(128):
                with torch.autocast(model.device.type, torch.bfloat16, precision == "bf16"):
                    logits = model(input_ids=part[:, :-1], logits_to_keep=3, use_cache=False).logits
                parts.append(logits.float().log_softmax(-1).gather(2, part[:, -3:, None]))
            return torch.cat(parts).sum((1, 2)).cpu().numpy()

        pools = prober.candidates.pools
        expected = [plain(s, r, "fp32")[pools[r].index(o)] for s, r, o in facts[:3]]
        for precision, (limit, _) in LIMITS.items():
            settings = ProbeSettings(precision=precision)
            asked = [QuerySet.ranked("facts", Ranking(self.split, Templates(), settings), facts)]
            fast = partial(evaluate, model, self.tokenizer, asked, settings)
            records, layout = fast()
            error = np.abs(
                np.subtract([r["log_prob"] for r in records["facts"][:3]], expected)
            ).max()
            passed = error < limit and layout == "cached-trie"
            self.say(f"{precision} scores ({layout}) differ by {error:.1e}", passed)
            ours = self.timed(fast)
            rows = self.timed(lambda p=precision: [plain(*fact[:2], p) for fact in facts[:3]])
            self.say(
                f"{precision} queries a second, untrained: {len(facts) / ours:.2f}, "
                f"plain rows {len(facts[:3]) / rows:.2f}"
            )

    def speed(self, label: str, **changes: Any) -> None:
        settings = TrainSettings(batch_size=BATCH, **changes)
        model = prepare.adapt(self.model(), settings, 0)
        if self.cuda:
            torch.cuda.reset_peak_memory_stats()
        batches = Batches(self.examples, [1] * len(self.examples), settings, 0)
        trainer = Trainer(model, batches, settings, self.processes, 0)
        trainer.step(1)
        seconds = self.timed(lambda: [trainer.step(step) for step in range(2, 12)])
        peak = f", peak {torch.cuda.max_memory_allocated() / 1e9:.1f} GB" if self.cuda else ""
        self.say(
            f"{label}: {10 * BATCH / seconds:.0f} sentences a second{peak} "
            f"({trainer.precision}, {trainer.objective.budget} tokens a pass)"
        )


def recipes(only: list[str] | None) -> None:
    """A few hundred steps of each kind of paper-size recipe, and its scores."""
    short = {"seeds": 0, "train.steps": 300}
    neo = {"pretrain_steps": 50, "episodes": 2000, "tests": 50, "pictures": "generated"}
    for name, arm, changes in (
        ("monoid-inverse", "compositional", {}),
        ("architectures", "compositional", {"model.architecture": "gru"}),
        ("architectures", "compositional", {"model.architecture": "mamba"}),
        ("neo-grid", "neo-s", neo),
        ("neo-arithmetic", "neo", neo),
        ("neo-image", "neo", neo),
        ("mechanisms", "factorized", {}),
    ):
        if only and name not in only:
            continue
        with tempfile.TemporaryDirectory() as out:
            entailed.run(name, out=out, only=arm, set=short | changes)
            log = files.read_jsonl(Path(out, arm, "seed-0", "model", "train.jsonl"))
            seconds = np.median([line["seconds"] for _, line in log])
        print(
            f"{name}, {changes.get('model.architecture', arm)}: {1e3 * seconds:.1f} ms a step",
            flush=True,
        )


def finetuning(checks: Checks) -> None:
    for kind, lora in (("full", 0), ("LoRA", 16)):
        try:
            checks.speed(f"{kind}, trie", lora=lora)
            checks.speed(f"{kind}, trie, group 8", lora=lora, group=8)
            checks.speed(f"{kind}, plain rows", lora=lora, layout="rows")
        except (torch.OutOfMemoryError, entailed.InputError) as error:
            # Weights, gradients and moments of the 4B shape alone take 62 GB.
            fits = "out of memory" not in str(error)
            checks.say(f"{kind}: {str(error).splitlines()[0][:100]}", not fits)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", choices=SHAPES, default=["270m", "1b", "4b"])
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS[:3])
    parser.add_argument("--recipes", nargs="+", help="of the part `recipes`, time only these")
    options, failures = parser.parse_args(), 0
    has_gpu = torch.cuda.is_available()
    if options.sizes != ["tiny"] and not has_gpu:
        sys.exit("error: these checks need a CUDA device")
    print(torch.cuda.get_device_name() if has_gpu else "No GPU", torch.__version__, flush=True)
    for checks in map(Checks, options.sizes):
        if "probe" in options.parts:
            checks.gradients()
            checks.scores()
        if "teach" in options.parts:
            check_teaching(checks)
        if "finetune" in options.parts:
            finetuning(checks)
        failures += checks.failures
    if "recipes" in options.parts:
        recipes(options.recipes)
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
