"""The grammar: its sentences, what it makes of a relation's name, and the files that steer it."""

import json
import tomllib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import entailed
from entailed import Graph, Split
from kg.common import files
from kg.graph import Fact
from phrasing.corpora.corpus import Corpus
from phrasing.corpora.leaks import find_leak
from phrasing.english import inflection
from phrasing.english.entity_names import takes_the
from phrasing.sentences.descriptions import described
from phrasing.sentences.phrasebook import Phrasebook
from phrasing.sentences.prompt_templates import plain_question, with_bank, without_layout
from phrasing.sentences.templates import Templates
from phrasing.wordings import WORDINGS
from tests.helpers import phrased

WORLD = """\
Camus|P27|France
Orwell|P27|United Kingdom
France|member_of|UNESCO
United Kingdom|member_of|UNESCO
United Kingdom|capital|London
Camus|influencedBy|Jean Grenier
Jean Grenier|hasChild|Alain
Jean Grenier|hasChild|Madeleine
Alain|works at|Acme
Acme|employs|Zoe
Acme|isLocatedIn|United Kingdom
Zoe|father|Orwell
"""


def graph_of(text):
    facts = tuple(Fact(*line.split("|")) for line in text.strip().split("\n"))
    return Graph({e: e for s, _, o in facts for e in (s, o)}, facts)


def rows_of(text, style, templates="natural", **paths):
    split = Split.whole(graph_of(text))
    return phrased(split, style, Templates.load(templates), **paths)


def said(*arguments, **options):
    return {row["text"].strip() for row in rows_of(*arguments, **options)}


def test_paths_in_both_styles():
    facts = {
        "Camus is a citizen of France.",
        "The United Kingdom is a member of UNESCO.",
        "The United Kingdom's capital is London.",
        "Camus was influenced by Jean Grenier.",
        "One of Jean Grenier's children is Alain.",
        "Acme is located in the United Kingdom.",
    }
    assert said(WORLD, "next-state", length=3) >= facts | {
        "Camus is a citizen of France, which is a member of UNESCO.",
        "Camus was influenced by Jean Grenier, one of whose children is Alain, who works at Acme.",
        "Acme employs Zoe, whose father is Orwell, who is a citizen of the United Kingdom.",
    }
    assert said(WORLD, "compositional", length=3) >= facts | {
        "The country of which Camus is a citizen is a member of UNESCO.",
        "The capital of the country of which Zoe's father is a citizen is London.",
        "One of the children of the person by whom Camus was influenced works at Acme.",
        "The father of the person that Acme employs is Orwell.",
    }


def test_steps_backwards_are_english_too():
    assert said(WORLD, "next-state", remedies=["reversed-english"]) >= {
        "Orwell is the father of Zoe.",
        "Alain is a child of Jean Grenier.",
        "Acme employs Zoe, and one organization that employs them is Acme.",
        "One person that is a citizen of France is Camus, who was influenced by Jean Grenier.",
    }


@pytest.mark.parametrize(
    ("name", "statement", "question"),
    [
        ("reports_to", "A reports to B.", "Who does A report to?"),
        ("isLocatedIn", "A is located in B.", "Which place is A located in?"),
        ("hasChild", "A's child is B.", "Who is A's child?"),
        ("/people/person/nationality", "A's nationality is B.", "What is A's nationality?"),
        ("ACTED_IN", "A acted in B.", "Which film did A act in?"),
        ("dbo:birthPlace", "A's birth place is B.", "What is A's birth place?"),
        ("aunt_of", "A is an aunt of B.", "Who is A an aunt of?"),
        ("sequel_to", "A is the sequel to B.", "What is A the sequel to?"),
        ("hasWonPrize", "A has won B.", "Which prize has A won?"),
        ("died_in_city", "A died in B.", "Which city did A die in?"),
        ("depend_on", "A depends on B.", "What does A depend on?"),
        ("co-occurs_with", "A co-occurs with B.", "What does A co-occur with?"),
        ("upregulates", "A upregulates B.", "What does A upregulate?"),
        ("older_than", "A is older than B.", "What is A older than?"),
        ("skills", "A's skill is B.", "What is A's skill?"),
        ("report", "A's report is B.", "Who is A's report?"),
        ("ceo", "A's CEO is B.", "Who is A's CEO?"),
        ("P1412", "A speaks B.", "Which language does A speak?"),
    ],
)
def test_the_form_comes_from_the_name(name, statement, question):
    templates = described(Templates.load("natural"), Split.whole(graph_of(f"A|{name}|B")))
    assert templates.sentence("", "AB", [name]).text == " " + statement
    assert plain_question(templates, name).fill("AB").text == question + " B."


def test_a_name_that_ends_in_a_stop_ends_its_sentence():
    (row,) = rows_of("Ann|works at|Acme Inc.", "next-state", length=1)
    assert (row["text"], row["answers"]) == (" Ann works at Acme Inc.", [(14, 23)])


def test_dates_choose_their_preposition():
    assert said("A|hired|2014-01-06\nA|born|1980", "next-state") == {
        "A was hired on 2014-01-06.",
        "A was born in 1980.",
    }


@given(st.text(st.characters(exclude_categories=["C", "Z"], include_characters=" "), min_size=1))
def test_any_name_gives_sentences_with_their_answers_in_place(name):
    name = name.strip().lstrip("^").replace("|", "") or "x"
    for style in ("next-state", "varied"):
        for row in rows_of(f"Ann|{name}|Bo\nBo|{name}|Cy", style):
            assert {row["text"][a:b] for a, b in row["answers"]} <= {"Ann", "Bo", "Cy"}


@given(
    st.lists(
        st.sampled_from(
            [
                "is",
                "has",
                "a",
                "the",
                "of",
                "by",
                "to",
                "in",
                "been",
                "was",
                "born",
                "works",
                "part",
            ]
        ),
        min_size=1,
    )
)
def test_any_order_of_small_words_is_phrased(words):
    assert len(said(f"Ann|{'_'.join(words)}|Bo", "varied")) >= 16


@pytest.mark.parametrize(
    ("noun", "one", "many"),
    [
        ("child", "a", "children"),
        ("alias", "an", "aliases"),
        ("CEO", "a", "CEOs"),
        ("MP", "an", "MPs"),
        ("heir", "an", "heirs"),
        ("university", "a", "universities"),
        ("place of birth", "a", "places of birth"),
        ("person", "a", "people"),
    ],
)
def test_articles_and_plurals(noun, one, many):
    assert (inflection.article(noun), inflection.plural(noun)) == (one, many)


def test_which_names_take_the():
    for name in ("United Kingdom", "Netherlands", "University of Oslo", "Baltic Sea"):
        assert takes_the(name)
    for name in ("France", "The Hague", "Columbia University", "Joan of Arc", "Union"):
        assert not takes_the(name)
    assert said("Jake Bridge|father|Tom River", "next-state") == {
        "Jake Bridge's father is Tom River."
    }


def test_every_shipped_property_has_its_own_wording(shared_data):
    shipped = files.read_toml(WORDINGS / "wikidata.toml")
    wordings = [entry.get("verb") or entry["noun"] for entry in shipped.values()]
    assert len(set(wordings)) == len(wordings) >= 120
    codex = (shared_data / "codex-s" / "relation_labels.tsv").read_text("utf-8").splitlines()
    assert all(label in shipped[p]["labels"] for p, label in (line.split("\t") for line in codex))
    assert {path.stem for path in (shared_data / "bear").glob("P*.jsonl")} <= shipped.keys()


def test_two_relations_never_share_a_wording():
    text = "A|/film/film/country|B\nA|/tv/show/country|C\nA|P22|D\nA|father|E"
    prompts = {text.rpartition(" ")[0] for text in said(text, "next-state")}
    assert len(prompts) == 4 and "A's father is E." in said(text, "next-state")


def test_the_bank_has_sixteen_wordings_of_a_verb_and_keeps_the_unseen_ones_out():
    rows = rows_of(WORLD, "varied")
    own = {row["text"].strip() for row in rows if row["path"] == ["Alain", "works at", "Acme"]}
    assert len(own) >= 16 and "Alain works at Acme." in own
    templates = with_bank(Templates.load("unseen"), Split.whole(graph_of(WORLD)))
    ways = Phrasebook(templates).wordings(Split.whole(graph_of(WORLD)))
    prompts = {without_layout(way.question("Alain", "works at")[0]) for way in ways}
    assert len(prompts) >= 4 and not any(p in row["text"] for p in prompts for row in rows)


def test_held_out_facts_do_not_shape_the_wording():
    graph = entailed.world("family", entities=30)
    split = entailed.split(graph, relations="child", held_out=0.9)
    blind = Split(split.entities, split.train, {}, split.constraints)
    natural = Templates.load("natural")
    assert described(natural, split).table == described(natural, blind).table


@pytest.fixture
def world(cli):
    graph_of(WORLD).save("graph")


def texts(path="c.jsonl"):
    return {json.loads(line)["text"].strip() for line in Path(path).read_text("utf-8").splitlines()}


def test_the_possessive_wording_says_what_is_wrong_with_it(cli, world):
    said = ("--style=next-state", "--templates=possessive")
    err = cli("phrase", "graph", *said, "--out=c.jsonl").err
    assert {"France's member of is UNESCO.", "Orwell's P27 is United Kingdom."} <= texts()
    assert "'P27' is only an id" in err and "'hasChild'" in err and "leave them out" in err
    assert "warning" not in cli("phrase", "graph", "--preview").err


def test_the_preview_is_a_file_that_changes_nothing_until_it_is_edited(cli, world):
    shown = cli("phrase", "graph", "--preview").out
    assert "# Acme employs Zoe.\n# Who does Acme employ? Zoe." in shown
    Path("mine.toml").write_text(shown, "utf-8")
    for style in ("next-state", "compositional", "varied"):
        assert said(WORLD, style, "mine.toml") == said(WORLD, style)
    Path("mine.toml").write_text(shown.replace('= "works at"', '= "toils for"'), "utf-8")
    assert "The organization for which Alain toils employs Zoe." in said(
        WORLD, "compositional", "mine.toml"
    )


def test_a_name_stays_text_in_the_preview(cli):
    graph_of('A\u2028x|say "hi"\\]|{{ 7*7 }}\n[X]|{{ end }}|B').save("graph")
    shown = cli("phrase", "graph", "--preview").out
    assert set(tomllib.loads(shown)["relations"]) == {'say "hi"\\]', "{{ end }}"}
    assert "[X]'s {{ end }} is B." in shown and "49" not in shown


BORN = ["[Y] is the birthplace of [X].", "[X] came into the world in [Y] .", "[X] is from [Y]"]
FILES = {
    "t.toml": f"[relations]\nP19 = {json.dumps(BORN)}\n",
    "u.toml": f"[relations.P19]\ntemplate = {json.dumps(BORN)}\n",
    "t.json": json.dumps({"P19": {"templates": BORN, "answer_space_ids": []}}),
    "t.jsonl": "".join(json.dumps({"relation": "P19", "template": t}) + "\n" for t in BORN),
    "t.tsv": "relation\ttemplate\n" + "".join(f"P19\t{t}\n" for t in BORN),
}


@pytest.mark.parametrize("name", FILES)
def test_templates_with_x_and_y(cli, name):
    Path(name).write_text(FILES[name])
    rows = rows_of("Ann|P19|Lima\nLima|P17|Peru", "next-state", name)
    answers = {row["text"]: [row["text"][a:b] for a, b in row["answers"]] for row in rows}
    assert answers == {
        " Ann came into the world in Lima.": ["Lima"],
        " Lima is the birthplace of Ann.": ["Ann"],
        " Ann is from Lima.": ["Lima"],
        " Lima's country is Peru.": ["Peru"],
        " Ann's birthplace is Lima, whose country is Peru.": ["Lima", "Peru"],
    }
    weights = [row["weight"] for row in rows if len(row["path"]) == 3]
    assert sum(weights) == pytest.approx(0.5) and weights[0] == pytest.approx(weights[-1] / 3)


def test_a_probe_asks_in_a_trained_sentence_when_each_template_has_its_answer_first(cli):
    Path("t.toml").write_text('[relations]\nmaker = "[Y] produced [X]."')
    assert said("Jaws|maker|Universal", "next-state", "t.toml") == {
        "Universal produced Jaws.",
        "Jaws was produced by Universal.",
    }


def test_a_paraphrase_may_have_its_answer_first(cli):
    Path("t.toml").write_text(
        '[relations.father]\nparaphrases = [" {{ object }} fathered {{ subject }}{{ end }}"]'
    )
    _, row = rows_of("Zoe|father|Tom", "next-state", "t.toml", remedies=["paraphrases"])
    assert (row["text"], row["answers"]) == (" Tom fathered Zoe.", [(14, 17)])


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("t.toml", '[relations]\nP27 = "[X] is French."', "t.toml:2: relations.P27.templates[0]"),
        ("t.toml", 'extends = "plain"', '`extends` can only be "natural"'),
        ("t.toml", "[relations.P27]\nseveral = 3", "t.toml:2: relations.P27.several must be true"),
        ("t.toml", '[relations.P27]\nverb = " "', "t.toml:2: relations.P27.verb is empty"),
        ("t.toml", 'the = "UK"', "t.toml:1: `the` must be a list"),
        ("t.jsonl", '{"relation": "P27", "template": "[X] [X]"}', "t.jsonl:1: the template must"),
        ("t.json", "[]", "expected an object"),
    ],
)
def test_bad_templates_are_refused(refused, world, name, content, cause):
    Path(name).write_text(content)
    assert cause in refused("phrase", "graph", "--style=best", "--templates", name, "--out=c")


def test_relations_take_their_names_from_a_table_or_from_rdf(cli, refused):
    Path("t.tsv").write_text("A\tP19\tB\nA\tr7\tC\nA\tr8\tD\n")
    Path("r.csv").write_text("property,label\nP19,mentored by\nr7,lives in\n")
    cli("import", "t.tsv", "--relation-labels", "r.csv", "--out=graph")
    err = cli("phrase", "graph", "--style=next-state", "--templates=natural", "--out=c.jsonl").err
    assert texts() == {"A is mentored by B.", "A lives in C.", "A's r8 is D."}
    assert "'r8' is only an id" in err
    Path("r.csv").write_text("id,label\nx,y\n")
    assert "none of the relations" in refused(
        "import", "t.tsv", "--relation-labels=r.csv", "--out=g"
    )

    Path("a.ttl").write_text("@prefix : <http://e.org/> . :A :p1 :B . :B :p1 :A . :A :p2 :B .")
    Path("b.ttl").write_text(
        "@prefix : <http://e.org/> . @prefix r: <http://www.w3.org/2000/01/rdf-schema#> .\n"
        ':p1 r:label "competes with"@en, "rivalise avec"@fr . :p2 r:label "aime"@fr .'
    )
    graph = entailed.import_graph(["a.ttl", "b.ttl"], constraints="p1 = ^p1")
    assert graph.relations == ["p1", "p2"]
    entailed.split(graph, held_out=0.3).save("split")
    shown = entailed.preview("split")
    assert 'verb = "competes with"' in shown and 'noun = "p2"' in shown


@pytest.mark.parametrize(
    ("text", "leaks"),
    [
        ("We hear that Acme is located in the United Kingdom today.", True),
        ("Zoe likes Acme, which is located in the United Kingdom.", True),
        ("Question: Which place is Acme located in?\nAnswer: the United Kingdom.", True),
        ("One entity that is located in the United Kingdom is Acme.", True),
        ("The owner of Acme is located in the United Kingdom.", False),
        ("Acme is located in London. The United Kingdom's capital is London.", False),
    ],
)
def test_the_scan_for_held_out_facts_knows_the_natural_wordings(text, leaks):
    graph, held = (
        graph_of(WORLD + "Acme|isLocatedIn|London"),
        Fact("Acme", "isLocatedIn", "United Kingdom"),
    )
    split = Split(graph.entities, tuple(f for f in graph.facts if f != held), {held: 1}, ())
    assert bool(find_leak(Corpus.of([{"text": text}], "c"), split, Templates())) == leaks


@pytest.mark.parametrize("style", ["next-state", "compositional", "varied"])
def test_a_path_that_spans_a_held_out_fact_does_not_state_it(style):
    graph = graph_of("A|ancestor|B\nB|ancestor|C\nA|capital|D\nD|in|E\nF|in|G")
    held = {Fact("A", "ancestor", "C"): 1, Fact("A", "in", "E"): 1}
    split, natural = Split(graph.entities, graph.facts, held, ()), Templates.load("natural")
    corpus = Corpus.of(phrased(split, style, natural), "c")
    assert find_leak(corpus, split, Templates(corpus.wordings[0])) is None
