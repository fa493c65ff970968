"""The public functions that teach a model a graph's facts, and that talk to it."""

import shlex
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from entailed.api.arguments import on_device
from entailed.api.parameters import taking
from entailed.api.sources import Source, default_out, part_keywords, parts_of, paths_of, read_facts
from entailed.display import progress_bars
from entailed.studies.facts.teaching import known_facts
from entailed.studies.facts.teaching.job import Inputs, TeachJob, to_teach
from entailed.studies.facts.teaching.settings import DEFAULT_MODEL, TeachSettings
from finetune.models.sources.model_ref import ModelRef
from finetune.output_dir import FINETUNED, TAUGHT
from finetune.settings import TrainSettings
from kg.common import files
from kg.common.errors import InputError, unknown
from kg.common.settings import keys_of, validate
from kg.graph import Graph
from kg.settings import FileSettings
from kg.split import Split
from phrasing.sentences.phrasebook import stored_templates
from phrasing.sentences.templates import Templates
from probes.replies.reply_check import CheckedReply, ReplyCheck
from probes.replies.user_questions import read_questions

_OWN_KEYS = {
    name: key
    for key in keys_of(TeachSettings)
    if key.startswith(("train.", "phrase.", "skills.")) and key != "phrase.templates"
    for name in (key, key.partition(".")[2])
}
"""The settings that `teach` takes, with their table or without."""


@on_device
@taking(FileSettings)
def teach(
    graph: Source,
    *,
    model: files.PathLike = DEFAULT_MODEL,
    out: files.PathLike | None = None,
    steps: int | None = None,
    templates: files.PathLike | None = None,
    chat: bool | None = None,
    check: Source | None = None,
    questions: files.PathLike | None = None,
    revision: str | None = None,
    trust_remote_code: bool = False,
    device: str | None = None,
    seed: int = 0,
    force: bool = False,
    **settings: Any,
) -> Path:
    """Teach a model a file's facts, and leave it usable. Repeat the call to resume.

    Args:
        graph: What `import` reads, a graph, a split, or a sample: ferries or paintings.
        model: A Hugging Face name, or a folder. A taught model is updated.
        out: The folder to write or resume: FILE-model unless given.
        steps: Train for this many steps, and not until the facts are learned.
        templates: A file with your own nouns and wordings.
        chat: Use the chat template: if there is one, unless given.
        check: Probe these facts too, to see what the model forgets.
        questions: Your own test, with the columns question and answer.
        **settings: The other keys of docs/teaching.md and docs/gauss-newton.md.

    Returns:
        The model's folder, which also holds its report.

    Example:
        entailed.teach("ferries", out="ferries-model")
    """
    source = ModelRef.given(model, revision, trust_remote_code)
    out = default_out(graph, "model") if out is None else Path(out)
    tables = _tables(part_keywords(settings)[1], graph, source, out)
    if steps is not None:
        tables["train"]["steps"] = steps
    tables["model"] = {"name": source.name, "revision": revision, "chat": chat}
    tables["phrase"]["templates"] = None if templates is None else fspath(templates)
    wanted = validate(TeachSettings, tables, "teach")
    if seed < 0:
        raise InputError(f"--seed must be 0 or more, not {seed}")
    if force or not (out / "started.json").exists():
        inputs = [*paths_of(graph, settings), templates, check, questions]
        replace(FINETUNED, names=(*FINETUNED.names, *TAUGHT)).check(out, force, inputs)
    other = None if check is None else read_facts(check, {})[0]
    given = Inputs(
        to_teach(read_facts(graph, settings, seed)[0]),
        Templates.load(templates),
        Split.whole(other) if isinstance(other, Graph) else other,
        () if questions is None else read_questions(questions),
    )
    with progress_bars() as make_bar:
        job = TeachJob("teach", seed, wanted, out, trust_remote_code, given=given)
        job.teach(out, force, make_bar)
    return out


def _tables(
    given: Mapping[str, Any], graph: Source, model: ModelRef, out: Path
) -> dict[str, dict[str, Any]]:
    """The settings in their tables. For one of `finetune`'s, the error gives that command."""
    tables: dict[str, dict[str, Any]] = {"train": {}, "phrase": {}, "skills": {}}
    for name, value in given.items():
        key = name.removeprefix("train.")
        if name in _OWN_KEYS:
            table, key = _OWN_KEYS[name].split(".")
            tables[table][key] = value
        elif key not in TrainSettings.model_fields:
            raise unknown("key", name, _OWN_KEYS, "teach")
        elif (key, value) not in (("optimizer", "gauss-newton"), ("loss", "answers")):
            paths = [fspath(each) for each in parts_of(graph) if isinstance(each, str | PathLike)]
            text = str(value).lower() if isinstance(value, bool) else value
            phrase = ["phrase", *(paths or ["GRAPH"]), "--style=varied", "--out=corpus.jsonl"]
            finetune = ["finetune", "corpus.jsonl", f"--model={model.name}", f"--out={out}"]
            wanted = {"loss": "answers", "kl": 2, key: text}
            finetune += [f"--set={each}={wanted[each]}" for each in wanted]
            raise InputError(
                f"{key} is a setting of `finetune`, and not of `teach`. To train with it, run "
                f"`entailed {shlex.join(phrase)}` and then `entailed {shlex.join(finetune)}`"
            )
    return tables


@on_device
def chat(
    model: files.PathLike,
    questions: str | Iterable[str],
    *,
    system: str | None = None,
    remember: bool = False,
    raw: bool = False,
    max_tokens: int = 128,
    revision: str | None = None,
    trust_remote_code: bool = False,
    device: str | None = None,
) -> str | Iterator[str]:
    """Answer questions in free text. A taught model's replies are checked against its facts.

    Args:
        model: A folder, or a Hugging Face name.
        questions: One question, or many, which are read as they are needed.
        system: A system prompt.
        remember: Make the questions one conversation.
        raw: Give the model's own words, with no check.
        max_tokens: The longest reply.

    Returns:
        The greedy reply to one question, or an iterator of the replies to many.

    Example:
        print(entailed.chat("ferries-model", "Who is the captain of Grey Marram?"))
    """
    if max_tokens < 1:
        raise InputError(f"--max-tokens must be at least 1, not {max_tokens}")
    from finetune.models.sources.live import LiveModel
    from probes.replies.generation import Replier

    source = ModelRef.given(model, revision, trust_remote_code)
    replier = Replier(LiveModel.stored(source), system, remember)
    check, earlier = None if raw else _check_of(source), ""

    def reply(question: str) -> str:
        nonlocal earlier
        text = replier.reply(question, max_tokens)
        if check:
            text = check(question, text, earlier).text
        earlier = text if remember else ""
        return text

    return reply(questions) if isinstance(questions, str) else map(reply, questions)


def check_reply(
    model: files.PathLike, question: str, reply: str, *, earlier: str = ""
) -> CheckedReply:
    """Check a reply against the facts that a model was taught, as `chat` does.

    It loads no weights, so it suits a reply from Ollama or vLLM.

    Args:
        model: The folder that `teach` wrote.
        question: What the user asked.
        reply: What the model answered.
        earlier: The reply that was shown before, to which a pronoun may refer.

    Returns:
        The `text` to show, and its `status`: confirmed, withheld or unrelated.

    Example:
        asked, reply = "Who captains Grey Marram?", "Grey Marram's captain is Ahab."
        print(entailed.check_reply("ferries-model", asked, reply).text)
    """
    source = ModelRef.given(model, None, False)
    path = source.find(known_facts.FILE)
    check = path and _cached_check(source, path.resolve(), path.stat().st_mtime_ns)
    if not check:
        raise InputError(f"{model}: has no {known_facts.FILE}; give a folder that `teach` wrote")
    return check(question, reply, earlier)


@lru_cache(maxsize=4)
def _cached_check(source: ModelRef, path: Path, modified: int) -> ReplyCheck | None:
    return _check_of(source)


def _check_of(source: ModelRef) -> ReplyCheck | None:
    """None for a model that `teach` did not make."""
    if not (known := known_facts.read(source)):
        return None
    templates = stored_templates(source.training_record()["templates"], source.name)
    return ReplyCheck(known.facts, templates)
