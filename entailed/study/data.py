"""A study's graph and split, from its settings and a seed."""

import tempfile
from pathlib import Path

import entailed
from entailed.graphs import renamed
from entailed.study.config import ArmSettings, GraphSettings
from finetune.models.source import Source
from kg.constraints import parse
from kg.errors import log
from kg.graph import Graph
from kg.holdout import make_split
from kg.importing import apply_constraints
from kg.sampling import sample
from kg.split import Split
from synthetic.people import SHAPES
from synthetic.worlds import generate

ENTITIES = 512


def make_data(settings: ArmSettings, seed: int, source: Source | None) -> tuple[Graph, Split]:
    """`source` is the pretrained model, if there is one. Only it needs invented names."""
    wanted = settings.graph
    graph = make_graph(wanted, seed)
    if wanted.rename or (wanted.world and source):
        graph = renamed(graph, seed, source if wanted.one_token_names else None)
    return graph, make_split(graph, **settings.split.model_dump(), seed=seed)


def make_graph(wanted: GraphSettings, seed: int) -> Graph:
    if wanted.path:
        graph = Graph.load(wanted.path)
        return sample(graph, wanted.entities, seed) if wanted.entities else graph
    if wanted.wikidata:
        options = wanted.model_dump(
            include={"root", "offices", "endpoint", "entities"}, exclude_none=True
        )
        return entailed.extract_wikidata(wanted.wikidata, **options, seed=seed)
    shape = wanted.model_dump(include={"children", "period", "beta"})
    return generate(str(wanted.world), wanted.entities or ENTITIES, seed, **shape)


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
