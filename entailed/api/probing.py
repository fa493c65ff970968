"""The public functions that question a model. Each loads torch only when called."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from entailed.api.arguments import checked, listed, on_device
from entailed.api.parameters import taking
from entailed.api.sources import Source, as_stored, part_keywords, paths_of, read_facts
from entailed.probing import ProbeRequest, phrasebook_for
from entailed.reporting.curve import CURVE, ProbeCurve
from finetune.models.sources.checkpoints import by_step, series
from finetune.models.sources.model_ref import ModelRef
from kg.common import files
from kg.common.errors import InputError
from kg.common.settings import validate
from kg.constraints import parse_path
from kg.graph import Graph, find_entity
from kg.settings import FileSettings
from kg.split import Split
from probes.queries import along
from probes.replies.user_questions import read_questions
from probes.result import PROBED, ProbeResult
from probes.settings import ProbeSettings

Models = files.PathLike | Sequence[files.PathLike] | Any


class Answer(NamedTuple):
    name: str
    id: str
    log_prob: float
    truth: str | None
    """"train", "held-out" or "other" if a split holds this answer, and "graph" if a graph does."""


@on_device
@taking(FileSettings, without=["tokenizer"])
@taking(ProbeSettings)
def probe(
    split: Source,
    *,
    model: Models,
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
    revision: str | Sequence[str] | None = None,
    trust_remote_code: bool = False,
    device: str | None = None,
    seed: int = 0,
    force: bool = False,
    **settings: Any,
) -> Any:
    """Rank every name for each fact: as the model was trained, or else in plain wordings.

    Args:
        split: What `import` reads, a graph, a split, or a sample: ferries or paintings.
        model: A Hugging Face name, a folder, or a folder of checkpoints. In Python also a loaded
            model.
        revision: The model's branch, tag or commit on the hub.
        tokenizer: A model of whose tokenizer invented names should be one token. In Python also the
            tokenizer of a loaded model.
        out: The folder to write.
        facts: Of a split: held-out or train. The default is held-out, or both if it has controls.
        relations: Ask only about this relation.
        wordings: Of several wordings, ask only in this one, counted from 0.
        score: answer; sentence, the default in a graph's own wordings; or bare-sentence.
        normalize: Also rank by length and by the answer's prior.
        questions: Your own test, with the columns question and answer.
        templates: A file of wordings, or natural, possessive, plain, unseen or symbolic.
        chat: Ask through the chat template: as the model was taught unless given.
        **settings: The other keys of docs/probing.md.

    Returns:
        A `ProbeResult`, with the metrics and a record of each query. Several models or revisions
        give a `ProbeCurve`.

    Example:
        result = entailed.probe("paintings", model="HuggingFaceTB/SmolLM2-135M", typed=True)
        print(result.accuracy)
    """
    reading, settings = part_keywords(settings)
    wanted = checked(ProbeSettings, settings | {"chat": chat or False}, "probe")
    stored = as_stored(split)
    read = paths_of(split, reading) if stored is None else []
    split, tokenizer = _facts_and_tokenizer(split, tokenizer, reading, seed)
    if isinstance(split, Graph):
        if facts not in (None, "train"):
            raise InputError(f"--facts {facts} needs a split; a graph is probed whole")
        split, facts = Split.whole(split), "all"
    if normalize and wanted.top:
        raise InputError("--normalize scores every name, and so cannot go with --top")
    models = series(model, revision)
    if out is not None:
        kind = CURVE if models[1:] else PROBED
        kind.check(out, force, [*read, templates, questions, wanted.general_text])
    request = ProbeRequest(
        split,
        str(Path(stored).resolve()) if isinstance(stored, str | PathLike) else None,
        wanted,
        facts,
        seed,
        score,
        listed(relations),
        [wordings] if isinstance(wordings, int) else list(wordings),
        normalize,
        [] if questions is None else read_questions(questions),
        templates,
        chat,
    )
    from finetune.models.devices import Processes
    from finetune.models.sources.live import opened

    def run(model: Any, revision: str | None, label: str, folder: Any = None) -> ProbeResult:
        with opened(model, tokenizer, revision, trust_remote_code) as found:
            return request.run(found, label, folder)

    result: ProbeResult | ProbeCurve
    if models[1:]:
        sources = by_step([ModelRef.given(*each, trust_remote_code) for each in models])
        for source in sources.values():
            source.resolve()
        result = ProbeCurve(
            {at: run(each.name, each.revision, f"probing {at}") for at, each in sources.items()}
        )
    else:
        can_resume = tokenizer is None and not hasattr(models[0][0], "parameters")
        result = run(*models[0], "probing", out if can_resume else None)
    if out is not None:
        Processes().on_main(lambda: result.save(out, force=force))
        Processes().on_main(request.remove_caches)
    return result


@on_device
@taking(FileSettings, without=["tokenizer"])
def ask(
    split: Source,
    subject: str,
    relation: str,
    *,
    model: files.PathLike | Any,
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
    from finetune.models.sources.live import opened
    from probes.ranking.candidate_scores import path_scores

    with opened(model, tokenizer, revision, trust_remote_code) as found:
        phrasebook = phrasebook_for(found, split, templates, chat)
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
