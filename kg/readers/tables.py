"""Anything with rows and columns, as numbered rows of cleaned text."""

import csv
import datetime
import io
import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from kg.common import files
from kg.common.errors import InputError, first_line
from kg.readers.reading import Lines, Options, clean, read_bytes
from kg.wikidata.terms import shorten

Row = tuple[int, list[str]]
_SEPARATORS = "\t,;|"
# Spreadsheets quote whole fields. A name that merely holds quotes ("Al" Smith) does not match.
_QUOTED = re.compile(r'\s*"((?:[^"]|"")*)"\s*')


@dataclass
class Table:
    where: str
    rows: list[Row]
    """With their line or row numbers. Empty rows are left out."""
    header: list[str] | None = None
    """Where the format has one; otherwise it may be among the rows."""
    ordered: bool = False
    """Whether the columns' order was the user's choice, as in a SELECT."""
    counts: Counter[str] = field(default_factory=Counter)
    """What was left out on the way from the file."""

    @property
    def name(self) -> str:
        return self.where.removesuffix(", row").removesuffix(", item")


class _Cleaned(dict[str, str]):
    """Each distinct text is cleaned once, and then shared: names repeat many times."""

    def __missing__(self, text: str) -> str:
        cleaned = shorten(clean(text)) if "wikidata.org" in text else clean(text)
        cleaned = self[text] = Lines.of(text) if "\n" in text.strip() else cleaned
        return cleaned


def _rows(numbered: Iterable[tuple[int, Iterable[str]]]) -> list[Row]:
    cleaned = _Cleaned().__getitem__
    return [(n, cells) for n, raw in numbered if any(cells := list(map(cleaned, raw)))]


def as_text(value: Any) -> str:
    """A typed cell as its owner saw it: 7.0 is "7", and a missing value is empty."""
    if isinstance(value, str):
        return value
    if value is None or value != value:
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    # No table holds a NUL, so this marks a value that is an error only if its column is used.
    return "\0" if isinstance(value, Iterable) else str(value)


def from_values(
    where: str, header: Sequence[Any] | None, rows: Iterable[tuple[int, Iterable[Any]]]
) -> Table:
    names = None if header is None else [clean(str(name)) for name in header]
    return Table(where, _rows((n, map(as_text, row)) for n, row in rows), names)


def from_records(where: str, records: Iterable[tuple[int, Any]]) -> Table:
    """From objects, or from lists. A value `{"value": ..., "label": ...}` makes two columns."""
    columns: dict[str, int] = {}
    rows = []
    for number, record in records:
        if isinstance(record, Mapping):
            cells = {}
            for key, value in record.items():
                key = clean(str(key)).lower()
                if isinstance(value, Mapping) and "value" in value:
                    cells[columns.setdefault(f"{key}label", len(columns))] = value.get("label")
                    value = value["value"]
                cells[columns.setdefault(key, len(columns))] = value
            record = [cells.get(at) for at in range(len(columns))]
        elif columns or not isinstance(record, list | tuple):
            raise InputError(f"{where}:{number}: expected an object with subject, relation, object")
        rows.append((number, record))
    return from_values(where, list(columns) or None, rows)


def from_json(path: Path, text: str) -> Table:
    """JSON Lines, or one array. Numbers keep their spelling."""
    decode = json.JSONDecoder(parse_int=str, parse_float=str).decode

    if re.match(r"\s*\[\s*[\[{]", text):
        items = files.parse_json(text, path, 1, decode)
        return from_records(f"{path}, item", enumerate(items, 1))
    lines = ((n, line) for n, line in enumerate(text.split("\n"), 1) if line.strip())
    if re.match(r"\s*\{\s*\n", text):
        raise InputError(f"{path}:1: holds one object; expected a list of rows, or a row a line")
    return from_records(str(path), ((n, files.parse_json(x, path, n, decode)) for n, x in lines))


def from_delimited(path: Path, text: str, options: Options, needed: int) -> Table:
    """`needed` is the fewest columns that would make sense, which helps to find the separator."""
    separator = {"tab": "\t", "\\t": "\t"}.get(options.separator or "", options.separator)
    if declared := re.match(r'"?sep=(.)"?.*', text, re.IGNORECASE):
        separator, text = separator or declared[1], text[declared.end() :]
    if separator and len(separator) != 1:
        raise InputError(f"--separator {separator}: expected one character, or `tab`")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(
            f"{path}:{line}: holds a NUL, so is no table of text; if it is UTF-16, pass "
            "--encoding utf-16-le, and if it is an archive, unpack it"
        )
    if separator and separator in '"\n\r':
        raise InputError(f"--separator {separator!r}: cannot be a quote or a line end")
    csv.field_size_limit(max(csv.field_size_limit(), min(len(text), 2**31 - 1)))
    separator, lines = separator or _find_separator(path, text, needed), text.split("\n")
    if '"' not in text:
        return Table(str(path), _rows(enumerate((line.split(separator) for line in lines), 1)))
    try:
        return Table(str(path), _rows(_quoted_rows(text, lines, separator, needed)))
    except csv.Error as error:
        # Most tab-separated files are not quoted at all, and a quote there is part of a name.
        if separator != "\t":
            raise InputError(f"{path}:{error}") from None
    split = (list(map(_unquoted, line.split(separator))) for line in lines)
    return Table(str(path), _rows(enumerate(split, 1)))


def _quoted_rows(text: str, lines: Sequence[str], separator: str, needed: int) -> list[Row]:
    tidy = re.sub(f'" +(?={re.escape(separator)}|\n|$)', '"', text) if separator != " " else text
    reader = csv.reader(io.StringIO(tidy), delimiter=separator, skipinitialspace=True, strict=True)
    rows, line = [], 1
    try:
        for cells in reader:
            rows.append((line, cells))
            if reader.line_num > line or (separator == "\t" and len(cells) < needed):
                own = [x for x in lines[line - 1 : reader.line_num] if x]
                if _swallows_rows(cells, own, lines[0], separator, needed):
                    raise csv.Error(f"a quote runs on to line {reader.line_num}, over whole rows")
            line = reader.line_num + 1
    except csv.Error as error:
        raise csv.Error(f"{line}: broken quoting: {error}") from None
    return rows


def _swallows_rows(
    cells: Sequence[str], lines: Sequence[str], first: str, separator: str, needed: int
) -> bool:
    """Whether two stray quotes have paired up, and made one row of `lines`."""
    widths = {line.count(separator) + 1 for line in lines}
    if len(widths) != 1 or min(widths) < needed:
        return False
    # An address has a space after its commas, and most files have none after theirs.
    bare = re.escape(separator) + ("" if separator + " " in first else "(?! )")
    is_misshapen = first.count(separator) + 1 == min(widths) != len(cells)
    return is_misshapen or any("\n" in cell and re.search(bare, cell) for cell in cells)


def _unquoted(cell: str) -> str:
    return quoted[1].replace('""', '"') if (quoted := _QUOTED.fullmatch(cell)) else cell


def _find_separator(path: Path, text: str, needed: int) -> str:
    """The one that cuts the most of the first lines into equally many fields."""
    lines = list(islice((line for line in io.StringIO(text[:1_000_000]) if line.strip()), 200))
    votes, pairs = {}, {}
    for separator in _SEPARATORS:
        # A line at a time, so that one stray quote cannot hide the rest.
        rows = (next(csv.reader([x], delimiter=separator, skipinitialspace=True)) for x in lines)
        widths = Counter(map(len, rows))
        votes[separator] = max((n for width, n in widths.items() if width >= needed), default=0)
        pairs[separator] = widths[2]
    # A sheet of two columns, whose cells may hold the other marks.
    if max(pairs.values()) == len(lines) > max(1, *votes.values()):
        votes = pairs
    best = [separator for separator in votes if votes[separator] == max(votes.values())]
    if not any(votes.values()) and any(line.count("\t") >= needed - 1 for line in lines):
        return "\t"
    if not any(votes.values()):
        present = [separator for separator in _SEPARATORS if separator in "".join(lines)]
        # The first may be a title, or a count.
        spaced = lines and all(x.strip().count(" ") == needed - 1 for x in lines[1:] or lines)
        return present[0] if present else " " if spaced else "\t"
    if len(best) > 1 and "\t" not in best:
        raise InputError(f"{path}:1: either {' or '.join(best)} could be the --separator; name it")
    return best[0]


def from_parquet(path: Path, options: Options) -> Table:
    import pyarrow
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(io.BytesIO(read_bytes(path, options)))
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        options.check_size(sum(group.total_byte_size for group in groups), path)
        batches, size = [], 0
        for batch in file.iter_batches():
            options.check_size(size := size + batch.nbytes, path)
            batches.append(batch)
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{path}: not a readable Parquet file: {first_line(error)}") from None
    rows = (
        row
        for batch in batches
        for row in zip(*(c.to_pylist() for c in batch.columns), strict=True)
    )
    return from_values(f"{path}, row", file.schema_arrow.names, enumerate(rows, 1))
