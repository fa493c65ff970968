"""Time to 95% on a generated sheet: `teach` against TRL, in full or with LoRA, and with replay.

All get the same base model, wordings, precision and thread. A peer learns the facts alone, and no
skill. Its learning rate is the one with the lowest loss after a short trial on seed 100. It then
trains until it is 95% right, or its time is up. Measuring is not timed, and nor is what can be
cached for a base model: our curvature, and the text that a peer replays. TRL is given a quicker way
to compute its loss. Finished parts are kept in --out, so it resumes.
"""

import argparse
import json
import random
import tempfile
import time
from collections.abc import Callable
from itertools import count
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import torch
from common import describe, isolated
from peers_figure import draw
from staff_sheet import write_staff

import entailed
from entailed.studies.facts.teaching.settings import DEFAULT_MODEL, TeachSettings
from finetune.models.passes import precision
from finetune.models.passes.decoding import decode
from finetune.models.passes.sampling import Sampler, draw_tokens
from finetune.models.sources.loading import load_frozen, load_model
from finetune.models.sources.model_ref import ModelRef
from finetune.pipeline import Training, train
from kg.split import Split
from phrasing.content.augmentation import Augmentation, left_out_of_teaching
from phrasing.corpora.graph_curriculum import GraphCurriculum
from phrasing.sentences.phrasebook import Phrasebook
from phrasing.sentences.templates import Templates
from phrasing.tokens.encoder import Encoder, Example
from phrasing.tokens.exposures import ExposureTokenizer
from phrasing.tokens.prompts import replay_prompts
from probes import general_text
from probes.evaluate import evaluate
from probes.replies import teach_queries
from probes.replies.judge import Judge
from probes.settings import ProbeSettings

BASE, DEFAULTS, FACTS, BATCH = ModelRef(DEFAULT_MODEL), TeachSettings(), 1000, 32
GOAL, TUNING_SEED = 0.95, 100
EVERY = {"teach": 120, "peer": 600}
"""The CPU seconds between two measurements."""
REPLAYED, REPLAY_POOL, REPLAY_TOKENS = 4, 384, 24
"""How many of the base model's own texts join a batch, how many there are, and their length."""
TRIAL_STEPS, LORA_RANK = 30, 32
RATES = {False: (1e-4, 3e-4, 1e-3), True: (4e-4, 1.2e-3, 3.6e-3)}
"""Without LoRA, and with it."""
PRECISION = precision.chosen("fastest", torch.device("cpu"))
Point = dict[str, float]


class Peer(NamedTuple):
    lora: bool
    replay: bool


PEERS = {
    "full": Peer(lora=False, replay=False),
    "full-replay": Peer(lora=False, replay=True),
    "lora": Peer(lora=True, replay=False),
    "lora-replay": Peer(lora=True, replay=True),
}


class Sheet:
    def __init__(self, seed: int) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            split = Split.closed(
                entailed.import_graph(write_staff(Path(scratch, "s.csv"), FACTS, seed))
            )
        self.book = Phrasebook.for_corpus(Templates.load(None), split, "varied").in_form(True)
        most = DEFAULTS.phrase.extra_answers
        without = left_out_of_teaching(split, self.book.in_sentences, most)
        self.content = Augmentation(split, without, (), seed, most)
        self.curriculum = GraphCurriculum(self.content, self.book, DEFAULTS.phrase, DEFAULTS.skills)


class Examiner:
    """Asks what the report of `teach` asks, on a clock that stands still meanwhile."""

    def __init__(self, sheet: Sheet, every: float) -> None:
        judge, self._every = Judge.of(sheet.content.split, sheet.book.templates), every
        on_graph = teach_queries.about_the_graph(sheet.content, sheet.book, judge)
        self._asked = [each for each in on_graph if each.name == "taught_unseen"]
        self._asked.append(teach_queries.ordinary(chat=True))
        self._tokenizer = BASE.tokenizer()
        self._base_bits = self._bits(load_frozen(BASE))
        self.points: list[Point] = []
        self._began = time.process_time()

    @property
    def seconds(self) -> float:
        return time.process_time() - self._began

    @property
    def is_due(self) -> bool:
        return self.seconds >= self._every * (len(self.points) + 1)

    def _bits(self, model: Any) -> float:
        text = general_text.passages(general_text.read_pieces("shipped"))
        return general_text.bits_per_byte(
            evaluate(model, self._tokenizer, [text]).records[text.name]
        )

    def measure(self, step: int, get_model: Callable[[], Any]) -> None:
        seconds, model = self.seconds, get_model()
        rise, settings = self._bits(model) - self._base_bits, ProbeSettings(precision=PRECISION)
        found = evaluate(model, self._tokenizer, self._asked, settings).records
        unseen, ordinary = (fmean(r["generated_correct"] for r in own) for own in found.values())
        point = {"seconds": seconds, "step": step, "unseen": unseen, "ordinary": ordinary}
        self.points.append(point | {"rise": rise})
        print(self.points[-1], flush=True)
        self._began = time.process_time() - seconds


def ours(seed: int) -> list[Point]:
    sheet, steps = Sheet(seed), count(1)
    judge = Examiner(sheet, EVERY["teach"])

    def probe(model: Any) -> dict[str, Any]:
        step = next(steps)
        if judge.is_due:
            judge.measure(step, lambda: model)
        return {}

    settings = DEFAULTS.train.for_training(gpus=0).model_copy(update={"probe_every": 1})
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch, "model")
        record = train(
            Training(sheet.curriculum, BASE, out, settings, seed, make_probe=lambda _: probe)
        )
        judge.measure(record["steps"], lambda: load_frozen(ModelRef(str(out))))
    return judge.points


def own_texts() -> list[Example]:
    """The base model's replies to ordinary questions, and its free text."""
    encoder = Encoder(BASE.tokenizer())
    sampler = Sampler(precision.freeze(load_frozen(BASE), PRECISION), encoder, PRECISION)
    prompts = replay_prompts(encoder, REPLAY_POOL, 0)
    torch.manual_seed(0)
    written = decode(
        sampler.runner(prompts, REPLAY_TOKENS),
        prompts,
        REPLAY_TOKENS,
        lambda _, ids: ids[-1] in sampler.ends,
        lambda scores, *_: draw_tokens(scores.exp(), torch.rand(len(scores), 1))[:, 0].tolist(),
    )
    return [
        Example(prompt + own, (False,) * len(prompt) + (True,) * len(own))
        for prompt, own in zip(prompts, written, strict=True)
    ]


def batches(sheet: Sheet, steps: int, replayed: list[Example]) -> list[list[Example]]:
    """Each answer once an epoch, in a fresh wording. Batches are of like rows, to pad little."""
    curriculum, size, rng, found = sheet.curriculum, BATCH, random.Random(sheet.content.seed), []
    tokenize = ExposureTokenizer(curriculum.sample, Encoder(BASE.tokenizer()), "answers")
    epochs = count()
    while len(found) < steps:
        number = next(epochs)
        rows = [
            curriculum.exposure(at, number * unit.answers + turn)[0]
            for at, unit in enumerate(curriculum.units)
            for turn in range(unit.answers)
        ]
        epoch = [sentence.example for sentence in tokenize(rows)]
        epoch += rng.sample(epoch, -len(epoch) % size)
        rng.shuffle(epoch)
        epoch.sort(key=lambda example: len(example.ids) // 16)
        cut = [epoch[at : at + size] for at in range(0, len(epoch), size)]
        found += rng.sample(cut, len(cut))
    return [own + rng.sample(replayed, REPLAYED if replayed else 0) for own in found[:steps]]


def run_trl(
    peer: Peer, rate: float, work: list[list[Example]], goes_on: Callable[[int, Any], bool]
) -> list[float]:
    """Each step's loss. The loss is on the answers alone, as ours is."""
    from datasets import Dataset
    from peft import LoraConfig
    from transformers import PrinterCallback, TrainerCallback
    from trl import SFTConfig, SFTTrainer

    class Quicker(SFTTrainer):
        """TRL's own loss is written for GPUs, and on a CPU it takes over half of a step."""

        def compute_loss(self, model: Any, inputs: Any, **_: Any) -> torch.Tensor:
            plain, labels = model.get_base_model() if peer.lora else model, inputs["labels"][:, 1:]
            with torch.autocast("cpu", torch.bfloat16, enabled=PRECISION == "bf16"):
                states = plain.model(inputs["input_ids"][:, :-1], use_cache=False)[0]
                logits = plain.lm_head(states[labels >= 0])
            return torch.nn.functional.cross_entropy(logits.float(), labels[labels >= 0])

    class Stopping(TrainerCallback):
        def on_step_end(self, _: Any, state: Any, control: Any, model: Any, **__: Any) -> None:
            control.should_training_stop |= not goes_on(state.global_step, model)

    rows = [example for batch in work for example in batch]
    columns = {
        "input_ids": [list(each.ids) for each in rows],
        "assistant_masks": [list(map(int, each.targets)) for each in rows],
    }
    model = load_model(BASE)
    model.set_attn_implementation("eager" if PRECISION == "bf16" else "sdpa")  # The quicker one.
    with tempfile.TemporaryDirectory() as scratch:
        config = SFTConfig(
            scratch,
            max_steps=len(work),
            per_device_train_batch_size=len(work[0]),
            train_sampling_strategy="sequential",
            learning_rate=rate,
            lr_scheduler_type="constant_with_warmup",
            warmup_steps=5,
            optim="adamw_torch_fused",
            use_cpu=True,
            bf16=PRECISION == "bf16",
            gradient_checkpointing=False,
            logging_steps=1,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        adapter = LoraConfig(r=LORA_RANK, lora_alpha=LORA_RANK, target_modules="all-linear")
        trainer = Quicker(
            model,
            config,
            train_dataset=Dataset.from_dict(columns),
            processing_class=BASE.tokenizer(),
            peft_config=adapter if peer.lora else None,
            callbacks=[Stopping()],
        )
        trainer.remove_callback(PrinterCallback)
        trainer.train()
    return [line["loss"] for line in trainer.state.log_history if "loss" in line]


def sweep(lora: bool) -> dict[str, float]:
    """For each learning rate, the mean loss over the last third of a trial."""
    work, found = batches(Sheet(TUNING_SEED), TRIAL_STEPS, []), {}
    for rate in RATES[lora]:
        losses = run_trl(Peer(lora, replay=False), rate, work, lambda *_: True)
        found[str(rate)] = fmean(losses[-TRIAL_STEPS // 3 :])
        print(f"rate {rate}: loss {found[str(rate)]:.3f}", flush=True)
    return found


def theirs(peer: Peer, rate: float, seed: int, seconds: float) -> list[Point]:
    sheet = Sheet(seed)
    work = batches(sheet, int(seconds / 3), own_texts() if peer.replay else [])
    judge = Examiner(sheet, EVERY["peer"])

    def saved(model: Any) -> Any:
        with tempfile.TemporaryDirectory() as scratch:
            model.save_pretrained(scratch)
            BASE.tokenizer().save_pretrained(scratch)
            return precision.freeze(load_frozen(ModelRef(scratch)), PRECISION)

    def goes_on(step: int, model: Any) -> bool:
        is_over = judge.seconds >= seconds or step == len(work)
        if is_over or judge.is_due:
            judge.measure(step, lambda: saved(model))
            return not is_over and judge.points[-1]["unseen"] < GOAL
        return True

    run_trl(peer, rate, work, goes_on)
    return judge.points


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--only", nargs="+", choices=["teach", *PEERS], default=["teach", *PEERS])
    parser.add_argument("--minutes", type=float, default=60, help="of CPU time for each peer")
    parser.add_argument("--rate", type=float, help="in place of the trial's, if that one diverges")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    describe("trl", "peft")
    options.out.mkdir(parents=True, exist_ok=True)

    def once(name: str, function: Callable[..., Any], *arguments: Any) -> Any:
        if not (path := options.out / f"{name}.json").exists():
            print(name, flush=True)
            path.write_text(json.dumps(isolated(function, *arguments)))
        return json.loads(path.read_text())

    curves = {}
    for name in options.only:
        if peer := PEERS.get(name):
            losses, _ = once(f"sweep-{'lora' if peer.lora else 'full'}", sweep, peer.lora)
            rate = options.rate or float(min(losses, key=losses.get))
            work = theirs, peer, rate, options.seed, 60 * options.minutes
        curves[name], peak = once(name, *(work if peer else (ours, options.seed)))
        last = curves[name][-1]
        print(
            f"{name}{f' at {rate}' if peer else ''}: {last['unseen']:.1%} in unseen wordings after "
            f"{last['seconds'] / 60:.1f} minutes and {last['step']} steps; {peak:.1f} GB; general "
            f"text {last['rise']:+.3f} bits a byte; ordinary questions {last['ordinary']:.0%}"
        )
    draw(curves, options.out / "peers.png")


if __name__ == "__main__":
    main()
