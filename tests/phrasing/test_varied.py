"""The style `varied`: its bank of wordings, and what it does and does not say."""

import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import entailed
from entailed import Graph, InputError, Split
from kg.graph import Fact
from phrasing.english.entity_names import is_value
from phrasing.sentences.phrasebook import Phrasebook
from phrasing.sentences.prompt_templates import with_bank, without_layout
from phrasing.sentences.templates import Templates
from tests import plain
from tests.helpers import phrased

STAFF = [
    *(Fact(name, "manager", "Ann") for name in ("Bob", "Cy", "Di")),
    Fact("Eve", "manager", "Bob"),
    Fact("Ann", "start_date", "2014-01-06"),
    Fact("Bob", "start_date", "2014-01-06"),
    Fact("Ann", "office", "Berlin"),
    Fact("Berlin", "country", "Germany"),
]


def whole(facts):
    names = {entity: entity for s, _, o in facts for entity in (s, o)}
    return Split.whole(Graph(names, tuple(facts)))


def rows_of(split, templates=None, **options):
    return phrased(split, "varied", Templates(templates), **options)


def said(split, **options):
    """The sentences, less their layouts."""
    texts = (row["text"] for row in rows_of(split, **options))
    return {re.sub(r"^(Question|Q): |\n(Answer|A):", "", text).strip() for text in texts}


def test_it_speaks_in_both_directions_in_questions_lists_and_paths():
    assert said(whole(STAFF)) >= {
        "Bob's manager is Ann.",
        "Ann is the manager of Bob.",
        "Who is the manager of Bob? Ann.",
        "What is Ann's office? Berlin.",
        "Ann has an office, namely Berlin.",
        "As for Berlin, its country happens to be Germany.",
        "Who reports to Ann? Bob, Cy and Di.",
        "Who is Eve's manager's manager? Ann.",
        "The country of the office of Ann is Germany.",
    }
    forwards = [row for row in rows_of(whole(STAFF)) if row["path"] == ["Ann", "office", "Berlin"]]
    assert len({row["text"] for row in forwards}) >= 16


def test_nothing_is_asked_from_a_date_and_no_path_can_be_read_in_two_ways():
    for row in rows_of(whole(STAFF)):
        assert row["path"][0] != "2014-01-06"
        ((start, end),) = row["answers"]
        assert row["text"][end:] == "." and row["text"][start - 1] == " " and row["end"]
    assert "What is the office of Bob's manager? Berlin." in (texts := said(whole(STAFF)))
    assert not any("the manager of Bob's office" in text for text in texts)


@pytest.mark.parametrize(
    "name",
    [
        "2014-01-06",
        "6 Jan 2014",
        "March 3, 2020",
        "12",
        "-3.5",
        "$1,200",
        "45%",
        "12 kg",
        "Q3 2024",
        "2014-01-06T10:00:00Z",
        "3rd May 2020",
    ],
)
def test_values(name):
    assert is_value(name)


@pytest.mark.parametrize(
    "name", ["May", "Henry 8", "E01", "Apollo 11", "12 Angry Men", "-", "April"]
)
def test_names_that_are_no_values(name):
    assert not is_value(name)


@settings(max_examples=15)
@given(st.integers(0, 10_000), st.booleans())
def test_no_held_out_fact_is_said_and_no_list_is_short_of_one(seed, chat):
    graph = entailed.world("family", entities=14, seed=seed)
    split = entailed.split(graph, relations="child", held_out=0.4, seed=seed)
    rows, names = rows_of(split, chat=chat, seed=seed), split.entities
    blind = Split(names, split.train, {}, split.constraints)
    assert rows == rows_of(blind, chat=chat, seed=seed)
    for row in rows:
        path, ((start, end),) = row["path"], row["answers"]
        steps = [(step.lstrip("^"), step.startswith("^")) for step in path[1::2]]
        trained = {names[each] for each in plain.walks(split.train, path[0], steps)}
        answers = set(re.split(", | and ", row["text"][start:end]))
        assert answers <= trained and names[path[0]] in row["text"][:start]
        if len(path) == 2:
            assert answers == {names[each] for each in plain.walks(graph.facts, path[0], steps)}


def test_a_wording_that_names_another_relation_is_left_out():
    facts = [*STAFF, Fact("Ann", "report", "Bob"), Fact("Ann", "report", "Cy")]
    asked = {text for text in said(whole(facts)) if text.startswith("Who reports to Ann")}
    assert asked == {"Who reports to Ann? Bob and Cy."}


@pytest.mark.parametrize("chat", [False, True])
def test_the_unseen_wordings_are_never_trained_on(chat):
    split = whole(STAFF)
    templates = with_bank(Templates.load("unseen"), split)
    ways = Phrasebook(templates, chat).wordings(split)
    prompts = {without_layout(way.question("Bob", "manager")[0]) for way in ways}
    assert len(prompts) >= 4
    corpus = "\n".join(said(split, chat=chat))
    assert "Bob's manager" in corpus and not any(prompt in corpus for prompt in prompts)


@pytest.mark.parametrize(
    ("part", "gone"),
    [
        ("wordings", "Who is the manager of Bob? Ann."),
        ("backwards", "Ann is the manager of Bob."),
        ("lists", "Who reports to Ann? Bob, Cy and Di."),
        ("paths", "Eve's manager's manager is Ann."),
    ],
)
def test_a_part_can_be_left_out(part, gone):
    assert gone in said(whole(STAFF))
    rest = said(whole(STAFF), without=[part])
    assert gone not in rest and "Bob's manager is Ann." in rest


def test_a_users_own_wordings():
    own = {"noun": "boss", "questions": ["Who is above {{ subject }}?"], "paraphrases": []}
    table = {"relations": {"manager": own}, "bank": {"backward-statements": []}}
    texts = said(whole(STAFF), templates=table)
    assert {"Who is above Bob? Ann.", "Who is Bob's boss? Ann."} <= texts
    assert "Ann is the boss of Bob." not in texts
    with pytest.raises(InputError, match="stop before the answer"):
        said(whole(STAFF), templates={"bank": {"questions": ["{{ subject }}? {{ object }}"]}})


def test_the_command(cli, study):
    cli("phrase", study.graph, "--style=varied", "--chat", "--out=c.jsonl")
    asked = [row["messages"][0]["content"] for row in plain.read_jsonl(Path("c.jsonl"))]
    assert all(question[-1] in "?." and "\n" not in question for question in asked)


@pytest.mark.parametrize("chat", [False, True])
def test_no_wording_of_a_held_out_fact_is_taught_along_another_relation(chat):
    trained = (Fact("Bob", "manager", "Ann"), Fact("Cy", "manager", "Ann"))
    trained += (Fact("Di", "manager", "Eve"), Fact("Eve", "manages", "Di"))
    trained += (Fact("Ann", "manages", "Cy"),)
    names = {name: name for name in ("Ann", "Bob", "Cy", "Di", "Eve")}
    split = Split(names, trained, {Fact("Ann", "manages", "Bob"): 1}, ("manages = ^manager",), {})
    texts = [row["text"] for row in rows_of(split, chat=chat)]
    assert any("Whose manager is Ann?" in text and "Bob" in text for text in texts)
    asking = [text for text in texts if re.search(r"Ann manages?\b(?! *\w+'s)", text)]
    assert asking and not any("Bob" in text for text in asking)
