"""The public functions that train or question a model. Each loads torch only when called."""

from functools import partial
from os import fspath
from pathlib import Path
from typing import Any, NamedTuple

from entailed.display import progress_bar
from entailed.graphs import as_split
from finetune.models.shape import Shape
from finetune.models.source import Source
from finetune.settings import TrainSettings
from kg import files
from kg.errors import InputError
from kg.graph import Fact, check_relations, find_entity
from kg.settings import validate
from kg.split import Split
from phrasing.corpus import read_wordings, wording_of
from phrasing.lexicon import sample_texts
from phrasing.templates import Templates
from probes.queries import choose_facts
from probes.result import ProbeResult
from probes.settings import ProbeSettings


class Answer(NamedTuple):
    name: str
    id: str
    log_prob: float
    truth: str | None
    """"train", "held-out" or "other" if the split holds this answer."""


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
    split, wording = as_split(split), Templates.load(templates)
    files.check_free(Path(out), force)
    if Path(out, "started.json").exists():
        raise InputError(f"{out}: holds a finetuned model; choose another --out")
    from finetune.models.scratch import save_new

    texts = sample_texts(split.entities, split.relations, wording)
    save_new(Path(out), checked, texts, wording, seed)
    return Path(out)


def finetune(
    corpus: files.PathLike,
    *,
    model: files.PathLike,
    out: files.PathLike,
    split: Split | files.PathLike | None = None,
    revision: str | None = None,
    trust_remote_code: bool = False,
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
    files.digest_file(Path(corpus))  # A missing file need not wait for torch to load.
    from finetune.job import train
    from probes.job import watcher

    make_probe = None
    if split is not None:
        templates = wording_of(read_wordings(Path(corpus)), fspath(corpus))
        make_probe = partial(watcher, as_split(split), templates, ProbeSettings(), seed)
    source = Source(fspath(model), revision, trust_remote_code)
    with progress_bar("training") as progress:
        train(
            Path(corpus),
            source,
            Path(out),
            checked,
            seed=seed,
            force=force,
            make_probe=make_probe,
            progress=progress,
        )
    return Path(out)


def probe(
    split: Split | files.PathLike,
    *,
    model: files.PathLike,
    out: files.PathLike | None = None,
    facts: str = "held-out",
    templates: files.PathLike | None = None,
    revision: str | None = None,
    trust_remote_code: bool = False,
    seed: int = 0,
    force: bool = False,
    **settings: Any,
) -> ProbeResult:
    """Rank every name for each "held-out" or "train" fact. `settings`: see docs/probing.md."""
    checked = validate(ProbeSettings, settings, "probe")
    folder = None if isinstance(split, Split) else str(Path(split).resolve())
    split = as_split(split)
    choose_facts(split, facts, None, seed)
    wording = None if templates is None else Templates.load(templates)
    if out is not None:
        files.check_free(Path(out), force)
    from probes.job import LoadedModel

    loaded = LoadedModel(
        Source(fspath(model), revision, trust_remote_code), split, checked, wording
    )
    with progress_bar("probing") as progress:
        result = loaded.probe(facts, checked.limit, seed, progress)
    result.metrics["split"] = folder
    if out is not None:
        loaded.processes.on_main(lambda: result.save(out, force=force))
    return result


def ask(
    split: Split | files.PathLike,
    subject: str,
    relation: str,
    *,
    model: files.PathLike,
    templates: files.PathLike | None = None,
    typed: bool = False,
    chat: bool = False,
    revision: str | None = None,
    trust_remote_code: bool = False,
) -> list[Answer]:
    """Every name as an answer to one question, likeliest first."""
    split = as_split(split)
    check_relations([relation], split.relations)
    subject = find_entity(split.entities, subject)
    wording = None if templates is None else Templates.load(templates)
    from probes.job import LoadedModel

    source = Source(fspath(model), revision, trust_remote_code)
    loaded = LoadedModel(source, split, ProbeSettings(typed=typed, chat=chat), wording)
    parts = {"train": split.train, "held-out": split.held_out, "other": split.other}
    truth = {fact: label for label, facts in parts.items() for fact in facts}
    answers = [
        Answer(split.entities[entity], entity, score, truth.get(Fact(subject, relation, entity)))
        for entity, score in loaded.prober.scores(loaded.model, subject, relation).items()
    ]
    return sorted(answers, key=lambda answer: -answer.log_prob)


def metric() -> Any:
    """Filtered accuracy as an `evaluate` metric. It loads from this package, with no network."""
    import evaluate

    return evaluate.load(str(Path(__file__).with_name("filtered_accuracy.py")))
