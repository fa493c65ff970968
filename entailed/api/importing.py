"""The public functions that make a graph from a real source, and that study its constraints."""

from collections.abc import Sequence
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, Any

from entailed.api.arguments import as_graph, checked, listed, taking
from entailed.renaming import renamed
from entailed.samples import or_sample
from finetune.models.model_ref import ModelRef
from kg.common import files
from kg.common.errors import InputError, unknown
from kg.graph import Graph, in_bulk
from kg.importing import build_graph
from kg.readers import dispatch
from kg.readers.reading import Reading
from kg.settings import FileSettings, ImportSettings
from phrasing import names

if TYPE_CHECKING:
    from kg.audit import Audit


def _names_for(rename: bool, tokenizer: str | None) -> Any:
    if tokenizer and not rename:
        raise InputError("--tokenizer chooses invented names, so it needs --rename")
    return ModelRef(tokenizer).tokenizer() if tokenizer else None


@in_bulk()
@taking(FileSettings)
def import_graph(paths: Any, *, seed: int = 0, **options: Any) -> Graph:
    """Read a file, sample, DataFrame, `datasets.Dataset` or NetworkX graph, or a list of them."""
    if isinstance(tokenizer := options.get("tokenizer"), PathLike):
        options["tokenizer"] = fspath(tokenizer)
    wanted = checked(FileSettings, options, "import")
    namer, how = _names_for(wanted.rename, wanted.tokenizer), wanted.for_readers()
    given = list(map(or_sample, paths if isinstance(paths, list | tuple) else [paths]))
    reading = Reading()
    for source in given:
        dispatch.read(source, how, reading)
    for name in how.split_cells.keys() - reading.split_cells:
        raise unknown("relation", name, {fact.relation for fact in reading.facts}, "--split-cells")
    for name in {*how.link_columns, *how.value_columns} - reading.subject_columns.keys():
        flag = "--link-column" if name in how.link_columns else "--value-column"
        raise unknown("column", name, reading.subject_columns, flag)
    if (labels := wanted.labels) is not None:
        reading.add_labels(dispatch.read_labels(labels, how), dispatch.describe(labels))
    if (labels := wanted.relation_labels) is not None:
        found = dispatch.read_labels(labels, how, of_relations=True)
        reading.add_relation_labels(found, dispatch.describe(labels))
    about = {"files": [dispatch.describe(source) for source in given]}
    graph = build_graph(reading, about, wanted, wanted.map, seed)
    return renamed(graph, reading.rows, seed, namer) if wanted.rename else graph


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

    namer, client = _names_for(rename, tokenizer), Client(endpoint or None, contact, refresh)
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
