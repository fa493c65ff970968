"""The public functions that train or question a model. Each loads torch only when called."""

from collections.abc import Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any, NamedTuple

from entailed.api.arguments import as_split, listed, on_device
from entailed.api.parameters import taking
from entailed.api.sources import Source, as_stored, part_keywords, paths_of, read_facts
from entailed.display import progress_bar, progress_bars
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
from phrasing.corpora.corpus import Corpus
from phrasing.corpora.leaks import find_leak
from phrasing.sentences.phrasebook import Phrasebook, in_chat_form, stored_templates
from phrasing.sentences.templates import Templates
from phrasing.tokens.lexicon import sample_texts
from probes.chunk_cache import ChunkCache
from probes.fact_probe import FactProbe
from probes.judge import Judge
from probes.queries import along
from probes.result import PROBED, ProbeResult
from probes.settings import ProbeSettings
from probes.user_questions import NAME, Questions, read_questions, user_questions

if TYPE_CHECKING:
    from finetune.models.live import LiveModel


class Answer(NamedTuple):
    name: str
    id: str
    log_prob: float
    truth: str | None
    """"train", "held-out" or "other" if a split holds this answer, and "graph" if a graph does."""


@taking(Shape)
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
    """Make a small untrained model, with a token for each of a split's names.

    Args:
        split: A split.
        out: The folder to write.
        architecture: transformer, gru, lstm or mamba.
        templates: The wording that it is to read.
        **shape: The other keys of docs/scratch.md.

    Returns:
        The model's folder, for `finetune` and `probe`.

    Example:
        split = entailed.split(entailed.world("family", entities=64))
        entailed.scratch(split, out="untrained", architecture="gru")
    """
    checked = validate(Shape, {"architecture": architecture, **shape}, "scratch")
    given, split = split, as_split(split)
    wording = Phrasebook.for_corpus(Templates.load(templates), split).templates
    if Path(out, "started.json").exists():
        raise InputError(f"{out}: holds a finetuned model; choose another --out")
    UNTRAINED.check(out, force, [given, templates])
    from finetune.models.scratch.untrained import save_new

    texts = sample_texts(split.entities, split.relations, wording)
    save_new(Path(out), checked, texts, wording, seed)
    return Path(out)


@on_device
@taking(TrainSettings)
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
    """Finetune a causal language model. Repeat the call to resume.

    Args:
        corpus: JSON Lines with `text` or `messages`. In Python also a `datasets.Dataset`, or a
            list of such rows.
        model: A Hugging Face name, or a folder. In Python also a loaded model, which is left as it
            is.
        tokenizer: That of a loaded model. It is found by the model's name unless given.
        out: The folder to write, or to resume.
        split: A split to probe during training, for the log alone.
        **settings: The other keys of docs/training.md.

    Returns:
        The model's folder.

    Example:
        corpus = entailed.phrase("ferries", style="varied", out="corpus.jsonl")
        entailed.finetune(corpus, model="EleutherAI/pythia-14m", out="model", steps=200, lr=1e-3)
    """
    checked = validate(TrainSettings, settings, "finetune")
    if bool(checked.probe_every) != (split is not None):
        raise InputError("a probe during training needs both --split and --probe-every")
    if seed < 0:
        raise InputError(f"--seed must be 0 or more, not {seed}")
    rows = Corpus.load(Path(corpus))
    from finetune.pipeline import Training, train
    from probes.monitor import monitor

    make_probe = None
    if split is not None:
        probed, templates = as_split(split), stored_templates(rows.wordings, rows.label)
        phrasebook = Phrasebook(templates, chat=rows.forms == ["chat"])
        make_probe = partial(monitor, probed, phrasebook, ProbeSettings(), seed)
        if leak := find_leak(rows, probed, phrasebook.wordings(probed)[0]):
            log.warning(f"{leak}, so the probes' held-out accuracy is not inference.")
    source = ModelRef.given(model, revision, trust_remote_code)
    inputs = [corpus, split]
    with progress_bars() as make_bar:
        train(Training(rows, source, Path(out), checked, seed, force, inputs, make_probe), make_bar)
    return Path(out)


@on_device
@taking(FileSettings, without=["tokenizer"])
@taking(ProbeSettings)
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
    questions: files.PathLike | None = None,
    templates: files.PathLike | None = None,
    chat: bool | None = None,
    revision: str | None = None,
    trust_remote_code: bool = False,
    device: str | None = None,
    seed: int = 0,
    force: bool = False,
    **settings: Any,
) -> ProbeResult:
    """Rank every name for each fact: as the model was trained, or else in plain wordings.

    Args:
        split: What `import` reads, a graph, a split, or a sample: ferries or paintings.
        model: A Hugging Face name, or a folder. In Python also a loaded model.
        tokenizer: A model of whose tokenizer invented names should be one token. In Python also the
            tokenizer of a loaded model.
        out: The folder to write.
        facts: Of a split: held-out (the default) or train.
        relations: Ask only about this relation.
        wordings: Of several wordings, ask only in this one, counted from 0.
        score: answer; sentence, the default in a graph's own wordings; or bare-sentence.
        normalize: Also rank by length and by the answer's prior.
        questions: Your own test, with the columns question and answer.
        templates: A file of wordings, or natural, possessive, plain, unseen or symbolic.
        chat: Ask through the chat template: as the model was taught unless given.
        **settings: The other keys of docs/probing.md.

    Returns:
        The metrics, and a record of each query.

    Example:
        result = entailed.probe("paintings", model="HuggingFaceTB/SmolLM2-135M", typed=True)
        print(result.accuracy)
    """
    reading, settings = part_keywords(settings)
    checked = validate(ProbeSettings, settings | {"chat": chat or False}, "probe")
    stored = as_stored(split)
    read = paths_of(split, reading) if stored is None else []
    folder = str(Path(stored).resolve()) if isinstance(stored, str | PathLike) else None
    split, tokenizer = _facts_and_tokenizer(split, tokenizer, reading, seed)
    if isinstance(split, Graph):
        if facts not in (None, "train"):
            raise InputError(f"--facts {facts} needs a split; a graph is probed whole")
        split, facts = Split.whole(split), "all"
    if normalize and checked.top:
        raise InputError("--normalize scores every name, and so cannot go with --top")
    if out is not None:
        PROBED.check(out, force, [*read, templates, questions, checked.general_text])
    own_test = [] if questions is None else read_questions(questions)
    from finetune.models.devices import Processes
    from finetune.models.live import opened

    with (
        opened(model, tokenizer, revision, trust_remote_code) as found,
        progress_bar("probing") as progress,
    ):
        if templates is None and split.source.get("templates"):
            phrasebook = Phrasebook.of_graph(split, in_chat_form(found.training, chat))
        else:
            phrasebook = _phrasebook(found, split, templates, chat)
        numbers = [wordings] if isinstance(wordings, int) else list(wordings)
        choices = facts or "held-out", seed, score, listed(relations), numbers, normalize
        cache = None
        if out is not None and tokenizer is None and not hasattr(model, "parameters"):
            asked = split.hash, split.source, phrasebook.templates.table, phrasebook.chat, choices
            cache = ChunkCache(Path(out), [found.name, found.revision, asked, checked.model_dump()])
        result = FactProbe(split, phrasebook, checked, *choices).run(found, progress, cache=cache)
        if own_test:
            result.metrics["questions"] = _own_test(found, own_test, split, phrasebook, chat)
    result.metrics["split"] = folder
    if out is not None:
        Processes().on_main(lambda: result.save(out, force=force))
    if cache:
        Processes().on_main(cache.remove)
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
    """Show the likeliest names for one question, and where the true ones stand.

    Args:
        split: What `import` reads, a graph, a split, or a sample: ferries or paintings.
        subject: An id or a name.
        relation: A relation, or a path such as manager/manager or ^manager.
        model: A Hugging Face name, or a folder. In Python also a loaded model.
        tokenizer: As in `probe`.
        templates: A file of wordings, or natural, possessive, plain, unseen or symbolic.
        typed: Rank only the relation's known objects.
        chat: Ask through the chat template: as the model was taught unless given.

    Returns:
        Every name, the likeliest first, with its `name`, `id`, `log_prob` and `truth`.

    Example:
        answers = entailed.ask("ferries", "Grey Marram", "captain", model="EleutherAI/pythia-14m")
        print(answers[0])
    """
    validate(FileSettings, part_keywords(options)[1], "ask")
    facts, tokenizer = _facts_and_tokenizer(split, tokenizer, options, seed)
    split = Split.whole(facts) if isinstance(facts, Graph) else facts
    steps = parse_path(relation, split.relations)
    subject = find_entity(split.entities, subject)
    from finetune.models.live import opened
    from probes.candidate_scores import path_scores

    with opened(model, tokenizer, revision, trust_remote_code) as found:
        phrasebook = _phrasebook(found, split, templates, chat)
        scores = path_scores(found, split, phrasebook, typed, subject, steps)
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


def _phrasebook(
    model: "LiveModel", split: Split, templates: files.PathLike | None, chat: bool | None
) -> Phrasebook:
    """Warns if a model that was trained here met none of the facts in the words that it gets."""
    from probes.contamination import count_rows

    phrasebook = Phrasebook.for_model(model.training, model.name, split, templates, chat)
    if templates is None and model.history.corpora:
        asked = phrasebook.wordings(split)[0]
        met = count_rows(model.history, split.train[:1000], split, asked)
        if not (met and model.training.get("templates")):
            log.warning(
                "The model was trained on none of these facts in the words that it is asked "
                "in. If its corpus has another wording, give that as --templates."
            )
    return phrasebook


def _own_test(
    model: "LiveModel",
    questions: Questions,
    split: Split,
    phrasebook: Phrasebook,
    chat: bool | None,
) -> dict[str, Any]:
    """Free text is put to a model as `chat` would put it, unless another form is asked for."""
    from probes.evaluate import evaluate

    templates = phrasebook.templates
    if not templates.is_symbolic and "bank" not in templates.table:
        templates = phrasebook.with_bank(split).templates
    in_chat = model.talks_in_chat if chat is None else chat
    asked = user_questions(questions, in_chat, Judge.of(split, templates))
    records = evaluate(model.weights, model.tokenizer, [asked]).records[NAME]
    accuracy = fmean(record["generated_correct"] for record in records)
    return {"queries": len(records), "accuracy": accuracy, "records": records}


def _facts_and_tokenizer(
    source: Source, tokenizer: Any, options: dict[str, Any], seed: int
) -> tuple[Graph | Split, Any]:
    """A loaded tokenizer is the model's. One that is named is `import`'s, for invented names."""
    if isinstance(tokenizer, str | PathLike):
        return read_facts(source, options | {"tokenizer": tokenizer}, seed)[0], None
    return read_facts(source, options, seed)[0], tokenizer


def metric() -> Any:
    """Load filtered accuracy as an `evaluate` metric, with no network.

    Returns:
        A metric that takes each query's scores, and the indices of its true answers. The first
        index is that of the answer that is asked about.

    Example:
        entailed.metric().compute(predictions=[[3.0, 2.0, 1.0, 0.0]], references=[[2, 0, 1]])
    """
    import evaluate

    return evaluate.load(str(Path(__file__).with_name("filtered_accuracy.py")))
