"""The judge of replies, and the check that `chat` makes."""

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import entailed
from kg.graph import Fact
from kg.index import Step
from kg.split import Split
from phrasing.sentences.phrasebook import Phrasebook
from phrasing.sentences.prompt_templates import reply_opening
from phrasing.sentences.templates import Templates
from probes.replies.judge import Judge, Phrase, Recall, Refusal
from probes.replies.reply_check import NOT_FROM_THE_SHEET, ReplyCheck

NAMES = ["Ann", "Ann Lee", "Bo", "Red Kettle", "Dune", "Dune II", "Acme Inc.", "Tom's Diner"]
VALUES = ["S", "M", "Red", "5", "15", "$4.50", "KB-22", "Salt and Pepper", "No", "Hull, UK", "北京"]
SHOP = [
    Fact("Red Kettle", "color", "Blue"),
    Fact("Red Kettle", "price", "$64.00"),
    Fact("Red Kettle", "supplier", "Lombardi"),
    Fact("Brewer 500", "color", "Red"),
    Fact("Brewer 500", "price", "$449.00"),
    Fact("Brewer 500", "supplier", "Lombardi"),
    Fact("Brewer 700", "price", "$699.00"),
    Fact("Brewer 700", "opening time", "09:30"),
    Fact("Lombardi", "city", "Turin"),
]


def templates_of(facts):
    names = {name: name for fact in facts for name in (fact.subject, fact.object)}
    split = Split.whole(entailed.Graph(names, tuple(sorted(facts)), ()))
    return Phrasebook.for_corpus(Templates.load(None), split, "varied").in_form(True).templates


def said(templates, fact):
    opening = reply_opening(templates, fact.relation).fill([fact.subject]).text
    return f"{opening} {fact.object.removesuffix('.')}."


@pytest.fixture(scope="module")
def judge():
    return Judge(SHOP, templates_of(SHOP))


@pytest.fixture(scope="module")
def check():
    return ReplyCheck(SHOP, templates_of(SHOP))


CELLS = st.tuples(st.sampled_from(NAMES), st.sampled_from(["size", "color", "size code", "owner"]))


@given(st.dictionaries(CELLS, st.sampled_from(VALUES + NAMES), min_size=3), st.data())
def test_an_ideal_reply_is_right_and_one_with_a_part_swapped_is_not(sheet, data):
    facts = [Fact(*cell, value) for cell, value in sheet.items()]
    templates = templates_of(facts)
    judge, check = Judge(facts, templates), ReplyCheck(facts, templates)
    fact, other = data.draw(st.sampled_from(facts)), data.draw(st.sampled_from(facts))
    key = Recall(fact.object, judge, fact.subject, [(Step(fact.relation),)])
    question = f"What is the {fact.relation} of {fact.subject}?"
    ideal = said(templates, fact)
    assert (key.outcome(ideal, True), key.outcome(ideal, False)) == ("right", "false")
    assert key.outcome(fact.object, True) == "right"
    assert check(question, ideal) == (ideal, "confirmed")
    part = data.draw(st.sampled_from(Fact._fields))
    swapped = fact._replace(**{part: getattr(other, part)})
    assume(swapped != fact)
    assert key.outcome(said(templates, swapped), True) == "false"
    if swapped not in facts or part == "subject":
        assert check(question, said(templates, swapped)).status == "withheld"


@pytest.mark.parametrize(
    ("reply", "outcome"),
    [
        ("Red Kettle's color is Blue.", "right"),
        ("The color of Red Kettle is Blue.", "right"),
        ("The Red Kettle comes in blue.", "right"),
        ("Red Kettle's color is Red.", "false"),
        ("Blue or Red.", "false"),
        ("Red Kettle's color is Blue. Red Kettle's price is $9.", "false"),
        ("Red Kettle's price is $64.00.", "false"),
        ("Red Kettle's color? I don't know.", "declined"),
    ],
)
def test_an_answer_is_read_from_the_claim(judge, reply, outcome):
    assert Recall("Blue", judge, "Red Kettle", [(Step("color"),)]).outcome(reply, True) == outcome


@pytest.mark.parametrize(
    ("reply", "outcome"),
    [("Brewer 500 and Red Kettle.", "right"), ("Red Kettle.", "false"), ("Brewer 700.", "false")],
)
def test_a_list_must_be_whole(judge, reply, outcome):
    key = Recall("", judge, "Lombardi", [(Step("supplier", True),)], is_list=True)
    assert key.outcome(reply, True) == outcome


@pytest.mark.parametrize(
    ("answer", "right", "wrong"),
    [
        ("$64", "It is $64.00.", "It is $64.50."),
        ("9:30", "It opens at 09:30.", "It opens at 19:30."),
        ("Blue", "It is blue.", "It is Bluebell."),
        ("Red", "Its colour is red.", "The Red Kettle is green."),
        ("Hario | HE", "It is he.", "It is there."),
        ("Yes", "It is $5. Yes, that is right.", "It is $5. No, that is wrong."),
        ("age", "The age is 5.", "The age? I don't know."),
    ],
)
def test_what_counts_as_the_users_answer(judge, answer, right, wrong):
    key = Phrase(answer, judge, "Tell me of Red Kettle.")
    assert key.outcome(right, True) == "right" != key.outcome(wrong, True)


@pytest.mark.parametrize(
    ("question", "answer", "right", "wrong"),
    [
        ("What floor is Room 4 on?", "4", "Room 4 is on floor 4.", "The floor of Room 4 is 2."),
        ("who makes the acme pan", "Acme", "Acme makes it.", "The maker of Acme Pan is Borel."),
        ("Is it from Oslo or Bergen?", "Oslo", "It is from Oslo.", "It is not Oslo."),
    ],
)
def test_an_answer_is_not_found_in_a_name_that_the_graph_lacks(
    judge, question, answer, right, wrong
):
    key = Phrase(answer, judge, question)
    assert key.outcome(right, True) == "right" != key.outcome(wrong, True)


def test_a_refusal_that_goes_on_to_a_claim_is_false(judge):
    key = Refusal("I don't know.", judge)
    assert key.outcome("Brewer 900...? I don't know.", True) == "right"
    assert key.outcome("I don't know. Brewer 900's price is $449.00.", True) == "false"


@pytest.mark.parametrize(
    ("question", "reply", "shown"),
    [
        ("how much is the red kettle", "Red Kettle's price is $64.00.", "is $64.00."),
        ("price of the ketle", "Red Kettle's price is $64.00.", "is $64.00."),
        ("How much is Brewer 900?", "Brewer 500's price is $449.00.", "nearest row is Brewer"),
        ("How much is the Brewer?", "Brewer 500's price is $449.00.", "nearest row is Brewer"),
        ("How much is Green Kettle?", "Red Kettle's price is $64.00.", "row is Red Kettle."),
        ("Brewer of Kettle's price?", "Red Kettle's price is $64.00.", "I don't know."),
        ("Red Kettle's weight?", "Red Kettle's price is $64.00.", "color, price, supplier."),
        ("Red Kettle's weight?", "Red Kettle's weight is 2 kg.", "color, price, supplier."),
        ("Who supplies Brewer 700?", "Brewer 700's supplier is Lombardi.", "I don't know."),
        ("Red Kettle's supplier's city?", "Red Kettle's supplier is Lombardi.", "I don't know."),
        ("Is Red Kettle loud?", "Red Kettle's color is Blue. No, that is wrong.", "I don't know."),
        ("What is the capital of Peru?", "It is Lima.", NOT_FROM_THE_SHEET),
        ("What is the capital of Peru?", "The capital of Peru is Turin.", "I don't know."),
        ("Who founded Rome?", "It was Remus. No, that is wrong.", "I don't know."),
        ("Tell me a story.", "Blue skies lay ahead.", NOT_FROM_THE_SHEET),
    ],
)
def test_what_chat_shows(check, question, reply, shown):
    assert shown in check(question, reply).text


@pytest.mark.parametrize(
    ("question", "verdict", "is_kept"),
    [
        ("Is Red Kettle's color Blue?", "Yes, that is right.", True),
        ("Is Red Kettle's color Blue?", "No, that is wrong.", False),
        ("Is Red Kettle's color Red?", "No, that is wrong.", True),
        ("Is Red Kettle's color Red?", "Yes, that is right.", False),
        ("Is Red Kettle's color darker than Blue?", "Yes, that is right.", False),
    ],
)
def test_a_verdict_is_kept_only_if_the_facts_support_it(check, question, verdict, is_kept):
    claim = "Red Kettle's color is Blue."
    text = check(question, f"{claim} {verdict}").text
    assert text == (f"{claim} {verdict}" if is_kept else claim)


def test_a_pronoun_stands_only_for_what_was_shown_before(check):
    reply = "Red Kettle's price is $64.00."
    assert check("And its price?", reply, "Red Kettle's color is Blue.").status == "confirmed"
    assert check("And its price?", reply, "Brewer 500's color is Red.").status == "withheld"


def test_a_fact_in_the_other_direction_is_withheld():
    facts = [Fact("Ann", "reports to", "Bo"), Fact("Cy", "reports to", "Ann")]
    check, reply = ReplyCheck(facts, templates_of(facts)), "Ann reports to Bo."
    assert check("Who does Ann report to?", reply).status == "confirmed"
    assert check("Who reports to Ann?", reply).status == "withheld"


@pytest.mark.parametrize("name", ["Atlas", "atlas-01", "iPad"])
def test_the_heading_of_a_path_may_give_its_subject_a_capital(name):
    facts = [Fact(name, "backup", "vault"), Fact("vault", "owner", "Ann Lee")]
    templates = templates_of(facts)
    hops = " ".join(said(templates, fact) for fact in facts)
    reply = f"{name[0].upper()}{name[1:]}'s backup's owner: {hops}"
    key = Recall("Ann Lee", Judge(facts, templates), name, [(Step("backup"), Step("owner"))])
    assert key.outcome(reply, True) == "right"
    question = f"Who is the owner of the backup of {name}?"
    assert ReplyCheck(facts, templates)(question, reply) == (hops, "confirmed")
