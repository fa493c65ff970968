"""Workbooks and ordinary exports give what their owner sees, or a refusal that names the cause."""

import zipfile
from decimal import Decimal

import openpyxl
import pytest
import xlwt
from hypothesis import given
from hypothesis import strategies as st

import entailed
from entailed import InputError
from kg.readers.workbooks.formats import shown
from tests.kg.test_ordinary_files import named
from tests.kg.test_readers import read, workbook
from tests.kg.test_sheets import save

STAFF = [["Name", "Team", "Salary", "PIN"], ["Ann", "Red", 9, 1], ["Bo", "Blue", 8, 2]]
STAFF += [["Cy", "Red", 7, 3]]


def hiding_xlsx(path):
    book = openpyxl.load_workbook(workbook(path, staff=STAFF, secrets=STAFF))
    book["secrets"].sheet_state, sheet = "hidden", book["staff"]
    sheet.column_dimensions["C"].hidden = sheet.row_dimensions[4].hidden = True
    for cell in sheet["D"][1:]:
        cell.number_format = ";;;"
    book.save(path)


def hiding_xls(path):
    sheet = (book := xlwt.Workbook()).add_sheet("staff")
    for down, row in enumerate(STAFF):
        for at, value in enumerate(row):
            code = ";;;" if down and at == 3 else "General"
            sheet.write(down, at, value, xlwt.easyxf(num_format_str=code))
    sheet.col(2).hidden = sheet.row(3).hidden = True
    book.save(path)


def hiding_ods(path):
    def cell(value, is_shown):
        if isinstance(value, str):
            return f"<table:table-cell><text:p>{value}</text:p></table:table-cell>"
        text = f"<text:p>{value if is_shown else ''}</text:p>"
        return f'<table:table-cell office:value="{value}">{text}</table:table-cell>'

    hidden = ' table:visibility="collapse"'
    body = f'<table:table-column table:number-columns-repeated="2"/><table:table-column{hidden}/>'
    for down, row in enumerate(STAFF):
        cells = "".join(cell(value, at != 3) for at, value in enumerate(row))
        body += f"<table:table-row{hidden * (down == 3)}>{cells}</table:table-row>"
    body += '<table:table-row table:number-rows-repeated="1048000">'
    body += '<table:table-cell table:number-columns-repeated="16384"/></table:table-row>'
    spaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text")
    )
    with zipfile.ZipFile(path, "w") as book:
        table = f'<table:table table:name="staff">{body}</table:table>'
        book.writestr("content.xml", f"<office:document {spaces}>{table}</office:document>")


@pytest.mark.parametrize("write", [hiding_xlsx, hiding_xls, hiding_ods])
def test_what_is_hidden_is_left_out_and_counted(tmp_path, caplog, write):
    write(path := tmp_path / f"s.{write.__name__.removeprefix('hiding_')}")
    graph = entailed.import_graph(path)
    assert named(graph) == {("Ann", "team", "Red"), ("Bo", "team", "Blue")}
    assert graph.source["counts"]["hidden cells left out"] == 9 and "--hidden" in caplog.text
    assert len(entailed.import_graph(path, hidden=True, sheet="staff").facts) == 9


def test_formulas_with_no_value_are_counted(tmp_path, caplog):
    rows = [["Item", "Price", "Total"], ["Mug", 2, "=B2*2"], ["Pan", 3, "=B3*2"]]
    graph = entailed.import_graph(workbook(tmp_path / "s.xlsx", s=rows))
    assert graph.source["counts"]["formulas with no stored value left out"] == 2
    assert "open the workbook in a spreadsheet" in caplog.text


def test_a_stray_cell_far_away_changes_nothing(tmp_path):
    book = openpyxl.load_workbook(path := workbook(tmp_path / "s.xlsx", s=STAFF))
    book.active["XFD1048576"] = " "
    book.save(path)
    assert len(entailed.import_graph(path).facts) == 9


@given(st.integers(-(10**11), 10**11), st.sampled_from(["0.00", "#,##0.00", "$0.00;[Red]$0.00"]))
def test_a_number_is_shown_with_its_value(cents, code):
    text = shown(cents / 100, code)
    assert Decimal(text.replace(",", "").replace("$", "")) * 100 == cents


CONTACTS = {("Ann", "contact phone", "555-01"), ("Ann", "contact email", "a@x.org")}


def test_a_header_of_two_rows(tmp_path):
    rows = [["Name", "Contact"], [None, "Phone", "Email"], ["Ann", "555-01", "a@x.org"]]
    assert named(entailed.import_graph(save(tmp_path / "s.xlsx", rows, [(0, 0, 1, 2)]))) == CONTACTS
    text = "Name,Contact,\n,Phone,Email\nAnn,555-01,a@x.org\n"
    assert named(read(tmp_path, "s.csv", text)) == CONTACTS


def test_a_row_of_tags_is_skipped(tmp_path):
    graph = read(tmp_path, "s.csv", "Clinic,Beds\n#loc+name,#capacity +beds\nHill,30\nMill,8\n")
    assert named(graph) == {("Hill", "beds", "30"), ("Mill", "beds", "8")}
    assert graph.source["counts"] == {"rows of tags skipped": 1}


def test_a_repeated_heading_is_a_list(tmp_path):
    graph = read(tmp_path, "s.csv", "Title,Tag,Year,Tag\nA,x,2001,y\nB,,2002,z\n")
    assert {(s, o) for s, r, o in graph.facts if r == "tag"} == {("A", "x"), ("A", "y"), ("B", "z")}


def test_a_row_that_repeats_an_id_goes_on_with_it(tmp_path):
    text = "Handle,Title,Size\nap,Apron,Small\nap,,Large\n"
    options = {"subject_column": "Title", "id_column": "Handle"}
    graph = read(tmp_path, "s.csv", text, **options)
    assert named(graph) == {("Apron", "size", "Small"), ("Apron", "size", "Large")}
    with pytest.raises(InputError, match=r"s.csv:3: the id ap is 'Hat' here, and 'Apron'"):
        read(tmp_path, "s.csv", text.replace("ap,,", "ap,Hat,"), **options)


@pytest.mark.parametrize("options", [{}, {"split_cells": "Makers"}])
def test_a_quoted_part_of_a_list_keeps_its_comma(tmp_path, options):
    text = 'Name,Makers\nMug,"""Acme, Inc."",Borel"\nPan,"""Acme, Inc."""\n'
    expected = {("Mug", "Acme, Inc."), ("Mug", "Borel"), ("Pan", "Acme, Inc.")}
    assert {(s, o) for s, _, o in read(tmp_path, "s.csv", text, **options).facts} == expected


@pytest.mark.parametrize(
    "link",
    [
        "Ann Roe (https://wiki.example/Ann-Roe-99b35bd87ad913a9c2?v=1)",
        "Ann Roe (Staff%208f/Ann%20Roe%2099b35bd87ad913a9c2.md)",
        "../Staff/Ann%20Roe%2099b35bd87ad913a9c2.md",
        "https://wiki.example/Ann-Roe-99b35bd87ad913a9c2",
        "[Ann Roe](https://wiki.example/1)",
        "[[Ann Roe]]",
    ],
)
def test_a_link_is_read_as_its_title(tmp_path, link):
    projects = '"Atlas, phase 2 (https://a.example/1), Beacon (https://a.example/2)"'
    text = f"Name,Manager,Projects,Website\nAnn Roe,,{projects},{link}\nBo,{link},,\n"
    assert named(read(tmp_path, "s.csv", text)) == {
        *(("Ann Roe", "projects", "Atlas, phase 2"), ("Ann Roe", "projects", "Beacon")),
        *(("Ann Roe", "website", link), ("Bo", "manager", "Ann Roe")),
    }


@pytest.mark.parametrize("heading", ["Barcode", "Artikelnummer"])
def test_long_codes_do_not_name_the_rows(tmp_path, heading):
    text = f"{heading},Product,Price\n5012345678900,Kettle,$5\n5012345678917,Toaster,$6\n"
    assert ("Kettle", heading.lower(), "5012345678900") in named(read(tmp_path, "s.csv", text))


@pytest.mark.parametrize("first", ["Álvaro", "Zoë"])
def test_a_stray_byte_in_utf_8_is_refused(tmp_path, first):
    with pytest.raises(InputError, match=r"s.csv:3: is not utf-8"):
        read(tmp_path, "s.csv", f"Name,Town\n{first},Oslo\n".encode() + b"Ren\xe9,Metz\n")
