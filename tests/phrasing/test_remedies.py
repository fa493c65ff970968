"""The remedies' sentences, their weights, and that they know nothing of what is held out."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import entailed
from kg.graph import Fact
from kg.split import Split
from phrasing.content.remedies import REMEDIES, made_up_nouns
from phrasing.corpora.corpus import Corpus
from phrasing.corpora.leaks import check_no_leak
from phrasing.sentences.descriptions import described
from phrasing.sentences.templates import Templates
from tests import plain
from tests.helpers import phrased

NAMES = {"d": "Dana Lee", "i": "Ines", "v": "Vera"}
LINE = Split(NAMES, (Fact("d", "parent", "i"), Fact("i", "parent", "v")), {}, ())


def rows(*remedies, split=LINE, style="compositional", templates=None, **options):
    wording = Templates.load(templates, "possessive")
    return phrased(split, style, wording, remedies=list(remedies), **options)


def marked(row):
    """The text with its answers in braces."""
    text = row["text"]
    for start, end in reversed(row["answers"]):
        text = f"{text[:start]}{{{text[start:end]}}}{text[end:]}"
    return text


@pytest.mark.parametrize(
    ("remedy", "english", "symbolic"),
    [
        ("reversed", " Ines's dax is {Dana Lee}.", "Ines|<^parent>|{Dana Lee}"),
        ("reversed", " Ines's dax's parent is {Ines}.", "Ines|<^parent>|<parent>|{Ines}"),
        ("reversed-english", " Vera is the parent of {Ines}.", "Vera|<parent>|<of whom>|{Ines}"),
        (
            "reversed-english",
            " Ines's parent is someone, who is the parent of {Ines}.",
            "Ines|<parent>|<parent>|<of whom>|{Ines}",
        ),
        ("zero-hop", " Vera is {Vera}.", "Vera|<no step>|{Vera}"),
        (
            "word-reversal",
            " . Ines is parent 's {Dana Lee}",
            "<read backwards>|Ines|<parent>|{Dana Lee}",
        ),
        ("paraphrases", " The parent of Ines is {Vera}.", "<parent>|Ines|{Vera}"),
        (
            "documents",
            " Dana Lee's parent is {Ines}. Ines's parent is {Vera}.",
            "Dana Lee|<parent>|{Ines}|Ines|<parent>|{Vera}",
        ),
        (
            "masked",
            " [MASK]'s parent is Vera. {Ines}'s parent is Vera.",
            "<masked name>|<parent>|Vera|{Ines}|<parent>|Vera",
        ),
    ],
)
def test_each_remedy_adds_its_sentence_and_keeps_the_plain_ones(remedy, english, symbolic):
    for templates, wanted in ((None, english), ("symbolic", symbolic.replace("|", "\t"))):
        before, after = ({*map(marked, rows(*r, templates=templates))} for r in ((), (remedy,)))
        assert before < after and wanted in after - before


def test_next_state_names_every_hop_in_plain_english():
    texts = {*map(marked, rows("reversed-english", style="next-state"))}
    assert " Vera is the parent of {Ines}, who is the parent of {Dana Lee}." in texts


def test_round_trips_keep_the_facts_and_the_paths_that_return():
    paths = {row["path"] for row in rows("reversed", "round-trips", length=4)}
    wanted = {r["path"] for r in rows("reversed", length=4)}
    assert paths == {path for path in wanted if len(path) == 3 or path[0] == path[-1]}
    assert {len(path) // 2 for path in paths} == {1, 2, 4}


FACTS = st.sets(st.builds(Fact, *map(st.sampled_from, ("div", "rs", "div"))), min_size=1)
SOME = st.sets(st.sampled_from([name for name in REMEDIES if name != "hop-by-hop"])).filter(
    lambda names: not {"reversed", "reversed-english"} <= names
)


@given(FACTS, SOME, st.sampled_from(["next-state", "compositional"]))
def test_weights_sum_to_one_and_every_step_is_a_training_fact(facts, remedies, style):
    found = rows(*remedies, split=Split(NAMES, tuple(sorted(facts)), {}, ()), style=style)
    by_length = Counter()
    for row in found:
        path = row["path"]
        by_length[len(path)] += row["weight"]
        for s, r, o in zip(path[::2], path[1::2], path[2::2], strict=False):
            assert ((o, r[1:], s) if r[0] == "^" else (s, r, o)) in facts
        assert {row["text"][a:b] for a, b in row["answers"]} <= {NAMES[e] for e in path[::2]}
    assert list(by_length.values()) == pytest.approx([1 / len(by_length)] * len(by_length))


@pytest.mark.parametrize("remedy", REMEDIES)
def test_a_remedy_reads_no_held_out_fact_and_no_constraint(remedy, study, tmp_path):
    split = Split.load(study.split)
    paths = [
        entailed.phrase(each, style="compositional", remedies=remedy, out=tmp_path / str(at))
        for at, each in enumerate((split, replace(split, held_out={}, constraints=())))
    ]
    assert paths[0].read_bytes() == paths[1].read_bytes()
    check_no_leak(Corpus.load(paths[0]), split, Templates())
    assert Corpus.load(paths[0]).wordings == [described(Templates.load(None), split).table]


def test_made_up_words_are_distinct_and_never_a_real_noun():
    relations = ["dax", *(f"r{n}" for n in range(100))]
    nouns = made_up_nouns(relations, Templates({"relations": {"r0": {"noun": "wug"}}}))
    assert len({*nouns.values()} - {"dax", "wug"}) == len(relations)


def test_a_users_own_words_for_the_remedies(tmp_path, caplog):
    (path := tmp_path / "t.toml").write_text(
        '[remedies]\nmask = "?"\n[relations."^parent"]\nnoun = "kin"\n'
        '[relations.parent]\nparaphrases = [" {{ subject }} was born to {{ object }}."]\n'
    )
    texts = {r["text"] for r in rows("reversed", "masked", "paraphrases", templates=path)}
    assert {" Ines was born to Vera.", " The kin of Vera is Ines."} < texts
    assert " The parent of Ines is Vera." not in texts and not caplog.text
    assert " ?'s kin is Ines. Vera's kin is Ines." in texts


@pytest.mark.parametrize(
    ("flags", "templates", "cause"),
    [
        ("--remedy reverse", "", "reversed"),
        ("--remedy reversed --remedy reversed-english", "", "alternatives"),
        ("--no-shortcuts", "", "needs a split"),
        ("", "\n[remedies]\nmasks = '?'", "t.toml:3"),
        ("", "[remedies]\nparaphrases = 'x'", "must be a list"),
        ("", "[remedies]\nparaphrases = ['{{ nown }}']", "t.toml:2"),
        ("--remedy paraphrases", "[remedies]\nparaphrases = ['{{ subject }}']", "must print both"),
    ],
)
def test_bad_remedies_are_refused(refused, study, flags, templates, cause):
    Path("t.toml").write_text(templates)
    arguments = ("--style=compositional", "--templates=t.toml", "--out=c", *flags.split())
    assert cause in refused("phrase", study.graph, *arguments)


def test_a_whole_graph_in_the_best_style_needs_no_weights(cli, study):
    cli("phrase", study.graph, "--style", "best", "--out", "best.jsonl")
    cli("phrase", study.graph, "--style=compositional", "--remedy=reversed", "--out=plain.jsonl")
    best, weighted = (plain.read_jsonl(Path(name)) for name in ("best.jsonl", "plain.jsonl"))
    assert set(entailed.Graph.load(study.graph).facts) < {tuple(row["path"]) for row in best}
    weights, copies = Counter(), Counter(tuple(row["path"]) for row in best)
    for row in best:
        weights[tuple(row["path"])] += row["weight"]
    assert weights == pytest.approx({tuple(row["path"]): row["weight"] for row in weighted})
    assert {path: count / len(best) for path, count in copies.items()} == pytest.approx(
        weights, 0.2
    )
    assert [bool(row["templates"]) for row in best] == [True] + [False] * (len(best) - 1)
