"""A study's graph and split, from its settings and a seed."""

import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from entailed.renaming import renamed
from entailed.studies.facts.settings import ArmSettings, GraphSettings
from kg.common import files
from kg.common.errors import InputError, log
from kg.constraints import parse
from kg.graph import Graph
from kg.holdout import make_split
from kg.importing import apply_constraints
from kg.sampling import sample
from kg.split import Split
from phrasing import names
from synthetic.people import SHAPES
from synthetic.rooms.room import FRAMES, Room, is_room
from synthetic.rooms.simulators import SIMULATORS, make_room
from synthetic.worlds import generate

ENTITIES = 512


def make_data(
    settings: ArmSettings, seed: int, tokenizer: Any, once: Callable[..., Any]
) -> tuple[Graph | Room, Split]:
    """`tokenizer` is the pretrained model's, if there is one. Only it needs invented names."""
    wanted, room = settings.graph, _room(settings.graph, seed)
    if settings.model.sees != "names" and not room:
        raise InputError(
            f"model.sees = {settings.model.sees!r} needs a room; this graph has no frames"
        )
    if wanted.path and not room:
        graph = once(("graph", wanted.path), lambda: Graph.load(str(wanted.path)))
    else:
        graph = room.graph if room else _graph(wanted, seed)
    if wanted.entities and (wanted.path or room):
        graph = sample(graph, wanted.entities, seed)
    short = tokenizer if wanted.one_token_names else None
    if wanted.rename and (wanted.path or wanted.wikidata) and not room:
        of_rows = graph.source.get("subject_columns", ())
        graph = renamed(graph, {s for s, r, _ in graph.facts if r in of_rows}, seed, short)
    elif wanted.rename or ((wanted.world or wanted.room) and tokenizer is not None):
        graph = names.rename(graph, seed, short)
    split = make_split(graph, settings.split, seed)
    return replace(room, graph=graph) if room else graph, split


def _room(wanted: GraphSettings, seed: int) -> Room | None:
    if wanted.room:
        return make_room(
            wanted.room, seed, wanted.side, wanted.pixels, wanted.scene, wanted.headless
        )
    return Room.load(Path(wanted.path)) if wanted.path and is_room(wanted.path) else None


def _graph(wanted: GraphSettings, seed: int) -> Graph:
    if wanted.wikidata:
        from kg.wikidata.client import Client
        from kg.wikidata.extraction import extract

        client, size = Client(wanted.endpoint), wanted.entities or ENTITIES
        return extract(client, wanted.wikidata, wanted.root, wanted.offices, size, seed)
    shape = wanted.model_dump(include={"children", "period", "beta"})
    return generate(str(wanted.world), wanted.entities or ENTITIES, seed, **shape)


def fingerprints(wanted: GraphSettings) -> dict[str, str]:
    """The keys that name files, with the hash of what those hold."""
    if wanted.path:
        parts = [
            "graph.json",
            "entities.tsv",
            "triples.tsv",
            *(["columns.jsonl"] if Path(wanted.path, "columns.jsonl").exists() else []),
            *([FRAMES] if is_room(wanted.path) else []),
        ]
        return {"path": files.digest([files.digest_file(Path(wanted.path, p)) for p in parts])}
    if wanted.room and wanted.room not in SIMULATORS:
        from synthetic.rooms.recorded import fingerprint

        return {"room": fingerprint(Path(wanted.room))}
    return {}


def without_network(settings: ArmSettings, seed: int, scratch: Path) -> ArmSettings:
    """The settings, with a generated graph in place of Wikidata's."""
    if not (kind := settings.graph.wikidata):
        return settings
    log.warning("A dry run asks nothing of Wikidata; these counts are of a generated graph.")
    graph = generate(kind, settings.graph.entities or ENTITIES, seed)
    if kind == "family":
        graph = apply_constraints(graph, [*map(parse, graph.constraints + SHAPES["grandparents"])])
    graph.save(path := tempfile.mkdtemp(dir=scratch))
    stand_in = settings.graph.model_copy(update={"wikidata": None, "path": path, "entities": None})
    return settings.model_copy(update={"graph": stand_in})
