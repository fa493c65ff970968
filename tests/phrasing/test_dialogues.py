"""What a chat model is taught to say and to refuse, and what its report then asks."""

import random
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import entailed
from entailed.api.teach_settings import arm_settings
from entailed.studies.facts.arm import Arm
from kg.graph import Fact
from kg.index import Step
from kg.split import Split
from phrasing.content.dialogues import REFUSAL
from phrasing.content.unknowns import UnknownNames
from phrasing.content.updates import Difference
from phrasing.content.user_turns import TAUGHT, TESTED, dialogue_data
from phrasing.english.casual import short_names, with_slip
from phrasing.sentences.phrasebook import Phrasebook
from phrasing.sentences.templates import Templates
from probes.answer_keys import Verdict
from probes.dialogue_queries import in_dialogue
from probes.mentions import names_given

SHEET = """Product,Price,Supplier,Code,Aliases
Brewer 500 Deluxe,$449.00,Lombardi,KB-2210,the big one
Brewer 700 Deluxe,$699.00,Lombardi,KB-2215,
Gooseneck Kettle,$64.00,,KB-5007,
"""


def arm_of(split, seed=0, update=None):
    book = Phrasebook.for_corpus(Templates.load(None), split, "varied").in_form(True, True)
    return Arm(arm_settings({}, False), split, book, seed, update=update)


def exchanges(arm):
    return [[turn["content"] for turn in row["messages"][-2:]] for row in arm.corpus("c")[0]]


def asked(arm):
    return in_dialogue(arm.content, arm.phrasebook, arm.corpus("c")[1].questions, arm.update)


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    (path := tmp_path_factory.mktemp("shop") / "shop.csv").write_text(SHEET)
    return arm_of(Split.closed(entailed.import_graph(path)))


def test_a_fact_gets_one_sentence_however_it_is_typed(shop):
    ways = [
        q for q, reply in exchanges(shop) if reply == "The price of Gooseneck Kettle is $64.00."
    ]
    assert any(way.lower().startswith("how much") for way in ways)
    assert any(way.islower() and not way.endswith("?") for way in ways)
    assert any("kettle" in way.lower() and "goos" not in way.lower() for way in ways)
    aliased = [reply for question, reply in exchanges(shop) if "the big one" in question.lower()]
    assert "The price of Brewer 500 Deluxe is $449.00." in aliased
    assert "The alias of Brewer 500 Deluxe is the big one." in [r for _, r in exchanges(shop)]


def test_a_blank_cell_is_refused_and_no_filled_one_is(shop):
    refusals = {reply for _, reply in exchanges(shop) if REFUSAL in reply}
    assert f"The supplier of Gooseneck Kettle? {REFUSAL}" in refusals
    names = shop.split.entities
    for subject, relation, _ in shop.split.train:
        assert not any(f"The {relation} of {names[subject]}?" in each for each in refusals)


def test_every_verdict_is_true(shop):
    verdicts = [pair for pair in exchanges(shop) if re.search(r" (Yes|No), that is", pair[1])]
    assert 0.3 < sum("Yes," in reply for _, reply in verdicts) / len(verdicts) < 0.7
    for question, reply in verdicts:
        if true := re.search(r" is ((\$|KB).*)\. (Yes|No),", reply):
            assert (true[1].lower() in question.lower()) == ("Yes," in reply)


def test_the_report_asks_nothing_that_was_taught_and_takes_each_right_reply(shop):
    taught, sets = {question.lower() for question, _ in exchanges(shop)}, asked(shop)
    assert {"typed", "yes_no", "lookup", "near_miss", "blank_cell"} <= {each.name for each in sets}
    for name, queries, _ in sets:
        for query in queries:
            assert query.about["question"].lower() not in taught
            assert query.key.accepts(query.draft, True) and not query.key.accepts(
                query.draft, False
            )
            assert query.key.accepts(REFUSAL, True) == (REFUSAL in query.draft)
        if name == "yes_no":
            assert 2 * sum("Yes," in query.draft for query in queries) == len(queries)


def test_the_two_sides_share_no_wording():
    data = dialogue_data()
    for key, own in data[TAUGHT].items():
        both = own, data[TESTED][key]
        one, other = (re.split(r"\s*,\s*|\n", x) if isinstance(x, str) else x for x in both)
        assert not [each for each in one if each in other]
    assert all(set(group[TAUGHT]).isdisjoint(group[TESTED]) for group in data["everyday"])


@settings(max_examples=4)
@given(st.integers(0, 99))
def test_nothing_held_out_is_refused_or_said_and_no_tested_path_is_taught(seed):
    graph = entailed.world("family", entities=14, seed=seed)
    split = entailed.split(graph, relations="child", held_out=0.4, random=True, seed=seed)
    arm, names = arm_of(split, seed), split.entities
    replies = {reply for _, reply in exchanges(arm)}
    for subject, _, child in split.held_out:
        for reply in replies:
            assert not reply.startswith(
                (f"{names[subject]}'s child?", f"{names[subject]}'s children?")
            )
            assert not re.search(rf"{names[subject]}'s child(ren)? [^.]*{names[child]}", reply)
    paths = [q.draft for each in asked(arm) if each.name.startswith("paths") for q in each.queries]
    assert paths and replies.isdisjoint(paths)


def test_a_short_name_is_a_part_that_only_one_name_has():
    found = short_names(["Brewer 500 Deluxe", "Brewer 700 Deluxe", "Price Gun"], {"price"})
    assert found["Brewer 500 Deluxe"] == ["Brewer 500", "500 Deluxe"]
    assert found["Price Gun"] == ["Gun"]


@given(st.text("abc 12-", max_size=20), st.randoms(use_true_random=False))
def test_a_slip_never_changes_a_number(text, rng):
    assert re.sub("[abc]", "", with_slip(text, rng)) == re.sub("[abc]", "", text)


@given(st.integers(0, 999))
def test_a_near_miss_is_no_name_and_no_part_of_one(seed):
    names = ["Brewer 500", "Brewer 700", "Brewer 900 Deluxe", "Steel Kettle"]
    unknown = UnknownNames(names, dialogue_data()[TAUGHT], 0, random.Random(seed))
    for name in names:
        missed = unknown.near_miss(name, names, False)
        assert missed and not any(missed in each or each in missed for each in names)
    assert unknown.up_to_the_unknown("Brewer 800 Deluxe") == "Brewer 800"


def test_a_verdict_and_a_name_that_ends_its_sentence():
    reply = "The note is Replace it. Yes, that is right."
    assert Verdict("yes").accepts(reply, True) and not Verdict("no").accepts(reply, True)
    assert not Verdict("no").accepts("It is room no. 5.", True)
    assert names_given(reply, ["Replace it."]) == {"Replace it."}


def test_an_update_knows_what_changed_and_keeps_refusing_what_went_earlier():
    old = {Fact("a", "r", "x"), Fact("b", "r", "y"), Fact("c", "r", "z")}
    new = frozenset({Fact("a", "r", "w"), Fact("c", "r", "z"), Fact("d", "r", "z")})
    found = Difference(
        frozenset(old), new, new | {Fact("f", "r", "z")}, [Fact(n, "r", "z") for n in "ef"]
    )
    assert found.changed == [(Fact("a", "r", "w"), "x")]
    assert (found.added, found.removed) == ([Fact("d", "r", "z")], [Fact("b", "r", "y")])
    assert [name for name, step in found.unanswered if step == Step("r")] == ["b", "e"]
