"""Teaching a graph's facts: phrase, finetune and probe, with defaults that keep a model whole."""

import math
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from entailed.api.arguments import as_facts, on_device
from entailed.display import duration, progress_bars, say
from finetune.models.model_ref import ModelRef
from finetune.output_dir import FINETUNED, TAUGHT
from finetune.settings import TrainSettings
from kg.closure import close
from kg.common import files
from kg.common.errors import InputError
from kg.common.settings import validate
from kg.constraints import compile_rules, parse
from kg.graph import Graph, in_order
from kg.index import Index
from kg.split import Split
from phrasing.chat import has_template
from phrasing.corpus import Corpus
from phrasing.describing import warn_of_wording
from phrasing.leaks import check_no_leak
from phrasing.styles import chat_rows, for_style, varied_rows
from phrasing.templates import Templates
from phrasing.varied import MAX_FACTS, Syllabus
from probes.settings import ProbeSettings

if TYPE_CHECKING:
    from finetune.pipeline import TokenizedCorpus

DEFAULTS: dict[str, Any] = {
    "batch_size": 16,
    "relative_lr": 0.07,
    "weight_decay": 0.0,
    "warmup": 15,
    "decay": 0.6,
    "damp": 48,
    "loss": "answers",
    "precision": "fastest",
    "kl": 2.0,
    "kl_batch": 2,
    "kl_facts": 6,
    "kl_neighbours": 8,
    "train_layers": "60%:",
}
EXPOSURES = 33
"""How often training meets a lesson of weight 1."""
MIN_STEPS = 150
_TOKENS_A_QUERY = 25


@on_device
def teach(
    graph: Graph | Split | files.PathLike,
    *,
    model: files.PathLike,
    out: files.PathLike,
    templates: files.PathLike | None = None,
    chat: bool | None = None,
    check: Graph | Split | files.PathLike | None = None,
    revision: str | None = None,
    trust_remote_code: bool = False,
    device: str | None = None,
    seed: int = 0,
    force: bool = False,
    **settings: Any,
) -> Path:
    """Teach a graph's facts, or a split's training facts, into the folder `out`. It resumes.

    `chat` is whether to use the model's chat template: by default, if it has one. `check` is a
    graph to probe before and after, for what is forgotten. `settings` are the keys
    of docs/training.md. The figures before and after are in `teach.json`.
    """
    validate(TrainSettings, settings, "teach")
    if seed < 0:
        raise InputError(f"--seed must be 0 or more, not {seed}")
    out, split = Path(out), _with_what_follows(as_facts(graph))
    given, syllabus = Templates.load(templates), Syllabus(split, seed=seed)
    warn_of_wording(wording := for_style(given, split, "varied"), split)
    other = None if check is None else as_facts(check)
    other = Split.whole(other) if isinstance(other, Graph) else other
    checked = _settings(syllabus, settings)
    source = ModelRef.given(model, revision, trust_remote_code)
    if force or not (out / "started.json").exists():
        replace(FINETUNED, names=(*FINETUNED.names, *TAUGHT)).check(
            out, force, [graph, templates, check]
        )
    source.resolve()
    if getattr(source.config(), "from_scratch", False):
        raise InputError(f"{model}: is a model from scratch, which reads no English; use finetune")
    chat = has_template(source.tokenizer()) if chat is None else chat
    if chat and not has_template(source.tokenizer()):
        raise InputError(f"--chat: the tokenizer of {model} has no chat template")
    made = varied_rows(syllabus, wording, chat)
    rows = list(chat_rows(made, weighted=True) if chat else made)
    corpus = Corpus.of(rows, str(out / "corpus.jsonl"))
    check_no_leak(corpus, split, wording)

    from entailed.reporting import taught
    from finetune.duration import Pace
    from finetune.models.devices import Processes
    from finetune.models.loading import load_model
    from finetune.pipeline import train
    from probes.evaluate import watcher
    from probes.exam import Exam

    exam, processes, sat = Exam(syllabus, wording, chat, seed, other), Processes(), {}
    with progress_bars() as make_bar:

        def ready(base: Any, data: "TokenizedCorpus") -> None:
            pace = Pace(base, processes.device, processes.count)
            seconds = pace.training(data.feed, checked)
            seconds += pace.writing(2 * exam.size * _TOKENS_A_QUERY)
            say(
                f"Teaching {len(split.train):,} facts in {data.feed.count_steps():,} steps"
                f"{', through the chat template' if chat else ''}. "
                f"That will take about {duration(seconds)}.",
                stderr=True,
            )
            sat["before"] = exam.sit(base, data.tokenizer, make_bar("asking before"))

        record = train(
            corpus,
            source,
            out,
            checked,
            seed=seed,
            force=force,
            make_probe=partial(
                watcher, split, wording.changed(ask=None), ProbeSettings(chat=chat), seed
            ),
            ready=ready,
            more_files={"corpus.jsonl": lambda path: files.write_jsonl(path, rows)},
            progress=make_bar("training"),
        )
        result = ModelRef(str(out), None, trust_remote_code)
        about: dict[str, Any] = {"split_hash": split.hash, "weights": result.resolve()}
        about |= {"check_hash": other.hash} if other else {}
        if not processes.on_main(lambda: taught.is_measured(out, about)):
            for moment, each in (("before", source), ("after", result)):
                if moment not in sat:
                    bar = make_bar(f"asking {moment}")
                    sat[moment] = exam.sit(load_model(each), each.tokenizer(), bar)
            about |= {key: record[key] for key in ("model", "revision", "steps", "seed")}
            about |= {"facts": len(split.train), "chat": chat, "baselines": exam.baselines()}
            processes.on_main(lambda: taught.save(out, about, sat, split.entities))
    processes.on_main(lambda: taught.write_page(out, out / "report.html"))
    return out


def _with_what_follows(facts: Graph | Split) -> Split:
    """A split as it is, or a graph as the split that trains on all it states and implies."""
    if isinstance(facts, Split):
        return facts
    whole = Split.whole(facts)
    if not facts.facts:
        raise InputError("the graph holds no facts")
    if len(facts.facts) > MAX_FACTS:
        return whole
    rules = compile_rules(map(parse, facts.constraints), Index(facts.facts), facts.entities)
    return replace(whole, train=in_order([*facts.facts, *close(facts.facts, rules)]))


def _settings(syllabus: Syllabus, given: dict[str, Any]) -> TrainSettings:
    """The budget follows what there is to learn, unless the user gave one."""
    chosen = DEFAULTS | given
    if "lr" in given and "relative_lr" not in given:
        del chosen["relative_lr"]
    if chosen.get("steps") is None and chosen.get("tokens") is None:
        sentences = max(EXPOSURES * syllabus.weight, MIN_STEPS * DEFAULTS["batch_size"])
        chosen["steps"] = math.ceil(sentences / chosen["batch_size"])
    return validate(TrainSettings, chosen, "teach")
