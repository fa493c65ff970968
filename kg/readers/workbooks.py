"""A workbook's sheets as they are shown: in their number formats, and with merged cells filled."""

import datetime
import io
import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from kg.common.errors import InputError, first_line, log, unknown
from kg.readers.reading import Options, read_bytes
from kg.readers.tables import Table, as_text, from_values

Grid = list[list[Any]]
Span = tuple[tuple[int, int], tuple[int, int]]
"""The row and column of a merged range's first cell and of its last, from 0."""

_LOCAL_DATES = ("mm-dd-yy", "m/d/yy", "m/d/yy h:mm")
"""Built-in formats that each computer shows in its own way."""
_TIMESTAMP = re.compile(r"yyyy\\?-mm\\?-dd\\? hh?:mm:ss", re.IGNORECASE)
_TABLE, _TEXT, _OFFICE = (
    f"{{urn:oasis:names:tc:opendocument:xmlns:{name}:1.0}}" for name in ("table", "text", "office")
)


def read_workbook(path: Path, options: Options) -> list[Table]:
    """Each sheet that holds anything, or the one that --sheet names."""
    from python_calamine import CalamineError, CalamineWorkbook

    data, parts = read_bytes(path, options), []
    try:
        if zipfile.is_zipfile(io.BytesIO(data)):
            parts = zipfile.ZipFile(io.BytesIO(data)).infolist()
            options.check_size(sum(part.file_size for part in parts), path)
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        if options.sheet and options.sheet not in book.sheet_names:
            raise unknown("sheet", options.sheet, book.sheet_names, path)
        grids, merged = {}, {}
        for name in [options.sheet] if options.sheet else book.sheet_names:
            sheet = book.get_sheet_by_name(name)
            grids[name] = sheet.to_python(skip_empty_area=False)
            merged[name] = sheet.merged_cell_ranges or []
    except (CalamineError, zipfile.BadZipFile) as error:
        raise InputError(f"{path}: not a readable workbook: {first_line(error)}") from None
    _apply_formats(path, data, {part.filename for part in parts}, grids, merged)
    tables = []
    for name, grid in grids.items():
        _fill_merged(grid := [list(map(_plain, row)) for row in grid], merged[name])
        tables.append(from_values(f"{path}[{name}]", None, enumerate(grid, 1)))
    return [table for table in tables if table.rows] or tables[:1]


def _apply_formats(
    path: Path, data: bytes, parts: set[str], grids: dict[str, Grid], merged: dict[str, list[Span]]
) -> None:
    """Calamine gives the values of every kind of workbook, but the formats of none."""
    try:
        if "xl/workbook.bin" in parts:
            raise ValueError("those of .xlsb are not known")
        if "content.xml" in parts:
            _show_ods(data, grids, merged)
        else:
            (_show_xlsx if parts else _show_xls)(data, grids)
    except Exception as error:  # These libraries raise errors of any type on a damaged file.
        raise InputError(
            f"{path}: its number formats cannot be read ({first_line(error)}); "
            "save it again as .xlsx, or as CSV"
        ) from None


def _show_xlsx(data: bytes, grids: dict[str, Grid]) -> None:
    import openpyxl

    with warnings.catch_warnings(action="ignore"):
        book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
        for sheet in (each for each in book.worksheets if each.title in grids):
            sheet.reset_dimensions()
            for row, cells in zip(grids[sheet.title], sheet.iter_rows(), strict=False):
                for at, cell in enumerate(cells[: len(row)]):
                    if cell.data_type == "e":
                        row[at] = cell.value
                    elif row[at] != "":
                        row[at] = _shown(row[at], cell.number_format)


def _show_xls(data: bytes, grids: dict[str, Grid]) -> None:
    import xlrd

    book = xlrd.open_workbook(file_contents=data, formatting_info=True, logfile=io.StringIO())
    for sheet in (each for each in book.sheets() if each.name in grids):
        for row, cells in zip(grids[sheet.name], sheet.get_rows(), strict=False):
            for at, cell in enumerate(cells[: len(row)]):
                if cell.ctype == xlrd.XL_CELL_ERROR:
                    row[at] = xlrd.error_text_from_code[cell.value]
                elif form := book.format_map.get(book.xf_list[cell.xf_index].format_key):
                    row[at] = _shown(row[at], form.format_str)


def _show_ods(data: bytes, grids: dict[str, Grid], merged: dict[str, list[Span]]) -> None:
    """OpenDocument stores each cell's text as it was shown."""
    content = ElementTree.fromstring(zipfile.ZipFile(io.BytesIO(data)).read("content.xml"))
    for table in content.iter(f"{_TABLE}table"):
        if (name := table.get(f"{_TABLE}name", "")) not in grids:
            continue
        grid = grids[name]
        for down, row in _repeated(list(table.iter(f"{_TABLE}table-row")), "rows", len(grid)):
            for at, cell in _repeated(list(row), "columns", len(grid[down])):
                text = "\n".join("".join(p.itertext()) for p in cell.findall(f"{_TEXT}p"))
                if cell.get(f"{_OFFICE}value-type") != "string" and any(map(str.isalnum, text)):
                    grid[down][at] = text
                height, width = (
                    int(cell.get(f"{_TABLE}number-{way}-spanned", 1)) for way in ("rows", "columns")
                )
                if height > 1 or width > 1:
                    merged[name].append(((down, at), (down + height - 1, at + width - 1)))


def _repeated(elements: Sequence[Any], way: str, most: int) -> Iterator[tuple[int, Any]]:
    at = 0
    for element in elements:
        end = min(most, at + int(element.get(f"{_TABLE}number-{way}-repeated", 1)))
        yield from ((place, element) for place in range(at, end))
        at = end


def _shown(value: Any, code: str | None) -> Any:
    """A value in its format. Where that would hide it, or differs by computer, it stays plain."""
    from xlfmt import format_value

    if isinstance(value, bool) or not code or code.lower() in ("general", "@", *_LOCAL_DATES):
        return value
    if _TIMESTAMP.fullmatch(code) or value == "":
        return value
    number = value / datetime.timedelta(1) if isinstance(value, datetime.timedelta) else value
    try:
        text = str(format_value(number, code))
    except (ValueError, TypeError, ArithmeticError):
        log.warning(f"The number format {code!r} is not known, so its cells are read without it.")
        return value
    return text if any(map(str.isalnum, text)) else value


def _plain(value: Any) -> str:
    """As a cell with no format shows it, to a spreadsheet's fifteen digits."""
    if isinstance(value, bool):
        return str(value).upper()
    return as_text(float(f"{value:.15g}") if isinstance(value, float) else value)


def _fill_merged(grid: Grid, spans: Sequence[Span]) -> None:
    """Each cell of a range gets its text, unless the range is alone in its row, as a title is."""
    spans = [span for span in spans if span[0][0] < len(grid) and span[0][1] < len(grid[0])]
    counts = [sum(map(bool, row)) for row in grid] if spans else []
    for (top, left), (bottom, right) in spans:
        is_title = counts[top] == 1 and right > left
        for row in () if is_title else grid[top : bottom + 1]:
            row[left : right + 1] = [grid[top][left]] * len(row[left : right + 1])
    first = next((at for at, count in enumerate(counts) if count > 1), None)
    heads = [(end[0] > first, end[1] > at) for (top, at), end in spans if top == first]
    if first is not None and first + 1 < len(grid) and {(True, False), (False, True)} <= set(heads):
        # A header of two rows: Contact, over Phone and Email.
        pairs = zip(grid[first], grid[first + 1], strict=True)
        grid[first : first + 2] = [[], [" ".join(dict.fromkeys(pair)) for pair in pairs]]
