"""Choosing the reader for a file or a Python object."""

import re
import sys
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from kg.common.errors import InputError, log
from kg.graph import Fact
from kg.readers import benchmarks, columns, headers, layout, rdf, sheets, tables
from kg.readers.reading import Options, Reading, clean, read_text, split_list
from kg.readers.tables import Table
from kg.readers.workbooks.files import read_workbook
from kg.readers.workbooks.sheet import HIDDEN, UNCOMPUTED

_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods", ".xlsb")
_UNREAD = {
    **dict.fromkeys(
        (".zip", ".tar", ".tgz", ".7z", ".rar", ".zst", ".gdz"),
        "is an archive of a kind that is not read; unpack it first",
    ),
    **dict.fromkeys(
        (".graphml", ".gexf", ".gml"), "load it with NetworkX, and give that to `import_graph`"
    ),
}


def _is(source: Any, module: str, kind: str) -> bool:
    """Without importing the library: whoever made such an object has imported it already."""
    return module in sys.modules and isinstance(source, getattr(sys.modules[module], kind))


def _suffix(path: Path) -> str:
    suffix = Path(re.sub(r"\.(gz|bz2|xz)$", "", path.name.lower())).suffix
    if suffix in _UNREAD:
        raise InputError(f"{path}: {_UNREAD[suffix]}")
    return suffix


def describe(source: Any) -> str:
    if isinstance(source, Table):
        return source.name
    return Path(source).name if isinstance(source, str | PathLike) else type(source).__name__


def read(source: Any, options: Options, reading: Reading) -> None:
    """Add a source's facts and labels to `reading`."""
    suffix = _suffix(Path(source)) if isinstance(source, str | PathLike) else None
    is_network = _is(source, "networkx", "Graph")
    if (is_network or suffix in (".ged", *rdf.FORMATS)) and options.named_columns:
        raise InputError(f"{describe(source)}: is not a table, so it has no columns to choose")
    path, is_lama = source, False
    if suffix == ".jsonl":
        lines = read_text(Path(path), options)
        is_lama = not options.named_columns and benchmarks.is_lama(lines)
        source = source if is_lama else tables.from_json(Path(path), lines)
    if is_network:
        _read_network(source, reading)
    elif suffix is not None and Path(path).is_dir():
        benchmarks.read_folder(Path(path), options, reading)
    elif is_lama:
        benchmarks.read_lines(Path(path), lines, reading)
    elif suffix == ".ged":
        from kg.readers.gedcom import read_gedcom

        read_gedcom(Path(source), options, reading)
    elif suffix in rdf.FORMATS:
        rdf.read_rdf(Path(source), read_text(Path(source), options), rdf.FORMATS[suffix], reading)
    elif suffix == ".xml" and not rdf.results_format(text := read_text(Path(source), options)):
        rdf.read_rdf(Path(source), text, rdf.FORMATS[".rdf"], reading)
    else:
        _read_table(source, options, reading)


def _read_table(source: Any, options: Options, reading: Reading) -> None:
    named = [(name,) for name in options.named_columns]
    needed = 2 if options.subject_column or options.id_column else 3
    table = _table(source, options, named or columns.TRIPLE, needed)
    headers.drop_tags(table)
    reading.counts.update(table.counts)
    if sheet := layout.find_sheet(table, options):
        sheets.read_sheet(table, sheet, options, reading)
        return
    start = len(reading.facts)
    columns.read_triples(table, options.columns, reading)
    if options.split_cells:
        reading.facts[start:] = _with_cells_split(reading.facts[start:], options, reading)
    if table.ordered:
        long = reading.facts[start:]
        reading.facts[start:] = short = rdf.with_short_relations(long)
        pairs = zip(long, short, strict=True) if reading.cells else ()
        reading.cells |= {new: reading.cells[old] for old, new in pairs if old in reading.cells}


def _with_cells_split(facts: Sequence[Fact], options: Options, reading: Reading) -> list[Fact]:
    found = []
    for fact in facts:
        if marks := options.split_cells.get(fact.relation.lower()):
            reading.split_cells.add(fact.relation.lower())
            parts = [fact._replace(object=part) for part in split_list(fact.object, marks)]
            found += parts
            if fact in reading.cells:
                reading.cells |= dict.fromkeys(parts, reading.cells[fact])
        else:
            found.append(fact)
    return found


def read_labels(source: Any, options: Options, of_relations: bool = False) -> dict[str, str]:
    plain = Options(encoding=options.encoding, max_bytes=options.max_bytes)
    roles = columns.RELATION_LABEL if of_relations else columns.LABEL
    return columns.read_labels(_table(source, plain, roles, 2), roles)


def read_columns(path: Path, names: Sequence[str]) -> list[tuple[str, list[str]]]:
    """The named columns of a table, each row with its place for messages."""
    roles = [(name,) for name in names]
    table = _table(path, Options(), roles, len(names))
    if not (found := columns.find_header(table, columns.has_roles(roles))):
        raise columns.no_such_column(table, names)
    header, rows = found
    columns.check_width(table, rows, len(header[1]))
    places = [columns.column(table, header, role) for role in roles]
    return [(f"{table.where}:{r[0]}", [columns.cell(table, r, at) for at in places]) for r in rows]


def _table(source: Any, options: Options, roles: columns.Roles, needed: int) -> Table:
    if isinstance(source, Table):
        return source
    if _is(source, "pandas", "DataFrame"):
        if any(source.index.names):
            source = source.reset_index()
        values = source.astype(object).where(source.notna(), None).itertuples(False, None)
        header = None if list(source.columns) == list(range(source.shape[1])) else source.columns
        return tables.from_values("the DataFrame, row", header, enumerate(values, 1))
    if _is(source, "datasets", "Dataset"):
        return _from_dataset(source)
    if not isinstance(source, str | PathLike):
        raise InputError(
            f"cannot read a {describe(source)}; give a path, DataFrame, Dataset or graph"
        )
    path = Path(source)
    if _suffix(path) in _WORKBOOKS:
        table = _choose_sheet(path, read_workbook(path, options), roles, needed)
        _warn_of_left_out(table)
        return table
    if _suffix(path) == ".parquet":
        return tables.from_parquet(path, options)
    text = read_text(path, options)
    if kind := rdf.results_format(text):
        return rdf.from_results(str(path), text, kind)
    if _suffix(path) in (".json", ".jsonl", ".ndjson", ".srj"):
        return tables.from_json(path, text)
    if rdf.is_xml(text) or re.match(r"\s*(@prefix |@base |0 HEAD\b)", text):
        kind_of_text = "GEDCOM (.ged)" if "0 HEAD" in text[:100] else "RDF (.ttl, .rdf) or XML"
        raise InputError(f"{path}: looks like {kind_of_text}, not a table; mend its name's ending")
    table = tables.from_delimited(path, text, options, needed)
    headers.join_header(table)
    return table


def _warn_of_left_out(table: Table) -> None:
    if count := table.counts[HIDDEN]:
        log.warning(f"{table.where}: hidden cells are left out ({count:,}); --hidden reads them.")
    if count := table.counts[UNCOMPUTED]:
        log.warning(
            f"{table.where}: formulas with no stored value are left out ({count:,}); to compute "
            "them, open the workbook in a spreadsheet and save it."
        )


def _from_dataset(dataset: Any) -> Table:
    values = []
    for name, feature in dataset.features.items():
        # A ClassLabel column holds numbers that stand for names.
        names, cells = getattr(feature, "names", None), dataset.with_format(None)[name][:]
        values.append(
            [names[c] if c not in (None, -1) else None for c in cells] if names else cells
        )
    rows = enumerate(zip(*values, strict=True), 1)
    return tables.from_values("the Dataset, row", list(dataset.features), rows)


def _choose_sheet(path: Path, found: Sequence[Table], roles: columns.Roles, needed: int) -> Table:
    """The one sheet with the header that is wanted or, failing that, with enough columns."""
    headed = [table for table in found if columns.find_header(table, columns.has_roles(roles))]
    widths = [max((sum(map(bool, cells)) for _, cells in t.rows), default=0) for t in found]
    wide, pairs = ([t for t, w in zip(found, widths, strict=True) if w >= n] for n in (needed, 2))
    matching = headed or wide or pairs or found[:1]
    if len(matching) != 1:
        raise InputError(f"{path}: several sheets could hold the facts; choose one with --sheet")
    return matching[0]


def _read_network(graph: Any, reading: Reading) -> None:
    """An edge's relation is an attribute or, in a multigraph, its key. Undirected is both ways."""
    ids = {
        node: clean(tables.as_text(node) if isinstance(node, float) else str(node))
        for node in graph
    }
    if len(set(ids.values())) < len(ids):
        raise InputError("two nodes of the graph are spelt alike, as 7 and '7' are")
    edges = graph.edges(keys=True, data=True) if graph.is_multigraph() else graph.edges(data=True)
    for start, end, *key, data in edges:
        named = [data[name] for name in (*columns.TRIPLE[1], "label", "type") if name in data]
        named += [each for each in key if isinstance(each, str)]
        if not named:
            raise InputError(f"the edge from {start!r} to {end!r} has no `relation` attribute")
        relation = clean(str(named[0]))
        reading.facts.append(Fact(ids[start], relation, ids[end]))
        if not graph.is_directed():
            reading.facts.append(Fact(ids[end], relation, ids[start]))
    nodes = graph.nodes(data=True)
    names = {ids[n]: clean(tables.as_text(d.get("name", d.get("label")))) for n, d in nodes}
    reading.add_things({entity: name for entity, name in names.items() if name}, "the graph")
