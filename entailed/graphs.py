"""The public functions from a graph to a corpus. None of them trains or loads a model."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import chain, islice
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from finetune.models.source import Source
from kg import files, outputs
from kg.errors import InputError, log
from kg.graph import ROOM, Fact, Graph, check_relations, find_entity, in_bulk
from kg.holdout import make_split
from kg.proofs import Prover
from kg.split import Split, load_training_side
from phrasing.outside import repeated
from phrasing.paths import MAX_LENGTH, MAX_PATHS, MAX_STEPS
from phrasing.styles import Style, chat_rows, phrase_rows
from phrasing.templates import Templates
from phrasing.tokens import Encoder
from synthetic.worlds import generate

_CORPUS = rb'^\{"(text":".*"(path|style)":|messages":\[\{"role":"user".*"instruction":)'


def listed(value: files.PathLike | Sequence[files.PathLike]) -> list[str]:
    """One string or path stands for a list of one, not for its characters."""
    return [fspath(each) for each in ([value] if isinstance(value, str | PathLike) else value)]


def as_graph(graph: Graph | files.PathLike) -> Graph:
    return graph if isinstance(graph, Graph) else Graph.load(graph)


def as_split(split: Split | files.PathLike) -> Split:
    return split if isinstance(split, Split) else Split.load(split)


def _is_graph_folder(folder: files.PathLike) -> bool:
    return Path(folder, "graph.json").exists() and not Path(folder, "split.json").exists()


def as_facts(given: Graph | Split | files.PathLike) -> Graph | Split:
    if isinstance(given, Graph | Split):
        return given
    if Path(given).is_file():
        raise InputError(f"{given}: is a file; make a graph of it first, with `entailed import`")
    if Path(given).is_dir() and not (_is_graph_folder(given) or Path(given, "split.json").exists()):
        raise InputError(
            f"{given}: not a graph or split folder: it has no graph.json or split.json"
        )
    return Graph.load(given) if _is_graph_folder(given) else Split.load(given)


def renamed(graph: Graph, seed: int, tokenizer: Source | None) -> Graph:
    from phrasing.names import rename

    if tokenizer is None:
        return rename(graph, seed)
    return rename(graph, seed, Encoder(tokenizer.tokenizer()).is_one_token)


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
    """Generate one of the worlds of docs/graphs.md, with invented names."""
    graph = generate(shape, entities, seed, children=children, period=period, beta=beta)
    return renamed(graph, seed, Source(tokenizer) if tokenizer else None)


def room(
    source: files.PathLike = "pybullet",
    *,
    out: files.PathLike,
    side: int | None = None,
    pixels: int = 64,
    scene: str | None = None,
    seed: int = 0,
    force: bool = False,
) -> Graph:
    """Write a room's graph and frames to `out`, from "pybullet", "ai2thor" or a folder."""
    from synthetic.rooms.sources import make_room

    ROOM.check(out, force, [source])
    made = make_room(fspath(source), seed, side, pixels, scene)
    made.save(out, force=force)
    return made.graph


@in_bulk()
def split(
    graph: Graph | files.PathLike,
    *,
    constraints: str | Sequence[str] = (),
    relations: str | Sequence[str] = (),
    keep: str | Sequence[str] = (),
    held_out: float | None = None,
    derived: bool = False,
    max_depth: int | None = None,
    per_depth: int | None = None,
    by_law: bool = False,
    seed: int = 0,
) -> Split:
    """Hold out facts that follow from the rest: by default a tenth, each provable in one round."""
    return make_split(
        as_graph(graph),
        constraints=listed(constraints),
        relations=listed(relations),
        keep=listed(keep),
        held_out=held_out,
        derived=derived,
        max_depth=max_depth,
        per_depth=per_depth,
        by_law=by_law,
        seed=seed,
    )


@in_bulk()
def explain(split: Split | files.PathLike, subject: str, relation: str, object: str) -> str:
    """A fact's proof from the training facts. Entities are given by id or by name."""
    split = as_split(split)
    check_relations([relation], split.relations)
    first, second = (find_entity(split.entities, text) for text in (subject, object))
    return str(Prover(split).prove(Fact(first, relation, second)))


@in_bulk()
def phrase(
    split: Split | Graph | files.PathLike,
    *,
    style: Style,
    out: files.PathLike,
    length: int = 2,
    remedies: str | Sequence[str] = (),
    chat: bool = False,
    repeat: bool = False,
    templates: files.PathLike | None = None,
    no_shortcuts: bool = False,
    max_paths: int = MAX_PATHS,
    max_length: int = MAX_LENGTH,
    max_steps: int = MAX_STEPS,
    seed: int = 0,
    force: bool = False,
) -> Path:
    """Write the corpus of a split's training facts, or of a whole graph, to `out`.

    `style` is "next-state", "compositional", "best", "varied", or a function from a `Walk` to its
    sentences. `repeat` turns weights into copies, for trainers that read none; "best" and
    `chat` imply it.
    """
    out = Path(out)
    check = partial(outputs.check_file, out, force, _CORPUS, [split, templates])
    check()
    rows: Iterable[Mapping[str, Any]] = phrase_rows(
        _to_phrase(split, no_shortcuts),
        style,
        Templates.load(templates),
        length=length,
        remedies=listed(remedies),
        no_shortcuts=no_shortcuts,
        max_paths=max_paths,
        max_length=max_length,
        max_steps=max_steps,
        chat=chat,
        seed=seed,
    )
    # A refusal comes with the first row, and should come before any folder is made.
    rows = chain(list(islice(rows, 1)), rows)
    with outputs.claimed(out):
        check()
        if repeat or chat or style == "best":
            rows = repeated(rows, seed)
        count = files.write_jsonl(out, chat_rows(rows, weighted=False) if chat else rows)
    log.info(f"Wrote {count:,} sentences to {out}.")
    return out


def _to_phrase(given: Split | Graph | files.PathLike, no_shortcuts: bool) -> Split:
    if isinstance(given, Split):
        return given
    if not isinstance(given, Graph):
        if not _is_graph_folder(given):
            return Split.load(given) if no_shortcuts else load_training_side(Path(given))
        given = Graph.load(given)
    if no_shortcuts:
        raise InputError("--no-shortcuts needs a split: a graph has no held-out facts")
    log.info("This is a graph and not a split, so every fact is phrased and none is held out.")
    return Split.whole(given)
