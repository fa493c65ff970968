"""One of the two kinds of graph, from a query service."""

from collections.abc import Sequence
from typing import Any

from kg.common.errors import InputError, unknown
from kg.graph import Graph
from kg.importing import build_graph
from kg.settings import ImportSettings
from kg.wikidata import family, succession
from kg.wikidata.client import Client


def extract(
    client: Client, kind: str, root: str | None, offices: Sequence[str], entities: int, seed: int
) -> Graph:
    if kind not in ("succession", "family"):
        raise unknown("kind of graph", kind, ("succession", "family"))
    if offices if kind == "family" else root:
        raise InputError("--root is for a family, and --office for a succession")
    if entities < 2:
        raise InputError(f"--entities must be at least 2, not {entities}")
    source: dict[str, Any] = {"wikidata": kind, "endpoint": client.endpoint}
    if kind == "family":
        source["root"] = root = root or family.ROOT
        reading = family.extract(client, root, entities, seed)
    else:
        source["offices"] = list(offices or succession.OFFICES)
        reading = succession.extract(client, source["offices"])
    return build_graph(reading, source, ImportSettings(entities=entities), seed=seed)
