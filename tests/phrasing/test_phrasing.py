import random
from collections import Counter
from itertools import pairwise
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import entailed
from entailed import InputError, Split
from kg.graph import Fact
from phrasing.content.paths import weighted_paths
from phrasing.corpora.corpus import Corpus
from phrasing.corpora.leaks import check_no_leak
from phrasing.sentences.templates import STYLES, Templates
from tests.helpers import phrased
from tests.plain import read_jsonl

splits = st.builds(
    lambda shape, size, seed: entailed.split(
        entailed.world(shape, entities=size, seed=seed), held_out=0.3, max_depth=3, seed=seed
    ),
    st.sampled_from(["succession", "family", "grandparents"]),
    st.integers(5, 20),
    st.integers(0, 99),
)


def hops(path):
    return [tuple(path[at : at + 3]) for at in range(0, len(path) - 1, 2)]


def test_the_two_styles():
    def say(style, steps):
        return Templates().sentence(style, ["Dana", "Ines", "Vera"], ["parent"] * steps)

    assert (
        say("next-state", 1) == say("compositional", 1) == (" Dana's parent is Ines.", [(18, 22)])
    )
    assert say("next-state", 2).text == " Dana's parent is Ines, whose parent is Vera."
    assert say("compositional", 2) == (" Dana's parent's parent is Vera.", [(27, 31)])
    assert Templates().question("Ines", "child") == (" Ines's child is", " ", ".")


@given(splits, st.integers(1, 4), st.sampled_from([5, 10_000]), st.booleans())
def test_no_path_uses_a_held_out_fact(split, length, max_paths, no_shortcuts):
    options = {"length": length, "max_paths": max_paths, "no_shortcuts": no_shortcuts}
    shown, hidden = (phrased(split, style, Templates(), **options) for style in STYLES)
    assert [(r["path"], r["weight"]) for r in shown] == [(r["path"], r["weight"]) for r in hidden]
    assert {hop for row in shown for hop in hops(row["path"])} == set(split.train)
    assert {row["path"] for row in shown if len(row["path"]) == 3} == set(split.train)
    assert sum(row["weight"] for row in shown) == pytest.approx(1)
    for row in shown:
        names = [split.entities[entity] for entity in row["path"][2::2]]
        assert [row["text"][start:end] for start, end in row["answers"]] == names


def test_the_corpus_ignores_the_held_out_file(tmp_path):
    entailed.split(entailed.world("family", entities=30)).save(tmp_path / "s")
    options = {"style": "compositional", "length": 3, "max_paths": 50}
    before = entailed.phrase(Split.load(tmp_path / "s"), out=tmp_path / "a", **options)
    (tmp_path / "s" / "held_out.tsv").unlink()
    assert (
        entailed.phrase(tmp_path / "s", out=tmp_path / "b", **options).read_bytes()
        == before.read_bytes()
    )


def test_no_shortcuts_drops_exactly_the_spanning_paths():
    split = entailed.split(entailed.world("grandparents", entities=40), relations="grandparent")
    every, kept = (
        {row["path"] for row in phrased(split, STYLES[0], Templates(), no_shortcuts=flag)}
        for flag in (False, True)
    )
    assert {(p[0], "grandparent", p[-1]) for p in every - kept} == split.held_out.keys()


@pytest.mark.parametrize("max_paths", [100, 3])
def test_weights_follow_a_simulated_walk(max_paths):
    facts = [Fact(s, "r", o) for s, o in ["ab", "ac", "ad", "bc", "ba", "cd"]]
    rng, walked = random.Random(0), Counter()
    while walked.total() < 20_000:
        stops = [rng.choice("abcd")]
        while len(stops) < 3 and (exits := [o for s, _, o in facts if s == stops[-1]]):
            stops.append(rng.choice(exits))
        walked["".join(stops)] += len(stops) == 3
    weights, runs = Counter(), 1 if max_paths == 100 else 2000
    for seed in range(runs):
        for path, weight in weighted_paths(facts, 2, max_paths=max_paths, seed=seed):
            weights["".join(path[::2])] += weight / runs
    assert weights["cd"] == pytest.approx(1 / 6) and weights["ab"] == pytest.approx(1 / 18)
    for stops in walked | weights:
        assert len(stops) < 3 or 2 * weights[stops] == pytest.approx(
            walked[stops] / 20_000, abs=0.02
        )
    assert all((a, "r", b) in facts for stops in weights for a, b in pairwise(stops))


def test_a_length_past_the_limit_names_its_flag(refused, study):
    assert "--max-length" in refused(
        "phrase", study.split, "--style=next-state", "--length=33", "--out=c"
    )


def load(tmp_path, text):
    (tmp_path / "t.toml").write_text(text, "utf-8")
    return Templates.load(tmp_path / "t.toml")


def test_a_users_wording_travels_with_its_corpus(tmp_path, study):
    text = '[relations.parent]\nnoun = "mother"\ntemplate = " {{subject}} was born to {{object}}!"'
    templates = load(tmp_path, 'extends = "possessive"\n' + text)
    out = tmp_path / "c.jsonl"
    entailed.phrase(study.split, style="compositional", templates=tmp_path / "t.toml", out=out)
    assert templates.question("A", "parent") == (" A was born to", " ", "!")
    assert any("'s mother's mother is" in row["text"] for row in read_jsonl(out))
    assert Corpus.load(out).wordings == [templates.table]
    out.write_text("".join(out.read_text().splitlines(keepends=True)[1:]))
    with pytest.raises(InputError, match="templates is missing"):
        Corpus.load(out)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fact = '{{ subjcet }} {{ object }}'", "t.toml:2: unknown variable 'subjcet'; did you"),
        ("fact = '{{ subject }} {{ steps[0].nuon }} {{ object }}'", "nuon"),
        ("fact = \"{{ ''.__class__.__mro__ }}\"", "SecurityError"),
        ("fact = '{{ subject '", "t.toml:2: fact: unexpected end"),
        ("fact = '{{ subject | upper }} {{ object }}'", "not changed by a filter"),
        ("fact = '{{ subject == 1 }} {{ object }}'", "not compared"),
        ("fact = '{{ object }} of {{ subject }}'", "after the subject"),
        ("fact = '{{ subject }}'", "must print both"),
        ("fcat = 'x'", "did you mean 'fact'"),
        ("relations.parent.nuon = 'x'", "did you mean 'noun'"),
        ("relations.parnet.noun = 'x'", "t.toml:2: unknown relation 'parnet'"),
        ("end = '\u00a0!'", "t.toml:2: a no-break space"),
        ("end = 3", "must be a string"),
        ("end = ", "not valid TOML"),
    ],
)
def test_a_template_that_is_misspelt_or_unsafe_is_refused(tmp_path, refused, study, line, message):
    Path("t.toml").write_text(f"# mine\n{line}\n", "utf-8")
    options = ("--style", "next-state", "--templates", "t.toml", "--out", "c.jsonl")
    assert message in refused("phrase", study.split, *options)


@given(
    st.sampled_from(["O'Neil & Co", "{{ 7*7 }}", "<b>{0}%s", "\ue000sLot1\ue001"])
    | st.text(min_size=1)
)
def test_names_stay_literal(name):
    text, ((start, end),) = Templates().sentence("next-state", [name, name], ["r"])
    assert text == f" {name}'s r is {name}." and text[start:end] == name


def test_a_phrasing_function(tmp_path, study):
    def backwards(walk):
        if len(walk.relations) == 1:
            return [f" {walk.names[1]} is {walk.nouns[0]} to {walk.names[0]}.", " Nothing."]

    split = Split.load(study.split)
    rows = read_jsonl(entailed.phrase(split, style=backwards, out=tmp_path / "c"))
    assert len(rows) == 2 * len(split.train) and rows[0]["style"] == "backwards"
    assert rows[0]["text"][slice(*rows[0]["answers"][0])] == split.entities[rows[0]["path"][0]]
    with pytest.raises(InputError, match="ZeroDivisionError"):
        entailed.phrase(split, style=lambda walk: 1 / 0, out=tmp_path / "d")
    assert [path.name for path in tmp_path.iterdir()] == ["c"]


@pytest.mark.parametrize(
    ("text", "leaks"),
    [
        ("Lee's child is Ann.", True),
        ("So Lee's child is Ann, whose child is Bo.", True),
        (" Bob Lee's child is Ann.", False),
        (" Lee's child is Ann Lee.", False),
        (" Lee's child is Anna.", False),
        (" McLee's child is Ann.", False),
    ],
)
def test_the_scan_for_probe_sentences(tmp_path, text, leaks):
    names = {name: name for name in ("Lee", "Ann", "Bob Lee", "Ann Lee")}
    split = Split(names, (), {Fact("Lee", "child", "Ann"): 1}, ())
    (tmp_path / "c").write_text(f'{{"text": "x"}}\n\n{{"text": "{text}"}}\n')
    if leaks:
        with pytest.raises(InputError, match="c:3: states the held-out fact"):
            check_no_leak(Corpus.load(tmp_path / "c"), split, Templates())
    else:
        assert check_no_leak(Corpus.load(tmp_path / "c"), split, Templates()) is None
