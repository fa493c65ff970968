"""The public functions that train or question a model. Each loads torch only when called."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from entailed.api.arguments import as_split, listed, on_device, taking
from entailed.api.sources import Source, as_stored, part_keywords, paths_of, read_facts
from entailed.display import progress_bar
from finetune.models.model_ref import ModelRef
from finetune.models.scratch.shape import UNTRAINED, Shape
from finetune.settings import TrainSettings
from kg.common import files
from kg.common.errors import InputError, log
from kg.common.settings import validate
from kg.constraints import parse_path
from kg.graph import Graph, find_entity
from kg.settings import FileSettings
from kg.split import Split
from phrasing.corpora.chat import asks_in_chat
from phrasing.corpora.corpus import Corpus, wording_of
from phrasing.corpora.leaks import find_leak
from phrasing.sentences.bank import for_probe
from phrasing.sentences.descriptions import fitted, with_one_stop
from phrasing.sentences.templates import Templates
from phrasing.tokens.lexicon import sample_texts
from probes.journal import Journal
from probes.queries import along
from probes.result import PROBED, ProbeResult
from probes.settings import ProbeSettings


class Answer(NamedTuple):
    name: str
    id: str
    log_prob: float
    truth: str | None
    """"train", "held-out" or "other" if a split holds this answer, and "graph" if a graph does."""


def scratch(
    split: Split | files.PathLike,
    *,
    out: files.PathLike,
    architecture: str = "transformer",
    templates: files.PathLike = "symbolic",
    seed: int = 0,
    force: bool = False,
    **shape: int,
) -> Path:
    """Write an untrained model, for `finetune` and `probe`. `shape`: see docs/scratch.md."""
    checked = validate(Shape, {"architecture": architecture, **shape}, "scratch")
    given, split, wording = split, as_split(split), Templates.load(templates)
    (wording := fitted(with_one_stop(wording, split), split)).check_distinct(split.relations)
    if Path(out, "started.json").exists():
        raise InputError(f"{out}: holds a finetuned model; choose another --out")
    UNTRAINED.check(out, force, [given, templates])
    from finetune.models.scratch.untrained import save_new

    texts = sample_texts(split.entities, split.relations, wording)
    save_new(Path(out), checked, texts, wording, seed)
    return Path(out)


@on_device
def finetune(
    corpus: files.PathLike,
    *,
    model: files.PathLike,
    out: files.PathLike,
    split: Split | files.PathLike | None = None,
    revision: str | None = None,
    trust_remote_code: bool = False,
    device: str | None = None,
    seed: int = 0,
    force: bool = False,
    **settings: Any,
) -> Path:
    """Finetune a causal LM into the folder `out`, resuming if it was interrupted there.

    `settings` are the keys of docs/training.md. With `split`, its facts are probed every
    `probe_every` steps, for the log alone.
    """
    checked = validate(TrainSettings, settings, "finetune")
    if bool(checked.probe_every) != (split is not None):
        raise InputError("a probe during training needs both --split and --probe-every")
    if seed < 0:
        raise InputError(f"--seed must be 0 or more, not {seed}")
    rows = Corpus.load(Path(corpus))
    from finetune.pipeline import train
    from probes.evaluate import watcher

    make_probe = None
    if split is not None:
        templates = wording_of(rows.wordings, rows.label)
        asking = ProbeSettings(chat=rows.forms == ["chat"])
        make_probe = partial(watcher, probed := as_split(split), templates, asking, seed)
        if leak := find_leak(rows, probed, for_probe(templates, probed, asking.chat)[0]):
            log.warning(f"{leak}, so the probes' held-out accuracy is not inference.")
    source = ModelRef.given(model, revision, trust_remote_code)
    with progress_bar("training") as progress:
        train(
            rows,
            source,
            Path(out),
            checked,
            seed=seed,
            force=force,
            make_probe=make_probe,
            inputs=[corpus, split],
            progress=progress,
        )
    return Path(out)


@on_device
def probe(
    split: Source,
    *,
    model: Any,
    tokenizer: Any = None,
    out: files.PathLike | None = None,
    facts: str | None = None,
    relations: str | Sequence[str] = (),
    wordings: int | Sequence[int] = (),
    score: str | None = None,
    normalize: bool = False,
    templates: files.PathLike | None = None,
    revision: str | None = None,
    trust_remote_code: bool = False,
    device: str | None = None,
    seed: int = 0,
    force: bool = False,
    **settings: Any,
) -> ProbeResult:
    """Rank every name for a split's "held-out" (by default) or "train" facts, or for a graph's.

    `model` is a name, a folder or a loaded model; that one's `tokenizer` is found by its name
    unless given. `settings` are the keys of docs/probing.md and, for a file, `import_graph`'s.
    """
    reading, settings = part_keywords(settings)
    checked = validate(ProbeSettings, settings, "probe")
    stored = as_stored(split)
    read = paths_of(split, reading) if stored is None else []
    folder = str(Path(stored).resolve()) if isinstance(stored, str | PathLike) else None
    split, tokenizer = _facts_and_tokenizer(split, tokenizer, reading, seed)
    if isinstance(split, Graph):
        if facts not in (None, "train"):
            raise InputError(f"--facts {facts} needs a split; a graph is probed whole")
        split, facts = Split.whole(split), "all"
    facts = facts or "held-out"
    if normalize and checked.top:
        raise InputError("--normalize scores every name, and so cannot go with --top")
    wording = None if templates is None else Templates.load(templates)
    if out is not None:
        PROBED.check(out, force, [*read, templates, checked.general_text])
    own = wording is None and bool(split.source.get("templates"))
    numbers = [wordings] if isinstance(wordings, int) else list(wordings)
    from probes.asking import Asking

    asking = Asking(score, listed(relations), numbers, normalize, own)
    asking.facts(split, facts, None, seed)
    from finetune.models.live import opened
    from probes.evaluate import LoadedModel

    with (
        opened(model, tokenizer, revision, trust_remote_code) as found,
        progress_bar("probing") as progress,
    ):
        chat = asks_in_chat(found.training, checked.chat if "chat" in settings else None)
        checked, journal = checked.model_copy(update={"chat": chat}), None
        if out is not None and tokenizer is None and not hasattr(model, "parameters"):
            inputs = split.hash, split.source, wording and wording.table, found.training
            how = astuple(asking), checked.model_dump()
            journal = Journal(Path(out), [found.name, found.revision, inputs, how])
        wording = _as_trained(templates, split, found.training) or wording
        loaded = LoadedModel(found, split, checked, wording, own)
        result = loaded.probe(facts, checked.limit, seed, progress, asking=asking, journal=journal)
    result.metrics["split"] = folder
    if out is not None:
        loaded.processes.on_main(lambda: result.save(out, force=force))
    if journal:
        loaded.processes.on_main(journal.remove)
    return result


@on_device
@taking(FileSettings, without=["tokenizer"])
def ask(
    split: Source,
    subject: str,
    relation: str,
    *,
    model: Any,
    tokenizer: Any = None,
    templates: files.PathLike | None = None,
    typed: bool = False,
    chat: bool | None = None,
    revision: str | None = None,
    trust_remote_code: bool = False,
    device: str | None = None,
    seed: int = 0,
    **options: Any,
) -> list[Answer]:
    """Every name as an answer, likeliest first. `relation` may be a path: "manager/^manager"."""
    validate(FileSettings, part_keywords(options)[1], "ask")
    facts, tokenizer = _facts_and_tokenizer(split, tokenizer, options, seed)
    split = Split.whole(facts) if isinstance(facts, Graph) else facts
    steps = parse_path(relation, split.relations)
    subject = find_entity(split.entities, subject)
    wording = None if templates is None else Templates.load(templates)
    from finetune.models.live import opened
    from probes.evaluate import LoadedModel

    with opened(model, tokenizer, revision, trust_remote_code) as found:
        chat = asks_in_chat(found.training, chat)
        wording = _as_trained(templates, split, found.training) or wording
        loaded = LoadedModel(found, split, ProbeSettings(typed=typed, chat=chat), wording)
        scores = loaded.scores(subject, steps)
    reached = along(split, {(subject, relation): steps})
    parts = {"train": reached.train, "held-out": reached.held_out, "other": reached.other}
    truth = {fact.object: label for label, found in parts.items() for fact in found}
    if isinstance(facts, Graph):
        truth = dict.fromkeys(truth, "graph")
    answers = [
        Answer(split.entities[entity], entity, score, truth.get(entity))
        for entity, score in scores.items()
    ]
    return sorted(answers, key=lambda answer: -answer.log_prob)


def _as_trained(
    templates: files.PathLike | None, split: Split, training: dict[str, Any]
) -> Templates | None:
    """A file over the possessive sentences, if that is how the model met it, as in a recipe."""
    if templates is None:
        return None
    possessive = Templates.load(templates, "possessive")
    ways = possessive, with_one_stop(possessive, split)
    return possessive if any(way.table in training.get("templates", ()) for way in ways) else None


def _facts_and_tokenizer(
    source: Source, tokenizer: Any, options: dict[str, Any], seed: int
) -> tuple[Graph | Split, Any]:
    """A loaded tokenizer is the model's. One that is named is `import`'s, for invented names."""
    if isinstance(tokenizer, str | PathLike):
        return read_facts(source, options | {"tokenizer": tokenizer}, seed)[0], None
    return read_facts(source, options, seed)[0], tokenizer


@on_device
def chat(
    model: files.PathLike,
    questions: str | Iterable[str],
    *,
    max_tokens: int = 128,
    revision: str | None = None,
    trust_remote_code: bool = False,
    device: str | None = None,
) -> str | Iterator[str]:
    """The greedy reply to a question or, as they are read, to each of many."""
    if max_tokens < 1:
        raise InputError(f"--max-tokens must be at least 1, not {max_tokens}")
    from probes.evaluate import load_replier

    replier = load_replier(ModelRef.given(model, revision, trust_remote_code))

    def reply(question: str) -> str:
        if not question.strip():
            raise InputError("the question is empty")
        return replier.replies([question], max_tokens)[0]

    return reply(questions) if isinstance(questions, str) else map(reply, questions)


def metric() -> Any:
    """Filtered accuracy as an `evaluate` metric. It loads from this package, with no network."""
    import evaluate

    return evaluate.load(str(Path(__file__).with_name("filtered_accuracy.py")))
