"""One sheet of a workbook, whatever its file's kind, and the table that it shows."""

from bisect import bisect_left
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

from kg.common.errors import InputError
from kg.readers.headers import join_header
from kg.readers.tables import Table, from_values
from kg.readers.workbooks import formats

MAX_CELLS = 20_000_000
HIDDEN, UNCOMPUTED = "hidden cells left out", "formulas with no stored value left out"
_PADDED = 256
"""Rows are made equally long up to this width, so that one stray cell cannot widen them all."""

Place = tuple[int, int]
"""A row and a column, from 0."""


@dataclass
class Worksheet:
    """It holds only the cells that are filled, so its size does not depend on where they lie."""

    where: str
    is_hidden: bool = False
    cells: dict[Place, str] = field(default_factory=dict)
    merged: list[tuple[range, range]] = field(default_factory=list)
    """The rows and the columns of each merged range."""
    hidden_rows: set[int] = field(default_factory=set)
    hidden_columns: set[int] = field(default_factory=set)
    hidden_cells: set[Place] = field(default_factory=set)
    uncomputed: int = 0
    """How many formulas have no stored value."""

    def add(self, place: Place, value: Any, code: str = "General") -> None:
        if not (text := formats.shown(value, code)).strip():
            return
        self.cells[place] = text
        if formats.hides(value, code):
            self.hidden_cells.add(place)
        if len(self.cells) > MAX_CELLS:
            raise InputError(f"{self.where}: has over {MAX_CELLS:,} filled cells, the limit")

    def _is_visible(self, place: Place) -> bool:
        in_hidden_line = place[0] in self.hidden_rows or place[1] in self.hidden_columns
        return not in_hidden_line and place not in self.hidden_cells

    def table(self, with_hidden: bool) -> Table:
        rows: dict[int, dict[int, str]] = defaultdict(dict)
        for place, text in sorted(self.cells.items()):
            if with_hidden or self._is_visible(place):
                rows[place[0]][place[1]] = text
        hidden = len(self.cells) - sum(map(len, rows.values()))
        used = sorted({column for row in rows.values() for column in row})
        ranges = self._ranges(sorted(rows), used, with_hidden)
        for text, (top, *_), columns in ranges:
            # A range that is alone in its row is a title.
            if len(rows[top]) > 1:
                rows[top].update(dict.fromkeys(columns, text))
        width = min(max(used, default=0) + 1, _PADDED)
        listed = ((line + 1, _as_list(row, width)) for line, row in rows.items())
        table = from_values(self.where, None, listed)
        join_header(table)
        _fill_down(table, ranges)
        table.counts = +Counter({HIDDEN: hidden, UNCOMPUTED: self.uncomputed})
        return table

    def _ranges(
        self, rows: list[int], columns: list[int], with_hidden: bool
    ) -> list[tuple[str, list[int], list[int]]]:
        """Each merged range's text, with those of its rows and columns that show anything."""
        found = []
        for down, across in self.merged:
            first = down.start, across.start
            is_shown = first in self.cells and (with_hidden or first not in self.hidden_cells)
            own_rows, own_columns = _within(rows, down), _within(columns, across)
            if is_shown and own_rows and own_columns:
                found.append((self.cells[first], own_rows, own_columns))
        return found


def _within(ordered: list[int], span: range) -> list[int]:
    return ordered[bisect_left(ordered, span.start) : bisect_left(ordered, span.stop)]


def _as_list(row: dict[int, str], width: int) -> list[str]:
    return [row.get(column, "") for column in range(max(width, max(row) + 1))]


def _fill_down(table: Table, ranges: list[tuple[str, list[int], list[int]]]) -> None:
    """A range over several rows gives its text to each."""
    by_row = {line - 1: cells for line, cells in table.rows}
    for text, rows, columns in ranges:
        if len(rows) == 1:
            continue
        ((_, (cleaned,)),) = from_values("", None, [(0, [text])]).rows or [(0, [""])]
        for cells in (by_row[row] for row in rows if row in by_row):
            for column in (each for each in columns if each < len(cells)):
                cells[column] = cells[column] or cleaned
