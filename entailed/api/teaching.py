"""Teaching a graph's facts: phrase, finetune and probe, with defaults that keep a model whole."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from entailed.api.arguments import on_device
from entailed.api.sources import Source, default_out, part_keywords, paths_of, read_facts
from entailed.api.teach_settings import DEFAULT_MODEL, train_settings, uses_adamw
from entailed.display import Update, duration, progress_bars, say, stage
from finetune.models.model_ref import ModelRef
from finetune.output_dir import FINETUNED, TAUGHT
from finetune.settings import TrainSettings
from kg.closure import close
from kg.common import files
from kg.common.errors import InputError, log
from kg.common.settings import validate
from kg.constraints import compile_rules, parse
from kg.graph import Graph, in_order
from kg.index import Index
from kg.split import Split
from phrasing.content.varied import MAX_FACTS, Syllabus
from phrasing.corpora.chat import has_template
from phrasing.corpora.corpus import Corpus
from phrasing.corpora.leaks import check_no_leak
from phrasing.corpora.styles import chat_rows, for_style, varied_rows
from phrasing.sentences.descriptions import warn_of_wording
from phrasing.sentences.language import in_one_language
from phrasing.sentences.templates import Templates
from phrasing.tokens.encoder import Encoder
from probes.settings import ProbeSettings

if TYPE_CHECKING:
    from finetune.pipeline import TokenizedCorpus
    from probes.exam import Exam

_TOKENS_A_QUERY = 25


@on_device
def teach(
    graph: Source,
    *,
    model: files.PathLike = DEFAULT_MODEL,
    out: files.PathLike | None = None,
    templates: files.PathLike | None = None,
    chat: bool | None = None,
    check: Source | None = None,
    revision: str | None = None,
    trust_remote_code: bool = False,
    device: str | None = None,
    seed: int = 0,
    force: bool = False,
    **settings: Any,
) -> Path:
    """Teach a file's or a graph's facts, or a split's training facts, into `out`. It resumes.

    `chat` is whether to use the model's chat template: by default, if it knows one. `check` is a
    graph to probe before and after, for what is forgotten. `settings` are the options of
    `import_graph` and the keys of docs/training.md. The figures are in `teach.json`.
    """
    validate(TrainSettings, part_keywords(settings)[1], "teach")
    if seed < 0:
        raise InputError(f"--seed must be 0 or more, not {seed}")
    out = default_out(graph, "model") if out is None else Path(out)
    if force or not (out / "started.json").exists():
        inputs = [*paths_of(graph, settings), templates, check]
        replace(FINETUNED, names=(*FINETUNED.names, *TAUGHT)).check(out, force, inputs)
    facts, settings = read_facts(graph, settings, seed)
    split, adamw = _with_what_follows(facts), uses_adamw(settings, out, force)
    syllabus = Syllabus(split, [] if adamw else ["forked-paths"], seed=seed)
    wording = for_style(in_one_language(Templates.load(templates), split), split, "varied")
    warn_of_wording(wording, split)
    other = None if check is None else read_facts(check, {})[0]
    other = Split.whole(other) if isinstance(other, Graph) else other
    checked = train_settings(settings, adamw, syllabus.weight)
    source = ModelRef.given(model, revision, trust_remote_code)

    with progress_bars() as make_bar:
        with stage(make_bar("finding the model")):
            chat = _uses_chat(source, chat)
            from entailed.reporting import taught
            from finetune.models.devices import Processes
            from finetune.pipeline import train
            from probes.evaluate import watcher
            from probes.exam import Exam

        with stage(make_bar("phrasing the facts")):
            made = varied_rows(syllabus, wording, chat)
            rows = list(chat_rows(made, weighted=True, with_paths=not adamw) if chat else made)
            if not rows:
                raise InputError(
                    f"{templates}: is not in English and has no questions; give "
                    "`bank.questions`, or pass --no-chat"
                )
            corpus = Corpus.of(rows, str(out / "corpus.jsonl"))
            check_no_leak(corpus, split, wording)
            exam, sat = Exam(syllabus, wording, chat, seed, other), {}

        def ready(base: Any, data: "TokenizedCorpus") -> None:
            say(_plan(len(split.train), chat, base, data, checked, exam.size), stderr=True)
            sat["before"] = exam.sit(base, data.tokenizer, make_bar("asking before"), False)

        asking = ProbeSettings(chat=chat)
        record = train(
            corpus,
            source,
            out,
            checked,
            seed=seed,
            force=force,
            make_probe=partial(watcher, split, wording.changed(ask=None), asking, seed),
            ready=ready,
            more_files={"corpus.jsonl": lambda path: files.write_jsonl(path, rows)},
            progress=make_bar("training"),
            make_bar=make_bar,
        )
        result, processes = ModelRef(str(out), None, trust_remote_code), Processes()
        about: dict[str, Any] = {"split_hash": split.hash, "weights": result.resolve()}
        about |= {"questions_hash": exam.hash} | ({"check_hash": other.hash} if other else {})
        if not processes.on_main(lambda: taught.is_measured(out, about)):
            for moment, each in (("before", source), ("after", result)):
                sat[moment] = sat.get(moment) or _sit(exam, each, result, moment, make_bar)
            kept = ("model", "revision", "steps", "seed", "lessons", "learned")
            about |= {key: record[key] for key in kept if key in record}
            about |= {"facts": len(split.train), "chat": chat, "baselines": exam.baselines()}
            about["base_was_taught"] = _already_taught(source, split, wording)
            processes.on_main(lambda: taught.save(out, about, sat, split.entities))
    processes.on_main(lambda: taught.write_page(out, out / "report.html"))
    return out


def _uses_chat(source: ModelRef, asked: bool | None) -> bool:
    """Refuses a model that cannot be taught, or not in the form that was asked for."""
    source.resolve()
    if getattr(source.config(), "from_scratch", False):
        raise InputError(
            f"{source.name}: is a model from scratch, which reads no English; use finetune"
        )
    can_chat = has_template(source.tokenizer())
    if asked and not can_chat:
        raise InputError(f"--chat: the tokenizer of {source.name} has no chat template")
    if asked is not None or not can_chat:
        return bool(asked)
    from finetune.models.loading import load_model
    from finetune.models.turns import can_end_a_turn

    if can_end_a_turn(load_model(source), Encoder(source.tokenizer())):
        return True
    log.info("This model has never met its chat template, so it is taught in plain text.")
    return False


def _plan(
    facts: int,
    chat: bool,
    base: Any,
    data: "TokenizedCorpus",
    settings: TrainSettings,
    queries: int,
) -> str:
    from finetune.duration import Pace
    from finetune.models.devices import Processes

    processes = Processes()
    pace = Pace(base, processes.device, processes.count)
    seconds = pace.training(data.feed, settings, data.count_steps())
    seconds += pace.writing(2 * queries * _TOKENS_A_QUERY)
    is_open_ended = data.lessons and not settings.steps
    length = "until they are learned" if is_open_ended else f"in {data.count_steps():,} steps"
    form = ", through the chat template" if chat else ""
    return f"Teaching {facts:,} facts {length}{form}. That will take about {duration(seconds)}."


def _already_taught(base: ModelRef, split: Split, wording: Templates) -> int:
    """How many of the held-out facts the base model was trained on here."""
    from finetune.models.history import History
    from probes.contamination import trained_on

    return trained_on(History.of(base), split, list(split.held_out), wording).facts or 0


def _sit(
    exam: "Exam", source: ModelRef, result: ModelRef, moment: str, make_bar: Callable[[str], Update]
) -> Any:
    """With the result's tokenizer, which may have gained a start token."""
    from finetune.models.loading import load_model

    progress = make_bar(f"asking {moment}")
    progress(0, exam.size, "")
    return exam.sit(load_model(source), result.tokenizer(), progress, moment == "after")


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
