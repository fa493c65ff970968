"""A sheet is read as it is shown, and no filled cell is lost in silence."""

import csv
import datetime
import io
import zipfile
from pathlib import Path

import openpyxl
import pytest
import xlwt
from hypothesis import given, settings
from hypothesis import strategies as st

import entailed
from entailed import InputError
from tests.kg.test_ordinary_files import named
from tests.kg.test_readers import read


def as_csv(rows):
    csv.writer(text := io.StringIO()).writerows(rows)
    return text.getvalue()


def objects(graph, subject, relation):
    return {o for s, r, o in named(graph) if (s, r) == (subject, relation)}


def column(tmp_path, title, cells, ids=None, **options):
    """What is read from each cell of a column beside the names Ann, Bo, Cy and Di."""
    names = ["Ann", "Bo", "Cy", "Di"][: len(cells)]
    rows = [["Name", title], *zip(names, cells, strict=True)]
    if ids:
        rows = [[first, *row] for first, row in zip(["Id", *ids], rows, strict=False)]
    graph = read(tmp_path, "s.csv", as_csv(rows), **options)
    return ["+".join(sorted(objects(graph, name, title.lower()))) for name in names]


@pytest.mark.parametrize(
    ("title", "cells", "ids", "wanted"),
    [
        ("Floor", ["", "1", "2"], "123", None),
        ("Etage", ["3", "1", "2"], "123", None),
        ("Goals", ["", "0", "2"], "123", None),
        ("Reports to", ["", "1", "9"], "123", ["", "Ann", "9"]),
        ("Chef", ["", "Ann", "2"], "123", ["", "Ann", "Bo"]),
        ("Chef", ["", "1001", "1001"], ["1001", "1002", "1003"], ["", "Ann", "Ann"]),
        ("Chef", ["X9", "X1", "X8"], ["X1", "X2", "X3"], ["X9", "Ann", "X8"]),
        ("Managers", ["", "1", "1, 2"], "123", ["", "Ann", "Ann+Bo"]),
        ("Mentor", ["Bo and Cy", "Ann/Cy", "Ann\nBo"], None, ["Bo+Cy", "Ann+Cy", "Ann+Bo"]),
        ("Tools", ["saw, axe", "axe; awl"], None, ["axe+saw", "awl+axe"]),
        ("Home", ["Lyon, France", "Paris, France"], None, None),
        ("Address", ["4, Mill Lane, Oslo", "Oslo"], None, None),
        ("Sales", ["1,200", "200", "1"], None, None),
        ("Dates", ["March 4, 2020", "May 1, 2020"], None, None),
        ("Notes", ["quiet, kind", "kind"], None, None),
        ("Phone", ["N/A", "#VALUE!", "tbd", "555"], None, ["", "", "", "555"]),
        ("Country", ["NA", "DE"], None, None),
        ("Score", ["NA", "7"], None, ["", "7"]),
        ("#", ["1", "7", "10"], None, None),
    ],
)
def test_what_a_column_holds(tmp_path, title, cells, ids, wanted):
    assert column(tmp_path, title, cells, ids) == (wanted or cells)


@pytest.mark.parametrize(
    ("title", "cells", "other", "wanted"),
    [
        ("Chef", ["", "1", "2"], "link_columns", ["", "Ann", "Bo"]),
        ("Tool", ["saw, axe", "axe"], "split_cells", ["axe+saw", "axe"]),
        ("Tools", ["saw, axe", "awl"], "split_cells", ["axe+saw", "awl"]),
        ("Mentor", ["Bo, Zed", ""], "split_cells", ["Bo+Zed", ""]),
    ],
)
def test_what_the_sheet_does_not_settle_is_refused(tmp_path, title, cells, other, wanted):
    flag = "--" + other.replace("_", "-").replace("columns", "column")
    with pytest.raises(InputError, match=rf"s.csv:\d: .*--value-column {title} or {flag} {title}"):
        column(tmp_path, title, cells, "123")
    assert column(tmp_path, title, cells, "123", value_columns=title) == cells
    assert column(tmp_path, title, cells, "123", **{other: title}) == wanted


def test_options_for_a_column(tmp_path):
    assert column(tmp_path, "Allergen", ["None"], value_columns="allergen") == ["None"]
    assert column(tmp_path, "By", ["Lee, Al\nKim, Jo"], split_cells=r"By=\n") == ["Kim, Jo+Lee, Al"]
    with pytest.raises(InputError, match=r"--link-column: .* did you mean 'chef'"):
        column(tmp_path, "Chef", ["x"], link_columns="Cheff")


def test_a_number_in_two_columns_is_one_value(tmp_path):
    graph = read(tmp_path, "s.csv", "Id,Name,Floor,Children\n1,Ann,2,2\n2,Bo,1,0\n")
    assert set(graph.entities.values()) == {"Ann", "Bo", "0", "1", "2"}


def test_a_label_column_names_only_ids(tmp_path):
    for title in ("Wine Label", "WineLabel"):
        graph = read(tmp_path, "s.csv", f"Name,Wine,{title}\nAnn,Rioja,gold\n")
        assert named(graph) == {("Ann", "wine", "Rioja"), ("Ann", title.lower(), "gold")}
    graph = read(tmp_path, "s.csv", "name,city,cityLabel\nAnn,Q585,Oslo\n")
    assert named(graph) == {("Ann", "city", "Oslo")}


@pytest.mark.parametrize(
    ("last", "is_total"),
    [
        ("Total,$1{0}300.75,", True),
        ("Total cost:,$1{0}300.75,", True),
        ("Average,$650.38,", True),
        ("Grand total,,3.3 kg", True),
        (",Total,9", True),
        ("Total,$70.00,", False),
        ("Total War,$5.00,2", False),
        ("Count Zero,$9.00,2", False),
    ],
)
def test_a_row_of_totals_adds_up(tmp_path, last, is_total):
    rows = ["Name,Cost,Mass", "Cup,$1{0}200.50,1.1 kg", "Pot,$100.25,2.2 kg", last]
    text = as_csv([cell.format(",") for cell in row.split(",")] for row in rows)
    graph = read(tmp_path, "s.csv", text)
    assert len({fact.subject for fact in graph.facts}) == 3 - is_total
    assert graph.source["counts"].get("rows of totals skipped", 0) == is_total


@pytest.mark.parametrize("address", ["4 Mill Lane\nOslo", "Flat 1, Mill Lane\nOslo, Norway"])
def test_a_quoted_cell_of_two_lines(tmp_path, address):
    rows = [["Name", "Address", "Team"], ["Ann", address, "Red"], ["Bo", "Turin", "Blue"]]
    for options in ({}, {"subject_column": "Name"}):
        graph = read(tmp_path, "s.csv", as_csv(rows), **options)
        assert objects(graph, "Ann", "address") == {address.replace("\n", " ")}


CELLS = [
    "",
    "Ann",
    "Bo",
    "1",
    "2",
    "02134",
    "N/A",
    "-",
    "red",
    "Total",
    "$3",
    "Lyon, France",
    "a\nb",
]
TITLES = ["#", "Index", "Wine", "Wine Label", "Floor", "Manager", "Note"]


@settings(max_examples=200)
@given(st.data(), st.lists(st.sampled_from(TITLES), min_size=1, max_size=4, unique=True))
def test_every_filled_cell_is_a_fact_or_is_counted(tmp_path, data, titles):
    names = data.draw(st.permutations(["Ann", "Bo", "Total Recall", "None"]))
    cells = st.lists(st.sampled_from(CELLS), min_size=len(titles), max_size=len(titles))
    rows = [[name, *data.draw(cells)] for name in names]
    try:
        graph = read(tmp_path, "s.csv", as_csv([["Name", *titles], *rows]), subject_column="Name")
    except InputError as error:
        assert "--" in str(error) or "no facts" in str(error)
        return
    shown = {
        (name, title.lower(), " ".join(text.split()))
        for name, *own in rows
        for title, text in zip(titles, own, strict=True)
        if text
    }
    counts = graph.source["counts"]
    counted = sum(n for why, n in counts.items() if why.startswith(("cells of", "row numbers")))
    assert named(graph) <= shown
    assert len(shown - named(graph)) == counted or "rows of totals skipped" in counts


FORMATS = [
    (501, "00000", "00501"),
    (0.075, "0.0%", "7.5%"),
    (-1234.5, '"$"#,##0.00;[Red]("$"#,##0.00)', "($1,234.50)"),
    (5551234567, "(000) 000-0000", "(555) 123-4567"),
    (0.1 + 0.2, "General", "0.3"),
    (9780306406157, "General", "9780306406157"),
    (-5, '"$"#,##0.00;[Red]"$"#,##0.00', "-$5.00"),
    (-5, "0.0", "-5.0"),
    (1234.5, "[$-409]#,##0.00", "1,234.50"),
    (1234567.5, "#,##0.00\\ [$€-407]", "1,234,567.50 €"),
    (0, '_("$"* #,##0_);_("$"* \\(#,##0\\);_("$"* "-"_);_(@_)', "$0"),
    (2500000, '0.0,,"M"', "2.5M"),
    (2.675, "0.00", "2.68"),
    (2.5, '0.## "kg"', "2.5 kg"),
    (7, 'General" days"', "7 days"),
    (5551234, "[<=9999999]###\\-####;\\(###\\)\\ ###\\-####", "555-1234"),
    (1.5, "# ?/?", "1.5"),
    (12345, "0.00E+00", "12345"),
    (datetime.datetime(2024, 3, 5), "dd.mm.yyyy", "05.03.2024"),
    (-18109, "yyyy-mm-dd", "1850-06-01"),
    (datetime.datetime(2024, 3, 5, 9, 7), "dddd, mmmm d, yy hh:mm", "Tuesday, March 5, 24 09:07"),
    (71.2 / 86400, "mm:ss.0", "01:11.2"),
    (True, "General", "TRUE"),
    (datetime.datetime(2020, 3, 4), "d mmm yyyy", "4 Mar 2020"),
    (datetime.datetime(2020, 3, 4), "mm-dd-yy", "2020-03-04"),
    (datetime.time(16, 5), "h:mm AM/PM", "4:05 PM"),
    (1.25, "[h]:mm", "30:00"),
]


def save(path, rows, merged=()):
    """`rows` hold values, or pairs of a value and its format. Ranges count from 0."""
    cells = [
        (down, at, *(cell if isinstance(cell, tuple) else (cell, "General")))
        for down, row in enumerate(rows)
        for at, cell in enumerate(row)
        if cell is not None
    ]
    if path.suffix == ".xls":
        sheet = (book := xlwt.Workbook()).add_sheet("s")
        for down, at, value, code in cells:
            sheet.write(down, at, value, xlwt.easyxf(num_format_str=code))
        sheet.merged_ranges.extend(merged)
    else:
        sheet = (book := openpyxl.Workbook()).active
        for down, at, value, code in cells:
            sheet.cell(down + 1, at + 1, value).number_format = code
        for top, bottom, left, right in merged:
            sheet.merge_cells(None, top + 1, left + 1, bottom + 1, right + 1)
    book.save(path)
    return path


@pytest.mark.parametrize("name", ["s.xlsx", "s.xls"])
def test_number_formats(tmp_path, name):
    rows = [[None, f"n{at}", each[:2]] for at, each in enumerate(FORMATS)]
    rows = [[], [None, "Name", "Size"], *rows, [None, "lost", "#REF!"]]
    graph = entailed.import_graph(save(tmp_path / name, rows))
    assert named(graph) == {(f"n{at}", "size", each[2]) for at, each in enumerate(FORMATS)}
    assert graph.source["counts"]["cells of '#REF!' read as empty"] == 1


@pytest.mark.parametrize("name", ["s.xlsx", "s.xls"])
def test_merged_cells(tmp_path, name):
    rows = [["Our staff"], ["Name", "Team", "Shift"], [None, None, "start", "end"]]
    rows += [["Ann", "Red", "dawn", "noon"], ["Bo", None, "away"]]
    merged = [(0, 0, 0, 3), (1, 2, 0, 0), (1, 2, 1, 1), (1, 1, 2, 3), (3, 4, 1, 1), (4, 4, 2, 3)]
    assert named(entailed.import_graph(save(tmp_path / name, rows, merged))) == {
        *(("Ann", "team", "Red"), ("Ann", "shift start", "dawn"), ("Ann", "shift end", "noon")),
        *(("Bo", "team", "Red"), ("Bo", "shift start", "away"), ("Bo", "shift end", "away")),
    }


def test_opendocument(tmp_path):
    def cell(text, more='office:value-type="string"'):
        return f"<table:table-cell {more}><text:p>{text}</text:p></table:table-cell>"

    number = 'office:value-type="float" office:value="501" table:number-rows-spanned="2"'
    rows = [cell("Name") + cell("Zip"), cell("Ann") + cell("00501", number)]
    rows.append(cell("Bo") + "<table:covered-table-cell/>")
    spaces = (
        f'xmlns:{n}="urn:oasis:names:tc:opendocument:xmlns:{n}:1.0"'
        for n in ("office", "table", "text")
    )
    with zipfile.ZipFile(tmp_path / "s.ods", "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest/>")
        book.writestr(
            "content.xml",
            f'<office:document-content {" ".join(spaces)}><table:table table:name="s">'
            + "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
            + "</table:table></office:document-content>",
        )
    graph = entailed.import_graph(tmp_path / "s.ods")
    assert named(graph) == {("Ann", "zip", "00501"), ("Bo", "zip", "00501")}


def test_import_prints_a_line_for_each_column(cli):
    Path("s.csv").write_text("Name,Manager,#\nAnn,Zed,7\nBo,Ann,9\n")
    shown = cli("import", "s.csv", "--out=g").out
    assert "  manager: 1 link and 1 value. Ann's manager is Zed.\n" in shown
    assert "  #: 2 values. Ann's number is 7.\n" in shown
