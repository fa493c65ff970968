"""The public functions from a graph to a corpus. None of them trains or loads a model."""

import re
from collections.abc import Iterable, Mapping
from functools import partial
from itertools import chain, islice
from os import fspath
from pathlib import Path
from typing import Any

from entailed.api.arguments import as_graph, as_split, checked, is_graph_folder
from entailed.api.parameters import taking
from entailed.api.sources import Source, default_out, imported, part_keywords, paths_of, read_facts
from entailed.exporting import formats
from entailed.exporting.dataset import DatasetSettings
from finetune.models.sources.model_ref import ModelRef
from kg.common import files, outputs
from kg.common.errors import InputError, log, quiet, unknown
from kg.graph import ROOM, Fact, Graph, check_relations, find_entity, in_bulk
from kg.holdout import SplitSettings, make_split
from kg.proofs import Prover
from kg.settings import FileSettings
from kg.split import Split, load_training_side
from phrasing.corpora.repeats import repeated
from phrasing.corpora.styles import PathSettings, Style, chat_rows, phrase_rows
from phrasing.names import rename
from phrasing.sentences import preview as previews
from phrasing.sentences.descriptions import described, warn_of_wording
from phrasing.sentences.language import lacking_key, sayable_length
from phrasing.sentences.phrasebook import Phrasebook, stored_templates
from phrasing.sentences.templates import Templates
from synthetic.worlds import generate

_CORPUS = rb'^\{"(text":".*"(path|style)":|messages":\[\{"role":"user".*"instruction":)'


def world(
    shape: str,
    *,
    entities: int = 512,
    children: float | None = None,
    period: int | None = None,
    beta: float | None = None,
    tokenizer: str | None = None,
    seed: int = 0,
) -> Graph:
    """Generate a world, with invented names.

    Args:
        shape: Its kind, such as family, succession or biographies.
        entities: How many entities it has.
        children: The mean children of a parent: 2.5 unless given, and 1 makes a line.
        period: The period of periodicity: 3 unless given.
        beta: In branching, the chance of a second child: 0.5 unless given.
        tokenizer: Prefer names that are one token of this model.

    Returns:
        The graph, with the constraints that it obeys.

    Example:
        graph = entailed.world("family", entities=64)
        graph.save("graph")
    """
    graph = generate(shape, entities, seed, children=children, period=period, beta=beta)
    return rename(graph, seed, ModelRef(tokenizer).tokenizer() if tokenizer else None)


def room(
    source: files.PathLike = "pybullet",
    *,
    out: files.PathLike,
    side: int | None = None,
    pixels: int = 64,
    scene: str | None = None,
    headless: bool = False,
    seed: int = 0,
    force: bool = False,
) -> Graph:
    """Make a graph of positions and moves, with a first-person frame for each position.

    Args:
        source: pybullet, ai2thor or a folder of frames.
        out: The folder to write.
        side: The cells each way: 20 unless given.
        pixels: The side of a frame.
        scene: The scene of AI2-THOR: FloorPlan212 unless given.
        headless: Run AI2-THOR with no display (CloudRendering).

    Returns:
        The graph. Its frames are in the folder.

    Example:
        entailed.room("pybullet", side=12, out="room")
    """
    from synthetic.rooms.simulators import make_room

    ROOM.check(out, force, [source])
    made = make_room(fspath(source), seed, side, pixels, scene, headless)
    made.save(out, force=force)
    return made.graph


@in_bulk()
@taking(SplitSettings)
def split(graph: Graph | files.PathLike, *, seed: int = 0, **options: Any) -> Split:
    """Hold out facts that provably follow from the rest or, with no constraint, random controls.

    Args:
        graph: A graph from `import`, `extract` or `world`.

    Returns:
        The split. Unless told otherwise it holds out a tenth, each provable in one round.

    Example:
        split = entailed.split(entailed.world("family", entities=64), relations="child")
        split.save("split")
    """
    return make_split(as_graph(graph), checked(SplitSettings, options, "split"), seed)


@in_bulk()
def explain(split: Split | files.PathLike, subject: str, relation: str, object: str) -> str:
    """Give the proof of a held-out fact.

    Args:
        split: A split.
        subject: An id or a name.
        relation: A relation's name.
        object: An id or a name.

    Returns:
        The proof from the training facts, a step on each line.

    Example:
        split = entailed.split(entailed.world("family", entities=64))
        print(entailed.explain(split, *min(split.held_out)))
    """
    split = as_split(split)
    check_relations([relation], split.relations)
    first, second = (find_entity(split.entities, text) for text in (subject, object))
    return str(Prover(split).prove(Fact(first, relation, second)))


@in_bulk()
@taking(FileSettings)
@taking(PathSettings)
def phrase(
    split: Source,
    *,
    style: Style,
    out: files.PathLike,
    chat: bool = False,
    repeat: bool = False,
    templates: files.PathLike | None = None,
    seed: int = 0,
    force: bool = False,
    **options: Any,
) -> Path:
    """Write the paths through the training facts as sentences.

    Args:
        split: What `import` reads, a graph, a split, or a sample: ferries or paintings.
        style: next-state, compositional, best or varied. In Python it may also be a function from
            a `Walk` to its sentences.
        out: The JSON Lines file to write.
        chat: Write chat messages, for another trainer.
        repeat: Repeat rows by their weights, for another trainer. Chat and best imply it.
        templates: A file of wordings, or natural, possessive, plain, unseen or symbolic.

    Returns:
        The path of the corpus.

    Example:
        entailed.phrase("ferries", style="varied", out="corpus.jsonl")
    """
    reading, options = part_keywords(options)
    out, wanted = Path(out), checked(PathSettings, options, "phrase")
    check = partial(outputs.check_file, out, force, _CORPUS, [*paths_of(split, reading), templates])
    check()
    facts = _to_phrase(imported(split, reading, seed)[0], wanted.no_shortcuts)
    # A phrasing function is given nouns, so its model is asked with those.
    given = Templates.load(templates, "natural" if isinstance(style, str) else "possessive")
    phrasebook = Phrasebook.for_corpus(given, facts, style, chat)
    if key := lacking_key(phrasebook.templates, style, 1):
        raise InputError(f"{templates}: is not in English, and this corpus needs its key `{key}`")
    length = sayable_length(phrasebook.templates, style, wanted.length)
    wanted = wanted.model_copy(update={"length": length})
    rows: Iterable[Mapping[str, Any]] = phrase_rows(facts, style, phrasebook, wanted, seed=seed)
    # A refusal comes with the first row, and should come before any folder is made.
    first = list(islice(rows, 1))
    if not first:
        raise InputError(f"{templates}: has no wording for this corpus; give `bank.questions`")
    rows = chain(first, rows)
    with outputs.claimed(out):
        check()
        if repeat or chat or style == "best":
            rows = repeated(rows, seed)
        count = files.write_jsonl(out, chat_rows(rows) if chat else rows)
    log.info(f"Wrote {count:,} sentences to {out}.")
    return out


@taking(FileSettings)
def preview(
    graph: Source, *, templates: files.PathLike | None = None, seed: int = 0, **options: Any
) -> str:
    """Show each relation's sentences, in a file of templates that you can edit.

    Args:
        graph: What `import` reads, a graph, a split, or a sample: ferries or paintings.
        templates: A file of wordings, or natural, possessive, plain, unseen or symbolic.

    Returns:
        The file's text, which is TOML with sample sentences in its comments.

    Example:
        print(entailed.preview("ferries"))
    """
    checked(FileSettings, options, "preview")
    graph, _ = imported(graph, options, seed)
    with quiet():
        facts, given = _to_phrase(graph, False), Templates.load(templates)
    warn_of_wording(described(given, facts), facts)
    return previews.preview(given, facts, seed)


@in_bulk()
@taking(FileSettings)
@taking(DatasetSettings)
def export(
    split: Source,
    *,
    format: str,
    out: files.PathLike | None = None,
    name: str = "entailed",
    templates: files.PathLike | None = None,
    model: files.PathLike | None = None,
    seed: int = 0,
    force: bool = False,
    **options: Any,
) -> Path:
    """Write facts as a task for lm-evaluation-harness, or as a dataset for the Hugging Face hub.

    Args:
        split: What `import` reads, a graph, a split, or a sample: ferries or paintings.
        format: lm-eval for a harness task, or hf for a dataset.
        out: The folder to write: NAME-FORMAT unless given.
        name: The task's or the dataset's name.
        templates: A file of wordings, or natural, possessive, plain, unseen or symbolic.
        model: Use the wording that this model was trained on.

    Returns:
        The folder.

    Example:
        entailed.export("ferries", format="hf", out="dataset")
    """
    if format not in formats.FORMATS:
        raise unknown("format", format, formats.FORMATS)
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]*", name):
        raise InputError(f"--name {name!r} must be a letter, then letters, digits, - and _")
    out = out or default_out(split, format)
    reading, options = part_keywords(options)
    wanted = checked(DatasetSettings, options, "export")
    wanted.check()
    if format != "hf" and wanted != DatasetSettings():
        raise InputError("--validation, --length, --config, --source and --license are for hf")
    facts = read_facts(split, reading, seed)[0]
    facts = Split.whole(facts) if isinstance(facts, Graph) else facts
    record, tokenizer = {}, None
    if templates is None and model is not None:
        source = ModelRef(fspath(model))
        source.resolve()
        record = source.training_record()
    if format == "lm-eval":
        phrasebook = Phrasebook.for_model(record, str(model), facts, templates)
        warn_of_wording(phrasebook.templates, facts)
        tokenizer = source.tokenizer() if phrasebook.chat else None
    elif record.get("templates"):
        phrasebook = Phrasebook.for_corpus(stored_templates(record["templates"], str(model)), facts)
    else:
        phrasebook = Phrasebook.for_corpus(Templates.load(templates), facts)
    folder = formats.folder_for(format)
    folder.check(out, force, [*paths_of(split, reading), templates, model])
    with folder.writing(out, force) as stage:
        formats.write(stage, format, facts, phrasebook, name, wanted, seed, tokenizer)
    return Path(out)


def _to_phrase(given: Split | Graph | files.PathLike, no_shortcuts: bool) -> Split:
    if isinstance(given, Split):
        return given
    if not isinstance(given, Graph):
        if not is_graph_folder(given):
            return Split.load(given) if no_shortcuts else load_training_side(Path(given))
        given = Graph.load(given)
    if no_shortcuts:
        raise InputError("--no-shortcuts needs a split: a graph has no held-out facts")
    log.info("This is a graph and not a split, so every fact is phrased and none is held out.")
    return Split.whole(given)
