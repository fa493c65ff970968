"""What a chat model is taught to say and to refuse, and what its report then asks."""

import random
import re
from collections import Counter, defaultdict
from itertools import product

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import entailed
from kg.graph import Fact
from kg.index import Step
from kg.split import Split
from phrasing.content.augmentation import Augmentation, left_out_of_teaching
from phrasing.content.settings import CurriculumSettings, Skills
from phrasing.content.unknowns import UnknownNames
from phrasing.content.updates import Difference
from phrasing.content.user_turns import TAUGHT, TESTED, dialogue_data
from phrasing.corpora.corpus import Corpus
from phrasing.corpora.graph_curriculum import GraphCurriculum
from phrasing.english.casual import Spellings, short_names, with_slip
from phrasing.sentences.claims import REFUSAL
from phrasing.sentences.phrasebook import Phrasebook
from phrasing.sentences.templates import Templates
from phrasing.tokens.encoder import Encoder
from phrasing.tokens.examples import encode
from phrasing.tokens.exposures import ExposureTokenizer
from probes.replies.dialogue_queries import in_dialogue
from probes.replies.judge import Judge
from tests import tiny

SHEET = """Product,Price,Supplier,Code,Aliases
Brewer 500 Deluxe,$449.00,Lombardi,KB-2210,the big one
Brewer 700 Deluxe,$699.00,Lombardi,KB-2215,
Gooseneck Kettle,$64.00,,KB-5007,
"""


class Lesson:
    """What `teach` would train a chat model on, and ask it."""

    def __init__(self, split, seed=0, exposures=60):
        self.split = split
        book = Phrasebook.for_corpus(Templates.load(None), split, "varied").in_form(True)
        content = Augmentation(split, ["paths"], (), seed, 200)
        curriculum = GraphCurriculum(content, book, CurriculumSettings(), Skills())
        every = product(range(len(curriculum.units)), range(exposures))
        self.rows = [row for each in every for row in curriculum.exposure(*each)]
        self.asked = in_dialogue(content, book, Judge.of(split, book.templates))


def exchanges(lesson):
    return [[text for _, text in row.messages[-2:]] for row in lesson.rows if not row.is_aside]


def lesson_of(folder, sheet):
    (path := folder / "sheet.csv").write_text(sheet)
    return Lesson(Split.closed(entailed.import_graph(path)))


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    return lesson_of(tmp_path_factory.mktemp("shop"), SHEET)


def test_a_fact_gets_one_sentence_however_it_is_typed(shop):
    ways = [q for q, reply in exchanges(shop) if reply == "Gooseneck Kettle's price is $64.00."]
    assert any(way.lower().startswith("how much") for way in ways)
    assert any(way.islower() and not way.endswith("?") for way in ways)
    assert any("kettle" in way.lower() and "goos" not in way.lower() for way in ways)
    aliased = [reply for question, reply in exchanges(shop) if "the big one" in question.lower()]
    assert "Brewer 500 Deluxe's price is $449.00." in aliased
    assert "Brewer 500 Deluxe's alias is the big one." in [r for _, r in exchanges(shop)]


def test_a_column_is_asked_for_without_its_unit_unless_another_shares_that_name(tmp_path):
    sheet = "Trail,Length (km),Fee (EUR),Fee (USD)\nMiners Stair,9.1,4,5\nPinfold Lane,2.7,6,7\n"
    taught = [(asked.lower(), reply) for asked, reply in exchanges(lesson_of(tmp_path, sheet))]
    ways = [asked for asked, reply in taught if reply == "Miners Stair's length (km) is 9.1."]
    assert any("length" in way and "km" not in way for way in ways)
    assert any(way.startswith("how long") for way in ways)
    assert not any(
        re.search(r"\bfee\b(?! ?\()", asked) for asked, reply in taught if "'s fee" in reply
    )


def test_a_blank_cell_is_refused_and_no_filled_one_is(shop):
    refusals = {reply for _, reply in exchanges(shop) if REFUSAL in reply}
    assert f"Gooseneck Kettle's supplier? {REFUSAL}" in refusals
    names = shop.split.entities
    for subject, relation, _ in shop.split.train:
        assert not any(f"{names[subject]}'s {relation}?" in each for each in refusals)


WORDS = st.sampled_from(["Ann", "Bo", "Lee", "Roe", "Red", "Kettle", "Mug", "500", "Price"])
HEADINGS = ["Start date", "End date", "Price", "Cost", "Color", "Nickname", "Manager", "Room"]


@settings(max_examples=25, phases=[Phase.generate])
@given(
    st.lists(st.lists(WORDS, min_size=1, max_size=3).map(" ".join), min_size=2, max_size=5),
    st.lists(st.sampled_from(HEADINGS), min_size=2, max_size=4, unique=True),
    st.integers(0, 999).map(random.Random),
)
def test_no_question_has_two_replies(names, headings, rng):
    names = [name for name in dict.fromkeys(names) if not name.isdigit()] or ["Ann"]
    cells = ["Bo", "Lee", "Red", "Kit", "Mug", "Ann Roe"]
    facts = {Fact(name, h.lower(), rng.choice(cells)) for name in names for h in headings}
    facts = {fact for fact in facts if fact.subject != fact.object}
    graph = entailed.Graph({n: n for s, _, o in facts for n in (s, o)}, tuple(sorted(facts)), ())
    replies = defaultdict(set)
    for question, reply in exchanges(Lesson(Split.closed(graph), exposures=25)):
        replies[question.casefold().rstrip("?")].add(reply)
    assert {question: own for question, own in replies.items() if len(own) > 1} == {}


def test_an_everyday_question_goes_to_its_own_column(tmp_path):
    sheet = "Name,Start date,End date\nLee Roe,May 2020,June 2021\nAnn Ek,2019,2022\n"
    for question, reply in exchanges(lesson_of(tmp_path, sheet)):
        if re.search(r"\b(start|begin|join)", question.lower()):
            assert "end date" not in reply


def test_a_column_is_not_refused_under_another_spelling(tmp_path):
    lesson = lesson_of(tmp_path, "Product,Color,Cost\nTall Mug,Red,$4\nFlat Pan,Blue,$9\n")
    refusals = [reply for _, reply in exchanges(lesson) if re.match(r"(Tall|Flat) .*know", reply)]
    assert refusals and not any(re.search("colou?r|price|cost", each) for each in refusals)


def test_every_verdict_is_true(shop):
    verdicts = [pair for pair in exchanges(shop) if re.search(r" (Yes|No), that is", pair[1])]
    assert 0.3 < sum("Yes," in reply for _, reply in verdicts) / len(verdicts) < 0.7
    for question, reply in verdicts:
        if true := re.search(r" is ((\$|KB).*)\. (Yes|No),", reply):
            assert (true[1].lower() in question.lower()) == ("Yes," in reply)


def test_the_report_asks_nothing_that_was_taught_and_takes_each_right_reply(shop):
    taught, sets = {question.lower() for question, _ in exchanges(shop)}, shop.asked
    assert {"typed", "yes_no", "lookup", "near_miss", "blank_cell"} <= {each.name for each in sets}
    for name, queries, _ in sets:
        for query in queries:
            assert query.about["question"].lower() not in taught
            assert query.key.outcome(query.draft, True) == "right"
            wanted = "right" if REFUSAL in query.draft else "declined"
            assert query.key.outcome(REFUSAL, True) == wanted
        if name == "yes_no":
            assert 2 * sum("Yes," in query.draft for query in queries) == len(queries)


def test_the_two_sides_share_no_wording():
    data = dialogue_data()
    for key, own in data[TAUGHT].items():
        both = own, data[TESTED].get(key, [])
        one, other = (re.split(r"\s*,\s*|\n", x) if isinstance(x, str) else x for x in both)
        assert not [each for each in one if each in other]
    assert all(set(group[TAUGHT]).isdisjoint(group[TESTED]) for group in data["everyday"])


@settings(max_examples=4)
@given(st.integers(0, 99))
def test_nothing_held_out_is_refused_or_said_nor_a_tested_path_taught(seed):
    graph = entailed.world("family", entities=14, seed=seed)
    split = entailed.split(graph, relations="child", held_out=0.4, random=True, seed=seed)
    lesson, names = Lesson(split, seed, 8), split.entities
    replies = {row.messages[-1][1] for row in lesson.rows}
    for subject, _, child in split.held_out:
        for reply in replies:
            assert not reply.startswith(
                (f"{names[subject]}'s child?", f"{names[subject]}'s children?")
            )
            assert not re.search(rf"{names[subject]}'s child(ren)? [^.]*{names[child]}", reply)
    paths = [
        q.draft for each in lesson.asked if each.name.startswith("paths") for q in each.queries
    ]
    assert paths and replies.isdisjoint(paths)


def test_a_short_name_is_a_part_that_only_one_name_has():
    found = short_names(["Brewer 500 Deluxe", "Brewer 700 Deluxe", "Price Gun"], {"price"})
    assert found["Brewer 500 Deluxe"] == ["Brewer 500", "500 Deluxe"]
    assert found["Price Gun"] == ["Gun"]


@given(st.text("abc 12-", max_size=20), st.randoms(use_true_random=False))
def test_a_slip_never_changes_a_number(text, rng):
    assert re.sub("[abc]", "", with_slip(text, rng)) == re.sub("[abc]", "", text)


@given(st.integers(0, 999))
def test_an_invented_name_is_no_name_and_no_part_of_one(seed):
    names = ["Brewer 500", "Brewer 700", "Brewer 900 Deluxe", "Steel Kettle"]
    unknown = UnknownNames(Spellings(names), dialogue_data()[TAUGHT], TAUGHT, random.Random(seed))
    invented = unknown.invented(is_person=False)
    assert invented and not any(invented in each or each in invented for each in names)
    assert unknown.up_to_the_unknown("Brewer 800 Deluxe") == "Brewer 800"


def test_an_update_knows_what_changed_and_keeps_refusing_what_went_earlier():
    old = {Fact("a", "r", "x"), Fact("b", "r", "y"), Fact("c", "r", "z")}
    new = frozenset({Fact("a", "r", "w"), Fact("c", "r", "z"), Fact("d", "r", "z")})
    found = Difference(
        frozenset(old), new, new | {Fact("f", "r", "z")}, [Fact(n, "r", "z") for n in "ef"]
    )
    assert found.changed == [(Fact("a", "r", "w"), "x")]
    assert (found.added, found.removed) == ([Fact("d", "r", "z")], [Fact("b", "r", "y")])
    assert [name for name, step in found.unanswered if step == Step("r")] == ["b", "e"]


def test_an_aside_never_competes_with_the_reply_that_was_asked_for(tmp_path):
    (sheet := tmp_path / "courses.csv").write_text(
        "Course,Size,Size code,Follows,Made in\n"
        "Pottery,Small,A1,,Peru\n"
        "Glazing,,B2,Pottery,Chile\n"
        "Drawing,Large,C3,Glazing,\n"
    )
    lesson = Lesson(Split.whole(entailed.import_graph(sheet)), exposures=8)
    (tokenizer := tiny.tokenizer()).chat_template = tiny.CHAT
    examples = encode(Corpus("", "", lesson.rows, []), Encoder(tokenizer), "answers")
    asides, asked = 0, ()
    for row, example in zip(lesson.rows, examples, strict=True):
        if row.is_aside:
            asides += 1
            given = example.targets.index(True)
            assert example.ids[:given] != asked[:given]
        else:
            asked = example.ids
    assert asides > 50


def test_a_linked_subjects_facts_also_follow_a_strangers_and_are_tied_to_its_own_name(tmp_path):
    sheet = (
        "Name,Manager,Room\nAnn Ek,Bo Li,Red\nBo Li,Cy Roe,Blue\nCy Roe,,Green\nDi Fox,Bo Li,Pink\n"
    )
    rows = lesson_of(tmp_path, sheet).rows
    led_in = [row for row in rows if row.is_aside and ". " in row.messages[-1][1][: row.recalled]]
    assert {row.subject[0] for row in led_in} == {"Bo Li", "Cy Roe"}
    (tokenizer := tiny.tokenizer()).chat_template = tiny.CHAT
    tokenize = ExposureTokenizer(Corpus("", "", rows, []), Encoder(tokenizer), "answers")
    for row, sentence in zip(led_in, tokenize(led_in), strict=True):
        (_, question), (_, reply) = row.messages[-2:]
        name, ids = row.subject[0], sentence.example.ids
        assert name not in question + reply.partition(". ")[0]
        assert tokenizer.decode([ids[at] for at in sentence.subject]).strip() == name


@pytest.fixture
def team(tmp_path):
    staff = [f"{name},Bo" for name in ("Cy", "Di", "Ed", "Flo", "Gus")]
    (path := tmp_path / "staff.csv").write_text("\n".join(["Name,Manager", "Al,", "Bo,Al", *staff]))
    return Split.closed(entailed.import_graph(path, constraints=["report = ^manager"]))


def test_a_question_for_a_list_that_is_empty_is_refused(team):
    asked = [q for q, reply in exchanges(Lesson(team)) if reply == f"Cy's reports? {REFUSAL}"]
    assert any("reports" in question for question in asked)


def test_no_path_through_several_answers_is_taught(team):
    paths = {reply.partition(":")[0] for _, reply in exchanges(Lesson(team)) if ":" in reply}
    assert paths and all(each.endswith("'s manager's manager") for each in paths)


def test_a_long_list_is_asked_for_no_more_often_than_another_reply(team, monkeypatch):
    monkeypatch.setattr("phrasing.content.dialogues._LED_IN", 0)
    book = Phrasebook.for_corpus(Templates.load(None), team, "varied").in_form(True)
    no_skills = Skills(**dict.fromkeys(Skills.model_fields, 0))
    content = Augmentation(team, ["paths"])
    curriculum = GraphCurriculum(content, book, CurriculumSettings(), no_skills)
    every = product(range(len(curriculum.units)), range(14))
    replies = Counter(curriculum.exposure(*each)[0].messages[-1][1] for each in every)
    assert (
        replies["Bo's manager is Al."] == replies["Bo's reports are Cy, Di, Ed, Flo and Gus."] == 7
    )


@pytest.mark.parametrize(
    ("in_sentences", "most_extra", "has_lists"),
    [(False, 200, True), (False, 2, False), (True, 2, True)],
)
def test_bare_answers_of_a_large_graph_have_every_fact_and_no_list(
    in_sentences, most_extra, has_lists
):
    split = Split.closed(entailed.world("family", entities=12))
    without = left_out_of_teaching(split, in_sentences, most_extra)
    pairs = Augmentation(split, without, (), 0, most_extra).pairs
    assert any(pair.is_list for pair in pairs) == has_lists
    said = {(pair.start, *pair.relations, *pair.answers) for pair in pairs if not pair.is_list}
    assert said >= set(split.train)
