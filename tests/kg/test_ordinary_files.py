"""Files as other programs write them, and any input at all."""

import bz2
import json
import lzma
from contextlib import suppress
from pathlib import Path

import pandas
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import entailed
from entailed import InputError
from kg.constraints import parse, spell
from phrasing.corpora.corpus import Corpus
from phrasing.sentences.templates import Templates
from tests.kg.test_readers import CSV, GEDCOM, STAFF, TURTLE, workbook

KIN = {("Zoë", "knows", "Al"), ("Al", "knows", "Bo")}
PREFIXES = "@prefix : <http://e.org/> . @prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .\n"
LINKS = PREFIXES + ":Zoë :knows :Al . :Al :knows :Bo .\n"
XML = """<?xml version="1.0" encoding="ISO-8859-1"?>
<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#" xmlns:e="http://e.org/">
<rdf:Description rdf:about="http://e.org/Zoë"><e:knows rdf:resource="http://e.org/Al"/></rdf:Description>
<rdf:Description rdf:about="http://e.org/Al"><e:knows rdf:resource="http://e.org/Bo"/></rdf:Description>
</rdf:RDF>""".replace("><", ">\n<")


def read(tmp_path, files, **options):
    for name, content in files.items():
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    paths = [tmp_path / name for name in files if name != "labels"]
    labels = tmp_path / "labels" if "labels" in files else None
    return entailed.import_graph(paths, labels=labels, **options)


def named(graph):
    return {(graph.entities[s], r, graph.entities[o]) for s, r, o in graph.facts}


LAYOUTS = {
    "neo4j": {"r.csv": ":START_ID,:END_ID,:TYPE\nZoë,Al,knows\nAl,Bo,knows\n"},
    "neo4j-spaces": {
        "r.csv": "a:START_ID(P),year:int,:END_ID(P),:TYPE\n1,9,2,knows\n2,9,3,knows\n",
        "labels": "id:ID(P),name:string,:LABEL\n1,Zoë,P\n2,Al,P\n3,Bo,P\n",
    },
    "apoc": {
        "r.csv": "_id,_labels,name,_start,_end,_type\n0,:P,Zoë,,,\n1,:P,Al,,,\n2,:P,Bo,,,\n"
        ",,,0,1,knows\n,,,1,2,knows\n"
    },
    "kgx": {
        "e.tsv": "subject\trelation\tpredicate\tobject\nZoë\tRO:1\tknows\tAl\nAl\t\tknows\tBo\n"
    },
    "kgtk": {"e.tsv": "id\tnode1\tlabel\tnode2\n1\tZoë\tknows\tAl\n2\tAl\tknows\tBo\n"},
    "pandas": {"e.csv": pandas.DataFrame(sorted(KIN)).to_csv()},
    "pandas-no-index": {"e.csv": pandas.DataFrame(sorted(KIN)).to_csv(index=False)},
    "long-field": {"e.csv": f's,p,o,x\nZoë,knows,Al,"{"a, " * 60_000}"\nAl,knows,Bo,\n'},
    "note-on-two-lines": {"e.csv": 's,p,o,x\nZoë,knows,Al,"a\nb"\nAl,knows,Bo,\n'},
    "title-and-spaces": {"e.txt": "Friends\nZoë knows Al\nAl knows Bo\n"},
    "bz2": {"e.ttl.bz2": bz2.compress(LINKS.encode())},
    "xz": {"e.ttl.xz": lzma.compress(LINKS.encode())},
    "n3": {"e.n3": LINKS + "{ :Al :knows :Zoë } :said 1 ."},
    "trig": {"e.trig": PREFIXES + ":g { :Zoë :knows :Al . :Al :knows :Bo }"},
    "rdf-xml": {"e.owl": XML.encode("latin-1")},
    "xml": {"e.xml": XML.replace("ISO-8859-1", "UTF-8")},
    "bad-literal": {"e.ttl": LINKS + ':Al :note "x"@not-a-real-language-at-all-abcdefghijk .'},
    "regional": {"e.ttl": LINKS.replace(":Bo", ":c") + ':c rdfs:label "Ab"@de, "Bo"@en-GB .'},
    "labels-apart": {
        "a.ttl": PREFIXES + ':c rdfs:label "Bo"@en .',
        "b.ttl": LINKS.replace(":Bo", ":c") + ':c rdfs:label "Ab"@de .',
    },
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_well_known_layouts(tmp_path, name):
    assert named(read(tmp_path, LAYOUTS[name])) == KIN


def test_openke(tmp_path):
    graph = read(tmp_path, {"t.txt": "2\n0 1 7\n1 2 7\n", "labels": "3\nZoë\t0\nAl\t1\nBo\t2\n"})
    assert named(graph) == {(s, "7", o) for s, _, o in KIN}


def test_ids_that_belong_to_one_file(tmp_path):
    trees = {"a.ged": GEDCOM, "b.ged": GEDCOM.replace("Lee", "Poe")}
    facts = named(read(tmp_path, trees))
    assert len(facts) == 8 and {(f"Al {n}", "parent", f"Zoë {n}") for n in ("Lee", "Poe")} < facts
    turtle = PREFIXES + '_:a :knows _:b, <#me> . _:b rdfs:label "B" .'
    assert len(read(tmp_path, {"a.ttl": turtle, "b.ttl": turtle}).entities) == 6
    sheets = {"a.csv": STAFF, "b.csv": STAFF.replace("Ann", "Di")}
    with pytest.raises(InputError, match=r"b.csv: the id '1' is 'Di' here, and 'Ann'"):
        read(tmp_path, sheets, subject_column="Employee", id_column="Id")
    spaces = {"r.csv": ":START_ID(P),:END_ID(Film),:TYPE\n1,1,saw\n"}
    assert read(tmp_path, spaces).facts == (("P:1", "saw", "Film:1"),)


@pytest.mark.parametrize(
    ("content", "counted"),
    [
        (GEDCOM.replace("1 CHAR UTF-8", "1 GEDC\n2 VERS 7.0"), None),
        (GEDCOM.replace("UTF-8", "ANSEL"), None),
        (GEDCOM.replace("UTF-8", "ANSEL").encode().replace("ë".encode(), b"\xe8e"), None),
        (GEDCOM.replace("UTF-8", "ANSI").encode("cp1252"), None),
        (GEDCOM.replace("@F1@", "@_F@").replace("0 TRLR", "0 INDI\n1 NAME X\n0 TRLR"), None),
        (GEDCOM.replace("1 FAMC", "1 BIRT\n2 DATE (((\n1 FAMC"), None),
        (GEDCOM.replace("1 FAMC", "1 NOTE a\n1850 census\n2 sons\n1 FAMC"), ("lines", 2)),
        (GEDCOM.replace("0 TRLR", "1 CHIL @I9@\n1 HUSB\n1 CHIL @VOID@\n0 TRLR"), ("links", 2)),
    ],
)
def test_gedcom_as_programs_write_it(tmp_path, content, counted):
    graph = read(tmp_path, {"f.ged": content})
    assert named(graph) == named(read(tmp_path, {"g.ged": GEDCOM}))
    found = {(key.split()[0], count) for key, count in graph.source["counts"].items()}
    assert found == {("entities", 1), counted} - {None}


def test_one_link_of_wikidatas_does_not_decide_the_file(tmp_path):
    wd, wdt = "http://www.wikidata.org/entity/", "http://www.wikidata.org/prop/direct/"
    more = f":Al <{wdt}P19> <{wd}Q1> . <{wd}Q1> <{wdt}P17> <{wd}Q2> ; <{wdt}P18> :picture ."
    graph = read(tmp_path, {"e.ttl": LINKS + more})
    assert named(graph) == KIN | {("Al", "P19", "Q1"), ("Q1", "P17", "Q2")}
    assert graph.source["counts"]["links of Wikidata's that join no two items dropped"] == 1


def test_stray_quotes_swallow_no_rows(tmp_path):
    text = 'a\tr\t"b\nc\tr\td\ne\tr\t12"\n"f\tr\t7"\n'
    facts = {("a", "r", '"b'), ("c", "r", "d"), ("e", "r", '12"'), ('"f', "r", '7"')}
    assert named(read(tmp_path, {"t.tsv": text})) == facts
    with pytest.raises(InputError, match=r"t.csv:1: broken quoting: a quote runs on to line 3"):
        read(tmp_path, {"t.csv": text.replace("\t", ",")})


@pytest.mark.parametrize("other", ["ann lee", "Ann Lee\u200e", "Ann Le\u00ade"])
def test_names_that_look_alike_get_a_notice(tmp_path, caplog, other):
    graph = read(tmp_path, {"t": f"Ann Lee,r,Bo\nBo,r,{other}\n"})
    assert graph.source["counts"]["names that look like another"] == 1
    assert f"'Ann Lee' looks like {other!r}" in caplog.text or f"{other!r} looks" in caplog.text


def test_totals_and_cells_that_are_lists(tmp_path):
    sheet = {"s.csv": 'Name,Skills,Pay\nAl,"Python, SQL",5\nBo,SQL,7\nTotal,,12\n'}
    assert "Total" not in read(tmp_path, sheet, subject_column="Name").entities
    skills = {("Al", "skills", "Python"), ("Al", "skills", "SQL"), ("Bo", "skills", "SQL")}
    assert skills < named(read(tmp_path, sheet, subject_column="Name", split_cells="skills"))
    triples = {"t.tsv": "Al\tskills\tPython/SQL\nBo\tskills\tSQL\n"}
    assert named(read(tmp_path, triples, split_cells="skills=/")) == skills
    with pytest.raises(InputError, match="did you mean 'skills'"):
        read(tmp_path, triples, split_cells="skils")
    firms = {"f.csv": "Name,Country\nTotal,France\n"}
    assert named(read(tmp_path, firms, subject_column="Name")) == {("Total", "country", "France")}


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252", "utf-8-sig"])
def test_every_text_file_loads_however_it_was_saved(tmp_path, encoding):
    (tmp_path / "t.toml").write_bytes('[relations.r]\r\nnoun = "père"'.encode(encoding))
    assert Templates.load(tmp_path / "t.toml").noun("r") == "père"
    (tmp_path / "c").write_bytes('{"text": "père"}\r\n'.encode(encoding))
    assert Corpus.load(tmp_path / "c").texts == ["père"]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("t.zip", "PK", "unpack it first"),
        ("t.txt", LINKS, "looks like RDF"),
        ("t.xml", "<?xml version='1.0'?><a/>", "neither RDF/XML"),
        ("t.ttl.xz", lzma.compress(b"a" * 99)[:-9], "damaged xz"),
        ("t.json", '{\n "a": 1}', "holds one object"),
    ],
    ids=range(5),
)
def test_the_right_cause_is_named(refused, name, content, cause):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    assert cause in refused("import", name, "--out=g")


SIGNS = [*'\t,;|"\n\r \0\\{}[]<>@:#^/=1.', "->", "\ufeff", "\x85", "²", "\\ud800", "0 ", "null"]
pieces = st.one_of(st.sampled_from(SIGNS).map(str.encode), st.binary(max_size=3))
edits = st.lists(st.tuples(st.floats(0, 1), st.integers(0, 12), pieces), max_size=5)
RESULTS = json.dumps(
    {
        "head": {"vars": [*"spo"]},
        "results": {"bindings": [{n: {"type": "uri", "value": f"a:{n}"} for n in "spo"}]},
    }
)
SAMPLES = {
    "t.csv": CSV,
    "t.txt": "2\n0 1 7\n1 2 7\n",
    "sheet.csv": STAFF,
    "apoc.csv": LAYOUTS["apoc"]["r.csv"],
    "labels": "id,label\nNA,Ann\n",
    "t.jsonl": '{"s": "a", "p": "r", "o": {"value": 1}}\n["a", "r", "b"]\n',
    "t.json": '[["a", "r", "b"], ["b", "r", 1.5]]',
    "t.srj": RESULTS,
    "t.ttl": TURTLE,
    "t.n3": LINKS + "{ ?a :r ?b } => { ?b :r ?a } .",
    "t.rdf": XML,
    "t.jsonld": '{"@id": "a:s", "a:p": {"@id": "a:o"}}',
    "t.ged": GEDCOM,
    "t.tsv.bz2": bz2.compress(CSV.encode()),
    "t.parquet": pandas.DataFrame(sorted(KIN), columns=[*"spo"]).to_parquet(),
    "t.xlsx": None,
}


def mangled(sample, changes):
    data = sample if isinstance(sample, bytes) else sample.encode()
    for place, length, piece in changes:
        at = int(place * len(data))
        data = data[:at] + piece + data[at + length :]
    return data


@pytest.mark.parametrize("name", SAMPLES)
@settings(max_examples=100)
@given(changes=edits)
def test_any_file_gives_a_graph_that_is_stored_whole_or_an_input_error(tmp_path, name, changes):
    sample = SAMPLES[name] or workbook(tmp_path / "w.xlsx", facts=sorted(KIN)).read_bytes()
    files = {name: mangled(sample, changes), **({"t": CSV} if name == "labels" else {})}
    options = {"subject_column": "Employee", "id_column": "Id"} if name == "sheet.csv" else {}
    try:
        graph = read(tmp_path, files, **options)
    except InputError:
        return
    graph.save(tmp_path / "g", force=True)
    assert entailed.Graph.load(tmp_path / "g").facts == graph.facts


@settings(max_examples=300)
@given(st.lists(st.sampled_from([*SIGNS, "a", "b c"]) | st.text(max_size=2)).map("".join))
def test_any_constraint_is_parsed_or_refused(text):
    with suppress(InputError):
        parsed = parse(text)
        assert parse(spell(parsed.left, parsed.right, parsed.equality).text)[1:] == parsed[1:]
