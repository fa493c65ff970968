"""Telling a row per thing from triples, with no option."""

from pathlib import Path

import pandas
import pytest
from hypothesis import given
from hypothesis import strategies as st

import entailed
from entailed import InputError
from tests.kg.test_ordinary_files import named
from tests.kg.test_readers import read, workbook

FILMS = "Film,Year,Director\nAlien,1979,Ridley Scott\nHeat,1995,Michael Mann\n"
STAFF = Path(__file__).parents[2] / "examples" / "org-chart" / "staff.csv"


@pytest.mark.parametrize(
    ("content", "subject", "ids"),
    [
        (FILMS, "Film", None),
        (FILMS.lower(), "film", None),
        ("Our films\n\n" + FILMS + FILMS, "Film", None),
        ("Film;Jahr;Regisseur\nAlien;1979;Scott\nHeat;1995;Mann\n", "Film", None),
        ("Country,Capital,Currency\nFrance,Paris,euro\nJapan,Tokyo,yen\n", "Country", None),
        ("fruit,colour,size\napple,red,small\nmelon,green,big\n", "fruit", None),
        ("Name,Manager,Team\nAnn,,Red\nBo,Ann,Red\n", "Name", None),
        ("Name,Manager,#\nAnn,Zed,7\nBo,Ann,9\n", "Name", None),
        ("id,Name,Team\nE1,Ann,Red\nE2,Bo,Red\n", "Name", "id"),
        ("Id,Employee,Pay\nE1,Ann,5\nE2,Bo,7\nTotal,,12\n", "Employee", "Id"),
        ("Joined,Name,Team\n2020-01-05,Ann,Red\n2021-03-04,Bo,Red\n", "Name", None),
        ("Subject,Teacher,Room\nArt,Ann Lee,B2\nLatin,Bo Kim,C7\n", "Subject", None),
        ("Flight,From,To,Gate\nBA12,Oslo,Rome,4\nLH7,Rome,Oslo,9\n", "Flight", None),
        ("Country,Capital\nFrance,Paris\nJapan,Tokyo\n", "Country", None),
        ("Name;Address\nAnn;4, Mill Lane, Oslo\nBo;7, High St, York\n", "Name", None),
        (",Film,Year,Director\n0,Alien,1979,Scott\n1,Heat,1995,Mann\n", "Film", None),
        ("SKU,Price,Name\nK-1,$5,Cup\nK-2,$7,Pot\n", "Name", None),
        ("Rank,Film,Year\n1,Alien,1979\n2,Heat,1995\n", "Film", None),
        ("Order ID,Customer,Total\nA17,Ann,5\nA19,Bo,7\n", "Order ID", None),
        ("Id,Date,Amount\n17,2024-01-05,5\n19,2024-02-01,7\n", "Id", None),
        ("Id,Employee,Team\nE1,Ann,Red\nE2,Bo,Red\n", "Employee", "Id"),
        ("Staff No,Name,Boss\nE1,Ann,\nE2,Bo,E1\n", "Name", "Staff No"),
        ("Code,Name,Team\nE1,Ann,Red\nE2,Ann,Blue\n", "Name", "Code"),
    ],
)
def test_a_sheet_needs_no_option(tmp_path, content, subject, ids):
    wanted = read(tmp_path, "t.csv", content, subject_column=subject, id_column=ids)
    assert read(tmp_path, "t.csv", content) == wanted
    assert set(wanted.source["subject_columns"].values()) == {subject}


def test_in_any_format_and_with_a_line_that_says_so(cli, tmp_path):
    rows = [line.split(",") for line in FILMS.splitlines()]
    frame, wanted = pandas.DataFrame(rows[1:], columns=rows[0]), read(tmp_path, "t", FILMS)
    assert ("Alien", "year", "1979") in wanted.facts
    frame.to_json("t.jsonl", orient="records", lines=True)
    for source in (frame, "t.jsonl", workbook("t.xlsx", notes=[["Read me"]], films=rows)):
        assert entailed.import_graph(source).facts == wanted.facts
    line = "staff.csv: read as a row per thing, named by 'Employee', with the ids in 'Id'."
    assert line in cli("import", STAFF, "--out=g").err
    wanted = entailed.import_graph(STAFF, subject_column="Employee", id_column="Id")
    assert entailed.Graph.load("g") == wanted == entailed.import_graph(STAFF, id_column="Id")


@pytest.mark.parametrize(
    "content",
    [
        "Ann,parent,Bob\nCy,spouse,Di\n",
        "Louvre,located in,Paris\nLyon,located in,France\n",
        "Ann,Parent,Bob\nCy,Parent,Di\n",
        "Ann,likes,tea\nBob,age,3\nCy,age,5\n",
        "Ann,age,30\nBob,height,180\n",
        "Keanu,ACTED_IN,Matrix\nLana,DIRECTED,Bound\n",
        "dog,type,animal\ncat,type,animal\n",
        "Q1,P22,Q2\nQ3,P25,Q4\n",
        "5,7,6\n8,9,4\n",
        "a,r,b\nc,s,d\n",
    ],
)
def test_triples_stay_triples(tmp_path, content):
    facts = {tuple(line.split(",")) for line in content.splitlines()}
    assert named(read(tmp_path, "t.csv", content)) == facts


@pytest.mark.parametrize(
    ("content", "option"),
    [
        ("Name,Relationship,Phone\nAnn,sister,555\nBo,uncle,777\n", "--subject-column Name"),
        ("Person,Kind,Place\nAnn,born_in,Oslo\nBo,lives_in,Rome\n", "--columns Person,Kind,Place"),
        ("Ann,Manager,Bob\nCy,Spouse,Di\n", "--columns 1,2,3"),
        ("Land,Hauptstadt,Sprache\nItalien,Rom,Italienisch\n", "--columns 1,2,3"),
        (FILMS.partition("\n")[2], "--columns 1,2,3"),
        (FILMS + "Heat,1986,Dick Richards\n", "t.csv:4: .* line 3.*--subject-column"),
        ("Ann,Sales,Oslo,Red\nBo,Ops,Rome,Blue\n", "is this a header"),
        ("Id,First name,Last name\n1,Ann,Lee\n2,Bo,Kim\n", "--subject-column"),
    ],
)
def test_what_could_be_either_is_refused_with_the_option(tmp_path, content, option):
    with pytest.raises(InputError, match=option):
        read(tmp_path, "t.csv", content)


ENDS = st.sampled_from(["Ann", "Bo Kim", "Mark", "Name", "Film", "dog", "city", "Q5", "1979", "$5"])


@given(st.lists(st.tuples(ENDS, st.sampled_from(["parent", "born in", "P22"]), ENDS), min_size=1))
def test_triples_are_never_read_as_a_sheet(tmp_path, facts):
    try:
        graph = read(tmp_path, "t.tsv", "".join("\t".join(fact) + "\n" for fact in facts))
    except InputError as error:
        assert "--columns" in str(error)
        assert all(fact[1] != facts[0][1] for fact in facts if fact != facts[0])
    else:
        assert set(graph.facts) == set(facts)
