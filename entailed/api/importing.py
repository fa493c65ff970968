"""The public functions that make a graph from a real source, and that study its constraints."""

from collections.abc import Sequence
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, Any

from entailed.api.arguments import as_graph, checked, listed, taking
from entailed.importing import read_graph, tokenizer_for_names
from entailed.samples import or_sample
from kg.common import files
from kg.common.errors import InputError
from kg.graph import Graph, in_bulk
from kg.importing import build_graph
from kg.readers import dispatch
from kg.readers.reading import Reading
from kg.settings import FileSettings, ImportSettings
from phrasing import names

if TYPE_CHECKING:
    from kg.audit import Audit


@in_bulk()
@taking(FileSettings)
def import_graph(paths: Any, *, seed: int = 0, **options: Any) -> Graph:
    """Read a file, sample, DataFrame, `datasets.Dataset` or NetworkX graph, or a list of them."""
    if isinstance(tokenizer := options.get("tokenizer"), PathLike):
        options["tokenizer"] = fspath(tokenizer)
    given = list(map(or_sample, paths if isinstance(paths, list | tuple) else [paths]))
    return read_graph(given, checked(FileSettings, options, "import"), seed)


def extract_wikidata(
    kind: str,
    *,
    root: str | None = None,
    offices: str | Sequence[str] = (),
    entities: int = 512,
    endpoint: str | None = None,
    contact: str | None = None,
    refresh: bool = False,
    rename: bool = False,
    tokenizer: str | None = None,
    seed: int = 0,
) -> Graph:
    """Fetch a `succession` of office holders, or a `family`. Replies are cached."""
    from kg.wikidata.client import Client
    from kg.wikidata.extraction import extract

    namer, client = (
        tokenizer_for_names(rename, tokenizer),
        Client(endpoint or None, contact, refresh),
    )
    graph = extract(client, kind, root, listed(offices), entities, seed)
    return names.rename(graph, seed, namer) if rename else graph


def extract_sparql(
    query: files.PathLike,
    *,
    endpoint: str,
    contact: str | None = None,
    refresh: bool = False,
    **options: Any,
) -> Graph:
    """Run the SELECT query in a file, and read its rows. `options` are `import_graph`'s."""
    import json
    from dataclasses import replace

    from pyoxigraph import QueryResultsFormat

    from kg.readers.rdf import from_results
    from kg.wikidata.client import Client

    text = files.read_text(Path(query))
    if not text.strip():
        raise InputError(f"{query}: holds no query")
    reply = Client(endpoint, contact, refresh).select(text)
    table = from_results(f"the reply to {query}", json.dumps(reply), QueryResultsFormat.JSON)
    graph = import_graph(table, **options)
    source = {key: value for key, value in graph.source.items() if key != "files"}
    # A query may well name people.
    asked = {} if source.get("renamed") else {"query": text}
    return replace(graph, source={**asked, "endpoint": endpoint, **source})


@in_bulk()
def constraints(graph: Graph | files.PathLike, **limits: Any) -> list[dict[str, Any]]:
    """Mine a graph. `limits` are `min_share`, `min_support`, `limit` and `max_paths`."""
    from kg.mining import mine

    return [
        {"constraint": mined.constraint.text, "share": mined.share, "support": mined.support}
        for mined in mine(as_graph(graph), **limits)
    ]


@in_bulk()
def audit(
    train: Any,
    test: Any,
    *,
    valid: Any = None,
    labels: Any = None,
    columns: str | Sequence[str | int] = (),
    constraints: str | Sequence[str] = (),
    min_share: float = 0.8,
) -> "Audit":
    """Find the test facts that follow from the training facts, by mined or given constraints."""
    from kg.audit import audit_facts

    options = checked(FileSettings, {"columns": columns}, "audit").for_readers()
    reading, ends = Reading(), []
    for source in (train, test, *([] if valid is None else [valid])):
        dispatch.read(source, options, reading)
        ends.append(len(reading.facts))
    if labels is not None:
        reading.add_labels(dispatch.read_labels(labels, options), dispatch.describe(labels))
    reading.constraints.clear()
    graph = build_graph(
        reading, {"files": [dispatch.describe(train), dispatch.describe(test)]}, ImportSettings()
    )
    parts = reading.facts[: ends[0]], reading.facts[ends[0] : ends[1]]
    return audit_facts(graph, *parts, listed(constraints), min_share)
