"""`--rename` leaves no real name, and changes no number or date."""

import re
from pathlib import Path

import pandas
from hypothesis import given, settings
from hypothesis import strategies as st

import entailed
from phrasing.names import invent
from tests.kg.test_ordinary_files import PREFIXES, named
from tests.kg.test_readers import read

STAFF = """Name,Manager,Team,Pay,Joined,Email,Surname,Next of kin,Note
Una Quill,Ove Outsider,Red,9000,3 May 2020,uquill@e.org,Quill,Mary Zabriskie,
Ivo Thrum,Una Quill,Red,$5.50,2021-01-02,ivo.thrum@e.org,Thrum,John Yardleigh,Ask Una first.
Eda Vosk,Una Quill,Blue,7,1999,eda@e.org,Vosk,Paul Wexcombe,"Sits by THRUM, Ivo"
"""


def test_no_real_name_is_in_any_output_of_a_sheet(cli):
    Path("s.csv").write_text(STAFF)
    shown = cli("import", "s.csv", "--constraint=report = ^manager", "--rename", "--out=out/g").out
    cli("export", "out/g", "--format=hf", "--out=out/d")
    written = "".join(
        pandas.read_parquet(path).to_json()
        if path.suffix == ".parquet"
        else path.read_text("utf-8")
        for path in Path("out").rglob("*.*")
    )
    real = r"quill|thrum|vosk|outsider|zabriskie|yardleigh|wexcombe|\b(una|ivo|eda)\b"
    assert not re.search(real, shown + written, re.IGNORECASE)
    graph = entailed.Graph.load("out/g")
    kept = {"Red", "Blue", "9000", "$5.50", "7", "3 May 2020", "2021-01-02", "1999"}
    assert {o for _, r, o in named(graph) if r in ("team", "pay", "joined")} == kept
    assert len(graph.derived) == 3


def test_ids_stay_only_if_they_spell_no_name(tmp_path):
    graph = read(tmp_path, "s.csv", "Id,Name,Boss\nE1,Una,\nivo.thrum,Ivo,E1\n", rename=True)
    assert "E1" in graph.entities and "ivo" not in str(graph.entities).lower()
    graph = read(tmp_path, "t.ttl", PREFIXES + ":Una_Quill :knows :Ivo_Thrum .", rename=True)
    assert not re.search("Quill|Thrum", str(vars(graph)))
    assert not set(read(tmp_path, "t", "1,r,2\n2,r,3\n", rename=True).entities) & set("123")


PEOPLE = st.sampled_from([*invent(2, 0), *invent(3, 0), "Una Quill", "Ivo"])
FIGURES = ["42", "$3.50", "2020-03-04", "1990-01-01T00:00:00Z"]


@settings(max_examples=30)
@given(st.sets(st.tuples(PEOPLE, st.just("has"), PEOPLE | st.sampled_from(FIGURES)), min_size=1))
def test_triples_keep_their_shape_and_their_figures(tmp_path, facts):
    text = "s\tp\to\n" + "".join("\t".join(fact) + "\n" for fact in facts)
    real, graph = read(tmp_path, "t", text), read(tmp_path, "t", text, rename=True)
    assert (len(graph.facts), len(graph.entities)) == (len(facts), len(real.entities))
    shared = {*graph.entities, *graph.entities.values()} & set(real.entities)
    assert shared == set(real.entities) & set(FIGURES)
