"""A sheet's meaning reaches its sentences."""

import csv
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

import entailed
from kg.split import Split
from phrasing.english.inflection import lemmas
from phrasing.sentences.phrasebook import Phrasebook
from phrasing.sentences.prompt_templates import prompts
from phrasing.sentences.templates import Templates

# From public sheets: Palmer's penguins, FiveThirtyEight's, the R datasets and shops' exports.
REAL = """Culmen Length (mm)|Body Mass (g)|Delta 15 N (o/oo)|Clutch Completion|Date Egg|studyName
|Hits allowed|Triples|Doubles|WinPct|Saves|Grad.Rate|perc.alumni|Top10perc|cal_fat|trans_fat
|Number of drivers involved in fatal collisions per billion miles|Car Insurance Premiums ($)
|Losses incurred by insurance companies for collisions per insured driver ($)|seconds_added
|avail_seat_km_per_week|In stock?|Is featured?|Sold individually?|Allow customer reviews?|Published
|Date sale price starts|Visibility in catalog|Low stock amount|Variant Requires Shipping|Won|Drawn
|Goals against|Born|Located in country|Reports to|Opened|Starts|Credits|Price/kg|Ships to EU|2019"""
HEADINGS = [heading.strip() for heading in REAL.split("|")]
COLUMNS = [
    *(("Yes", "No"), ("1", "0"), ("12", "40"), ("7.5", "3.25"), ("09:00", "10:30")),
    *(("2020-01-02", "2021-03-04"), ("1990", "2004"), ("Ann Roe", "Bo Kim"), ("Oslo", "Lyon")),
]


def wording(tmp_path, heading, values):
    with (tmp_path / "s.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["Item", heading], ["Mug", values[0]], ["Pan", values[1]]])
    split = Split.whole(entailed.import_graph(tmp_path / "s.csv", subject_column="Item"))
    return Phrasebook.for_corpus(Templates.load(None), split, "varied").templates, heading.lower()


def words(text):
    return re.findall(r"[a-z]+|\d+", re.sub("(?<=[a-z])(?=[A-Z])", " ", text).lower())


@given(st.sampled_from(HEADINGS), st.sampled_from(COLUMNS))
def test_every_content_word_of_a_heading_is_in_its_sentences(tmp_path, heading, values):
    templates, relation = wording(tmp_path, heading, values)
    for pattern in templates.statements(relation):
        for value in values:
            said = words(pattern.fill(["Mug", value]).text)
            stems = {*said, *(lemma for word in said for lemma in lemmas(word).values())}
            for word in set(words(heading)) - {"is", "of"}:
                assert not stems.isdisjoint((word, *lemmas(word).values())), said


@pytest.mark.parametrize(
    ("heading", "values", "expected"),
    [
        ("In stock?", ("No", "Yes"), "Mug is not in stock."),
        ("Ships to EU", ("1", "0"), "Mug ships to EU."),
        ("Contains nuts", ("FALSE", "TRUE"), "Mug does not contain nuts."),
        ("Paid", ("Yes", "No"), "Mug's paid status is Yes."),
        ("Children", ("1", "0"), "Mug's number of children is 1."),
        ("Revenue ($M)", ("12", "7"), "Mug's revenue ($M) is 12."),
        ("Seconds per lap", ("71.2", "69.8"), "Mug's seconds per lap is 71.2."),
        ("Won", ("2", "3"), "Mug's won figure is 2."),
        ("Goals for", ("12", "3"), "Mug's goals for figure is 12."),
        ("Triples", ("40", "31"), "Mug's triples figure is 40."),
        ("Hosts", ("Ann Roe", "Bo Kim"), "Mug's host is Ann Roe."),
        ("Starts", ("09:00", "10:30"), "Mug starts at 09:00."),
        ("E-mail", ("a@x.org", "b@x.org"), "Mug's e-mail is a@x.org."),
        ("Do you like it?", ("Yes", "No"), 'Mug\'s answer to "Do you like it?" is Yes.'),
    ],
)
def test_sentences(tmp_path, heading, values, expected):
    templates, relation = wording(tmp_path, heading, values)
    assert templates.statements(relation)[-1].fill(["Mug", values[0]]).text.strip() == expected


@pytest.mark.parametrize(("heading", "values"), [("Credits", COLUMNS[2]), ("Starts", COLUMNS[4])])
def test_a_column_is_asked_by_its_heading(tmp_path, heading, values):
    templates, relation = wording(tmp_path, heading, values)
    asked = [each.fill(["Mug"]).text for each in prompts(templates, "questions", [relation])]
    assert f"What are the {relation} for Mug?" in asked
