import gzip
import json
import unicodedata
from pathlib import Path

import networkx
import openpyxl
import pandas
import pytest

import entailed
from entailed import Graph, InputError

FACTS = (("007", "child", "NA"), ("Zoë Lee", "parent", "Bob, Jr"), ("null", "parent", "7"))
HEADER = ("subject", "relation", "object")
CSV = 'subject,relation,object\n007,child,NA\nZoë Lee,parent,"Bob, Jr"\nnull,parent,7\n'
BARE = "".join("\t".join(fact) + "\n" for fact in FACTS)


def read(tmp_path, name, content, **options):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return entailed.import_graph(tmp_path / name, **options)


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


SPELLINGS = {
    "plain.csv": CSV,
    "bare.tsv": BARE,
    "semicolons.csv": BARE.replace("\t", ";"),
    "pipes.txt": BARE.replace("\t", " | "),
    "windows.csv": CSV.replace("\n", "\r\n").encode("utf-8-sig"),
    "mac.csv": CSV.replace("\n", "\r"),
    "excel.txt": BARE.encode("utf-16"),
    "western.csv": CSV.encode("cp1252"),
    "decomposed.csv": unicodedata.normalize("NFD", CSV),
    "packed.CSV.gz": gzip.compress(CSV.encode()),
    "declared.csv": "sep=;\n" + BARE.replace("\t", ";"),
    "titled.csv": "Our facts\nExported,today\n\n" + CSV + ",,\n",
    "titled-bare.tsv": "Our facts\n" + BARE,
    "spaced.csv": CSV.replace(",p", " , p").replace('Jr"', 'Jr" ').replace("ë L", "ë\u00a0L"),
    "reordered.tsv": "TAIL\tnote\tHead \tPredicate\n"
    + "".join(f"{o}\tx\t{s}\t{r}\n" for s, r, o in FACTS),
    "indexed.csv": pandas.DataFrame(FACTS, columns=HEADER).to_csv(),
    "indexed-bare.csv": pandas.DataFrame(FACTS).to_csv(header=False),
    "joined.csv": CSV + CSV,
    "objects.jsonl": "".join(
        json.dumps(dict(zip(HEADER, f, strict=True))) + "\n" for f in FACTS
    ).replace('"7"', "7"),
    "lists.jsonl": "".join(json.dumps(fact) + "\n" for fact in FACTS),
    "array.json": json.dumps([dict(zip(HEADER, fact, strict=True)) for fact in FACTS], indent=1),
    "table.parquet": pandas.DataFrame(FACTS, columns=HEADER).to_parquet(),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_every_spelling_gives_the_same_graph(tmp_path, name):
    assert read(tmp_path, name, SPELLINGS[name]).facts == FACTS


def test_workbooks(tmp_path):
    rows = [
        ["A title"],
        [],
        [None, *HEADER],
        *([None, s, r, 7 if o == "7" else o] for s, r, o in FACTS),
    ]
    path = workbook(tmp_path / "a.xlsx", notes=[["Read me"]], facts=rows)
    assert entailed.import_graph(path).facts == FACTS
    path = workbook(tmp_path / "b.xlsx", one=rows, two=[HEADER, ["a", "r"]])
    with pytest.raises(InputError, match="--sheet"):
        entailed.import_graph(path)
    with pytest.raises(InputError, match=r"b.xlsx\[two\]:2: the object is empty"):
        entailed.import_graph(path, sheet="two")


def test_python_objects():
    import datasets

    frame = pandas.DataFrame(FACTS, columns=["Head", "Relation", "Tail"])
    network = networkx.MultiDiGraph()
    network.add_edges_from((s, o, r, {}) for s, r, o in FACTS)
    coded = datasets.Dataset.from_pandas(frame).class_encode_column("Relation")
    for source in (frame, pandas.DataFrame(FACTS), frame.set_index("Head"), coded, network):
        assert entailed.import_graph(source).facts == FACTS
    undirected = networkx.Graph([(1, 2, {"relation": "spouse"})])
    undirected.nodes[1]["name"] = "Ann"
    graph = entailed.import_graph(undirected)
    assert (
        graph.facts == (("1", "spouse", "2"), ("2", "spouse", "1")) and graph.entities["1"] == "Ann"
    )
    with pytest.raises(InputError, match="row:2: the object is empty"):
        entailed.import_graph(pandas.DataFrame([("a", "r", 1), ("b", "r", None)]))


@pytest.mark.parametrize(
    ("header", "columns"), [("Who,When,Whom,How\n", "who,how,whom"), ("", "1,4,3")]
)
def test_columns_of_a_wider_table(tmp_path, header, columns):
    graph = read(tmp_path, "t.csv", header + "a,1999,b,r\nb,2000,c,r\n", columns=columns)
    assert graph.facts == (("a", "r", "b"), ("b", "r", "c"))


def test_another_encoding(tmp_path):
    assert "Иван" in read(tmp_path, "t", "Иван\tr\tb".encode("cp1251"), encoding="cp1251").entities


@pytest.mark.parametrize(
    ("content", "encoding", "cause"),
    [
        ("a,r,b\rZoë,r,b".encode("cp1252"), "utf8", "t:2: is not utf-8"),
        ("a,r,b\nZoë,r,b".encode(), "ascii", "t:2: is not ascii"),
        ("a,r,b\nc,r,d\n".encode("utf-16") + b"x", "utf-16", "t:3: is not utf-16"),
        ("Zoë,r,b".encode("utf-8-sig"), "latin-1", "t:1: is marked as utf-8"),
    ],
)
def test_an_encoding_is_obeyed_or_the_line_is_refused(tmp_path, content, encoding, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, "t", content, encoding=encoding)
    for own in ("utf-8", "utf-16-le", "utf-16-be"):
        assert "Zoë" in read(tmp_path, "t", "\ufeffZoë,r,b".encode(own), encoding=own).entities


STAFF = "Id,Employee,Manager,Floor\n1,Ann,,2\n2,Bo,Ann,17\n3,Bo,Ann,18\n4,Cy,3,\n"


def test_a_row_per_thing(tmp_path):
    graph = read(tmp_path, "s.csv", STAFF, subject_column="employee", id_column="ID")
    named = {(graph.entities[s], r, graph.entities[o]) for s, r, o in graph.facts}
    assert named == {
        *(("Bo (2)", "manager", "Ann"), ("Bo (3)", "manager", "Ann"), ("Cy", "manager", "Bo (3)")),
        *(("Ann", "floor", "2"), ("Bo (2)", "floor", "17"), ("Bo (3)", "floor", "18")),
    }
    options = {
        "subject_column": "Employee",
        "id_column": "Id",
        "constraints": "Manager/Floor -> Near",
    }
    assert "Near" in read(tmp_path, "s.csv", STAFF, **options).relations


TURTLE = """
@prefix : <http://example.org/> .
@prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .
:a :parent :B_1, [ :parent :a ] ; :age 7 ; rdfs:label "Anne"@fr, "Ann"@en .
"""


def test_rdf(tmp_path):
    graph = read(tmp_path, "g.ttl", TURTLE)
    assert graph.relations == ["parent"] and graph == read(tmp_path, "g.ttl", TURTLE)
    assert sorted(graph.entities.values()) == ["Ann", "B_1", "_:b0"]
    assert graph.source["counts"]["literal values dropped"] == 1
    lines = "<a:x> <http://one/p> <a:y> .\n<a:x> <http://two/p> <a:y> .\n"
    assert read(tmp_path, "g.nt.gz", gzip.compress(lines.encode())).relations == [
        "http://one/p",
        "http://two/p",
    ]


@pytest.mark.parametrize("kind", ["JSON", "XML", "TSV", "CSV"])
def test_sparql_results(tmp_path, kind):
    from pyoxigraph import QueryResultsFormat, Store

    query = """PREFIX wd: <http://www.wikidata.org/entity/> SELECT ?s ?sLabel ?p ?o WHERE {
      VALUES (?s ?sLabel ?p ?o) {
        (wd:Q1 "Ann"@en <http://www.wikidata.org/prop/direct/P22> wd:Q2)
        (wd:Q2 "Bo"@en wd:P22 <http://www.wikidata.org/.well-known/genid/1f>) } }"""
    content = Store().query(query).serialize(format=getattr(QueryResultsFormat, kind))
    graph = read(tmp_path, f"r.{kind.lower()}", content)
    assert graph.facts == (("Q1", "P22", "Q2"),) and graph.entities == {"Q1": "Ann", "Q2": "Q2"}


GEDCOM = """0 HEAD\n1 CHAR UTF-8\n0 @I1@ INDI\n1 NAME Zoë /Lee/\n0 @I2@ INDI\n1 NAME Al /Lee/
0 @I3@ INDI\n1 FAMC @F1@\n0 @F1@ FAM\n1 WIFE @I1@\n1 CHIL @I2@\n0 TRLR\n"""


@pytest.mark.parametrize(
    "content",
    [
        GEDCOM,
        GEDCOM.replace("\n", " \r\n\r\n"),
        GEDCOM.replace("UTF-8", "UNICODE").encode("utf-16"),
    ],
)
def test_gedcom(tmp_path, content):
    graph = read(tmp_path, "f.ged", content)
    assert graph.entities == {"I1": "Zoë Lee", "I2": "Al Lee", "I3": "I3"}
    assert {("I2", "parent", "I1"), ("I1", "child", "I3")} < set(graph.facts)
    assert graph.constraints == ("child = ^parent",) and len(graph.facts) == 4


def test_the_real_exports(shared_data):
    royals = entailed.import_graph(shared_data / "royal92" / "royal92.ged")
    assert royals.entities["I1"] == "Victoria Hanover"
    assert sum(fact[:2] == ("I1", "child") for fact in royals.facts) == 9
    folder = shared_data / "wikidata-formats"
    palme = entailed.import_graph(folder / "Q53713.ttl")
    assert palme.entities["Q53713"] == "Olof Palme" and {"P22", "P1365"} < set(palme.relations)
    assert all(entity[0] == "Q" and entity[1:].isdecimal() for entity in palme.entities)
    options = {"subject_column": "item", "id_column": "item", "map": {"replacedBy": "successor"}}
    mayors = entailed.import_graph(folder / "mayors_of_nantes.json", **options)
    assert ("Q3101128", "successor", "Q16683809") in mayors.facts


def test_the_summary_counts_what_was_handled(cli):
    Path("t").write_text("a,parent,b\na,parent,b\nb,parent,c\nc,parent,a\nd,parent,d\n")
    Path("l").write_text("a,Ann\nb,Ann\nc,\nd,Di\n")
    shown = cli("import", "t", "--labels", "l", "--out", "g").out
    assert Graph.load("g").source["counts"] == {
        "repeated facts merged": 1,
        "entities without a label": 1,
        "namesakes told apart by id": 2,
        "self-loops kept": 1,
        "entities on parent cycles": 3,
    }
    assert "Entities on parent cycles: 3" in shown


SHEET = "--subject-column Employee"


@pytest.mark.parametrize(
    ("name", "content", "extra", "message"),
    [
        ("t", "a,b;r;c,d\n", "", "t:1: either , or ; could be the --separator"),
        ("t", CSV + 'a,r,"b\nc,r,d\n', "", "t:5: broken quoting"),
        ("t", CSV + "Lee, Al,r,b\n", "", "t:5: has 4 fields, not 3"),
        ("t", "a,r,b\nLee, Al,r,b\n", "", "t:2: has 4 fields, not 3"),
        ("t", "a,r,b,c\n", "", "t:1: has 4 fields and no row below"),
        ("t", "subject,relation,thing\na,r,b\n", "", "t:1: the header has no object column"),
        ("t", "Person,Relationship,Kin\na,r,b\n", "", "--columns Person,Relationship,Kin"),
        ("t", "x,y,z\n" + CSV, "", "t:1: is this data?"),
        ("t", CSV + "a,Parent,b\n", "", "t:5: the relation 'Parent' looks like 'parent' (t:3)"),
        ("t", CSV, "--columns subject,relaton,object", "did you mean 'relation'?"),
        ("t", CSV.encode("utf-16-le"), "", "holds a NUL"),
        ("t", "", "", "no facts found"),
        ("t.gz", gzip.compress(b"a" * 9999, mtime=0), "--max-bytes 999", "raise --max-bytes"),
        ("t.gz", gzip.compress(CSV.encode(), mtime=0)[:-9], "", "damaged gzip"),
        ("t.jsonl", '{"s": "a", "p": "r", "o": "b"}\n{', "", "t.jsonl:2: not JSON"),
        ("t.jsonl", '{"s": "a", "p": "r", "o": [1]}', "", "t.jsonl:1: column 3 holds a list"),
        ("t.jsonl", '{"x": "a", "y": "r", "z": "b"}', "", "or --columns x,y,z for"),
        ("t.xlsx", CSV, "", "not a readable workbook"),
        ("t.parquet", CSV, "", "not a readable Parquet"),
        ("t.ttl", TURTLE + ":a :b .", "", "t.ttl:5:"),
        ("t.ged", GEDCOM.replace("0 TRLR\n", ""), "", "cut short"),
        ("t.ged", GEDCOM.replace("1 WIFE", "WIFE"), "", "t.ged:10: not a line of GEDCOM"),
        ("t", "Employee,Boss\nAnn,\nBo,ann\n", SHEET, "t:3: the boss 'ann' looks like 'Ann'"),
        ("t", STAFF, SHEET, "t:4: 'Bo' also has line 3; pass --id-column"),
        (
            "t",
            STAFF + "5,Di,Bo,\n",
            SHEET + " --id-column Id",
            "t:6: the manager 'Bo' could be 2 or 3",
        ),
        ("t", STAFF, "--subject-column Emploee", "did you mean 'Employee'?"),
    ],
)
def test_what_is_ambiguous_or_broken_is_refused(refused, name, content, extra, message):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    assert message in refused("import", name, *extra.split(), "--out", "g")
