"""Reading the three kinds of workbook: Excel's two, and OpenDocument."""

import io
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from kg.common.errors import InputError, first_line, unknown
from kg.readers.reading import Options, read_bytes
from kg.readers.tables import Table
from kg.readers.workbooks.sheet import Worksheet

_TABLE, _TEXT, _OFFICE, _STYLE = (
    f"{{urn:oasis:names:tc:opendocument:xmlns:{name}:1.0}}"
    for name in ("table", "text", "office", "style")
)


def read_workbook(path: Path, options: Options) -> list[Table]:
    """Each visible sheet that holds anything, or the one that --sheet names."""
    data, parts = read_bytes(path, options), {}
    try:
        if zipfile.is_zipfile(io.BytesIO(data)):
            parts = {p.filename: p.file_size for p in zipfile.ZipFile(io.BytesIO(data)).infolist()}
            options.check_size(sum(parts.values()), path)
        if "xl/workbook.bin" in parts:
            raise InputError(f"{path}: is an .xlsb file; save it again as .xlsx, or as CSV")
        read = _read_ods if "content.xml" in parts else _read_xlsx if parts else _read_xls
        with warnings.catch_warnings(action="ignore"):
            sheets = dict(read(path, data))
    except (InputError, MemoryError):
        raise
    except Exception as error:  # These libraries raise errors of any type on a damaged file.
        raise InputError(f"{path}: not a readable workbook: {first_line(error)}") from None
    if options.sheet and options.sheet not in sheets:
        raise unknown("sheet", options.sheet, sheets, path)
    if options.sheet:
        return [sheets[options.sheet].table(options.hidden)]
    visible = (each for each in sheets.values() if options.hidden or not each.is_hidden)
    if not (tables := [each.table(options.hidden) for each in visible]):
        raise InputError(f"{path}: shows no sheet; name one with --sheet")
    return [table for table in tables if table.rows] or tables[:1]


def _read_xlsx(path: Path, data: bytes) -> Iterator[tuple[str, Worksheet]]:
    import openpyxl

    # One way of loading gives the formulas and the layout, and the other the stored values.
    book = openpyxl.load_workbook(io.BytesIO(data), keep_links=False)
    values = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
    for own in book.worksheets:
        sheet = Worksheet(f"{path}[{own.title}]", own.sheet_state != "visible")
        sheet.hidden_rows = {row - 1 for row, about in own.row_dimensions.items() if about.hidden}
        for about in (each for each in own.column_dimensions.values() if each.hidden):
            sheet.hidden_columns.update(range(about.min - 1, about.max))
        for each in own.merged_cells.ranges:
            rows = range(each.min_row - 1, each.max_row)
            sheet.merged.append((rows, range(each.min_col - 1, each.max_col)))
        stored = values[own.title]
        stored.reset_dimensions()
        for row, cells in enumerate(stored.iter_rows()):
            for column, cell in enumerate(cells):
                if cell.value is not None:
                    sheet.add((row, column), cell.value, cell.number_format or "General")
                elif cell.data_type == "n" and hasattr(cell, "row"):
                    sheet.uncomputed += own.cell(row + 1, column + 1).data_type == "f"
        yield own.title, sheet


def _read_xls(path: Path, data: bytes) -> Iterator[tuple[str, Worksheet]]:
    import xlrd

    book = xlrd.open_workbook(
        file_contents=data, formatting_info=True, ragged_rows=True, logfile=io.StringIO()
    )
    for own in book.sheets():
        sheet = Worksheet(f"{path}[{own.name}]", own.visibility != 0)
        sheet.hidden_rows = {row for row, about in own.rowinfo_map.items() if about.hidden}
        sheet.hidden_columns = {at for at, about in own.colinfo_map.items() if about.hidden}
        sheet.merged = [(range(a, b), range(c, d)) for a, b, c, d in own.merged_cells]
        for row, cells in enumerate(own.get_rows()):
            for column, cell in enumerate(cells):
                if cell.value != "":
                    form = book.format_map.get(book.xf_list[cell.xf_index].format_key)
                    code = (form and form.format_str) or "General"
                    sheet.add((row, column), _xls_value(cell, code, book.datemode), code)
        yield own.name, sheet


def _xls_value(cell: Any, code: str, counts_from_1904: bool) -> Any:
    import xlrd
    from openpyxl.styles.numbers import is_timedelta_format
    from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH, from_excel

    if cell.ctype == xlrd.XL_CELL_ERROR:
        return xlrd.error_text_from_code[cell.value]
    if cell.ctype == xlrd.XL_CELL_DATE:
        epoch = MAC_EPOCH if counts_from_1904 else WINDOWS_EPOCH
        return from_excel(cell.value, epoch, timedelta=is_timedelta_format(code))
    return bool(cell.value) if cell.ctype == xlrd.XL_CELL_BOOLEAN else cell.value


def _read_ods(path: Path, data: bytes) -> Iterator[tuple[str, Worksheet]]:
    content = ElementTree.fromstring(zipfile.ZipFile(io.BytesIO(data)).read("content.xml"))
    hiding = {
        style.get(f"{_STYLE}name")
        for style in content.iter(f"{_STYLE}style")
        if any(each.get(f"{_TABLE}display") == "false" for each in style)
    }
    for table in content.iter(f"{_TABLE}table"):
        name = table.get(f"{_TABLE}name", "")
        sheet = Worksheet(f"{path}[{name}]", table.get(f"{_TABLE}style-name") in hiding)
        for columns, column in _repeated(table.iter(f"{_TABLE}table-column"), "columns"):
            if column.get(f"{_TABLE}visibility", "visible") != "visible":
                sheet.hidden_columns.update(columns)
        for rows, row in _repeated(table.iter(f"{_TABLE}table-row"), "rows"):
            if row.get(f"{_TABLE}visibility", "visible") != "visible":
                sheet.hidden_rows.update(rows)
            for columns, cell in _repeated(row, "columns"):
                _add_ods_cell(sheet, cell, rows, columns)
        yield name, sheet


def _repeated(elements: Iterable[Any], way: str) -> Iterator[tuple[range, Any]]:
    """Each element with the rows or columns that it stands for, as far as a sheet can have them."""
    at, most = 0, 1 << 20 if way == "rows" else 1 << 14
    for element in elements:
        end = min(most, at + int(element.get(f"{_TABLE}number-{way}-repeated", 1)))
        yield range(at, end), element
        at = end


def _add_ods_cell(sheet: Worksheet, cell: Any, rows: range, columns: range) -> None:
    """OpenDocument stores a cell's text as it was shown, beside its value."""
    if cell.tag != f"{_TABLE}table-cell":
        return
    paragraphs = cell.findall(f"{_TEXT}p")
    for gap in (*cell.iter(f"{_TEXT}s"), *cell.iter(f"{_TEXT}tab")):
        gap.text = " "
    text = "\n".join("".join(each.itertext()) for each in paragraphs)
    keys = ("value", "date-value", "time-value", "boolean-value", "string-value")
    value = next(filter(None, (cell.get(_OFFICE + key) for key in keys)), "")
    is_hidden = bool(value and paragraphs) and not text.strip()
    if value and not any(map(str.isalnum, text)):
        text = value
    elif cell.get(f"{_OFFICE}value", "").startswith("-") and not re.search("[-(\u2212]", text):
        text = "-" + text
    if not text:
        sheet.uncomputed += cell.get(f"{_TABLE}formula") is not None and not paragraphs
        return
    for place in ((row, column) for row in rows for column in columns):
        sheet.add(place, text, ";;;" if is_hidden else "General")
    height, width = (int(cell.get(f"{_TABLE}number-{w}-spanned", 1)) for w in ("rows", "columns"))
    if height > 1 or width > 1:
        down = range(rows.start, rows.start + height)
        sheet.merged.append((down, range(columns.start, columns.start + width)))
