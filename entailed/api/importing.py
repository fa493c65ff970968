"""The public functions that make a graph from a real source, and that study its constraints."""

from collections.abc import Sequence
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, Any

from entailed.api.arguments import as_graph, checked, listed
from entailed.api.parameters import taking
from entailed.importing import read_graph, tokenizer_for_names
from entailed.samples import or_sample
from kg.common import files
from kg.common.errors import InputError
from kg.graph import Graph, in_bulk
from kg.importing import build_graph
from kg.readers import dispatch
from kg.readers.reading import Reading
from kg.settings import MAX_MINED, MAX_MINED_PATHS, FileSettings, ImportSettings
from phrasing import names

if TYPE_CHECKING:
    from kg.audit import Audit


@in_bulk()
@taking(FileSettings)
def import_graph(paths: Any, *, seed: int = 0, **options: Any) -> Graph:
    """Make a graph from files, and add what its constraints imply.

    Args:
        paths: Tables, RDF, SPARQL results, GEDCOM, or a sample: ferries or paintings. In Python
            also a DataFrame, a `datasets.Dataset` or a NetworkX graph.

    Returns:
        The graph.

    Example:
        graph = entailed.import_graph("ferries")
        print(graph.facts[0])
    """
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
    """Fetch chains of office holders, or a connected family. Repeat the call to resume.

    Args:
        kind: succession or family.
        root: The person from whom the family starts.
        offices: An office whose holders are fetched.
        entities: How many people.
        endpoint: Another query service.
        contact: Your e-mail address or URL, which Wikidata requires: ENTAILED_CONTACT unless given.
        refresh: Ask again, rather than use cached replies.
        rename: Invent a name for each entity.
        tokenizer: Prefer invented names that are one token of this model.

    Returns:
        The graph.

    Example:
        graph = entailed.extract_wikidata("family", entities=64, contact="me@example.org")
    """
    from kg.wikidata.client import Client
    from kg.wikidata.extraction import extract

    namer, client = (
        tokenizer_for_names(rename, tokenizer),
        Client(endpoint or None, contact, refresh),
    )
    graph = extract(client, kind, root, listed(offices), entities, seed)
    return names.rename(graph, seed, namer) if rename else graph


@taking(FileSettings, without=["sheet", "hidden", "separator", "max_bytes"])
def extract_sparql(
    query: files.PathLike,
    *,
    endpoint: str,
    contact: str | None = None,
    refresh: bool = False,
    seed: int = 0,
    **options: Any,
) -> Graph:
    """Make a graph from the rows of any SELECT query.

    Args:
        query: The file of a query that selects a subject, a relation and an object.
        endpoint: The query service.
        contact: Your e-mail address or URL, which Wikidata requires: ENTAILED_CONTACT unless given.
        refresh: Ask again, rather than use cached replies.

    Returns:
        The graph.

    Example:
        graph = entailed.extract_sparql("query.rq", endpoint="http://localhost:7878/query")
    """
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
    graph = import_graph(table, seed=seed, **options)
    source = {key: value for key, value in graph.source.items() if key != "files"}
    # A query may well name people.
    asked = {} if source.get("renamed") else {"query": text}
    return replace(graph, source={**asked, "endpoint": endpoint, **source})


@in_bulk()
def constraints(
    graph: Graph | files.PathLike,
    *,
    min_share: float = 0.5,
    min_support: int | None = None,
    limit: int = MAX_MINED,
    max_paths: int = MAX_MINED_PATHS,
) -> list[dict[str, Any]]:
    """Find the constraints that a graph obeys, ready for `split`.

    Args:
        graph: A graph from `import`, `extract` or `world`.
        min_share: The least share of cases in which a constraint must hold.
        min_support: The fewest cases: 2 to 20, by the graph's size, unless given.
        limit: The most constraints.
        max_paths: The most paths of two relations.

    Returns:
        The `constraint`, `share` and `support` of each, the best first.

    Example:
        print(entailed.constraints(entailed.world("family", entities=64)))
    """
    from kg.mining import mine

    found = mine(
        as_graph(graph),
        min_share=min_share,
        min_support=min_support,
        limit=limit,
        max_paths=max_paths,
    )
    return [
        {"constraint": mined.constraint.text, "share": mined.share, "support": mined.support}
        for mined in found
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
    """Tell which test facts follow from the training facts, by what, and at which depth.

    Args:
        train: The training facts, in anything that `import` reads.
        test: The test facts.
        valid: More true facts, for mining and filtering.
        labels: A table of ids and names.
        columns: The subject, relation and object columns, by name or number.
        constraints: Such as 'child = ^parent'. They are mined unless given.
        min_share: The least share of cases in which a mined constraint must hold.

    Returns:
        A result with a `summary` of counts, and a `split` that holds out the entailed facts.

    Example:
        print(entailed.audit("train.tsv", "test.tsv").summary)
    """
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
