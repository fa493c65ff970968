"""A study's graph and split, from its settings and a seed."""

import tempfile
from dataclasses import replace
from pathlib import Path

import entailed
from entailed.graphs import renamed
from entailed.study.config import ArmSettings, GraphSettings
from finetune.models.source import Source
from kg import files
from kg.constraints import parse
from kg.errors import InputError, log
from kg.graph import Graph
from kg.holdout import make_split
from kg.importing import apply_constraints
from kg.sampling import sample
from kg.split import Split
from synthetic.people import SHAPES
from synthetic.rooms.room import FRAMES, Room, is_room
from synthetic.rooms.sources import SIMULATORS, make_room
from synthetic.worlds import generate

ENTITIES = 512


def make_data(
    settings: ArmSettings, seed: int, source: Source | None
) -> tuple[Graph | Room, Split]:
    """`source` is the pretrained model, if there is one. Only it needs invented names."""
    wanted, room = settings.graph, _room(settings.graph, seed)
    if settings.model.sees != "names" and not room:
        raise InputError(
            f"model.sees = {settings.model.sees!r} needs a room; this graph has no frames"
        )
    graph = room.graph if room else _graph(wanted, seed)
    if wanted.entities and (wanted.path or room):
        graph = sample(graph, wanted.entities, seed)
    if wanted.rename or ((wanted.world or wanted.room) and source):
        graph = renamed(graph, seed, source if wanted.one_token_names else None)
    split = make_split(graph, **settings.split.model_dump(), seed=seed)
    return replace(room, graph=graph) if room else graph, split


def _room(wanted: GraphSettings, seed: int) -> Room | None:
    if wanted.room:
        return make_room(wanted.room, seed, wanted.side, wanted.pixels, wanted.scene)
    return Room.load(Path(wanted.path)) if wanted.path and is_room(wanted.path) else None


def _graph(wanted: GraphSettings, seed: int) -> Graph:
    if wanted.path:
        return Graph.load(wanted.path)
    if wanted.wikidata:
        options = wanted.model_dump(
            include={"root", "offices", "endpoint", "entities"}, exclude_none=True
        )
        return entailed.extract_wikidata(wanted.wikidata, **options, seed=seed)
    shape = wanted.model_dump(include={"children", "period", "beta"})
    return generate(str(wanted.world), wanted.entities or ENTITIES, seed, **shape)


def fingerprints(wanted: GraphSettings) -> dict[str, str]:
    """The keys that name files, with the hash of what those hold."""
    if wanted.path:
        parts = ["graph.json", "entities.tsv", "triples.tsv", *[FRAMES] * is_room(wanted.path)]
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
