"""Curricula, self-training, the controls, and what a report says of each."""

import math
import shutil
from pathlib import Path

import pytest

import entailed
from entailed.studies.facts import rounds
from finetune.models.sources.loading import load_model
from finetune.models.sources.model_ref import ModelRef
from kg.graph import Fact
from kg.split import Split
from phrasing.content.remedies import REMEDIES
from phrasing.sentences.templates import Templates
from probes.general_text import read_pieces
from probes.self_training import choose, guess
from tests import plain
from tests.helpers import load_recipe

RECIPE = """
seeds = [0]
graph = {world = "periodicity", period = 3, entities = 30}
split = {held_out = 0.2}
model = {architecture = "transformer", width = 32, layers = 1}
train = {steps = 200, batch_size = 64, lr = 0.02, loss = "answers", tie = true, probe_every = 50}
[arms.compositional]
[arms.oracle]
phrase = {style = "compositional", oracle = true}
[arms.self]
phrase = {style = "best", length = 3}
rounds = {count = 2, self_training = true, curriculum = true, confidence = 0.3}
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rounds")
    (folder / "r.toml").write_text(RECIPE)
    return entailed.run(folder / "r.toml", out=folder / "run")


def facts_in(corpus):
    return {Fact(*row["path"]) for row in plain.read_jsonl(corpus) if len(row["path"]) == 3}


@pytest.mark.xdist_group("rounds")
def test_only_the_oracle_is_given_the_held_out_facts_and_it_is_labelled(run):
    rows = {row["arm"]: row for row in run.rows}
    assert [row["control"] for row in run.rows] == ["untrained", "", "oracle", ""]
    assert rows["oracle"]["accuracy"] == 1 and rows["compositional"]["accuracy"] < 0.5
    held_out = set(Split.load(run.folder / "self/seed-0/split").held_out)
    assert held_out < facts_in(run.folder / "oracle/seed-0/corpus.jsonl")
    assert not held_out & facts_in(run.folder / "self/seed-0/rounds/1/corpus.jsonl")
    page = run.report.read_text("utf-8")
    assert "oracle (a ceiling)" in page and "self minus compositional" in page
    assert "oracle less" not in page and "less oracle" not in page


@pytest.mark.xdist_group("rounds")
def test_a_round_adds_what_the_last_model_guesses_from_the_training_side_alone(run):
    job, row = run.folder / "self/seed-0", run.rows[-1]
    split, first = Split.load(job / "split"), ModelRef(str(job / "rounds/1/model"))
    asked = (Templates.load("symbolic"), split.entities, split.train, 0.3, True)
    guesses = set(guess(load_model(first).eval(), first.tokenizer(), *asked))
    before, after = (facts_in(job / f"rounds/{n}/corpus.jsonl") for n in (1, 2))
    assert guesses and {fact for fact in after - before if fact.relation == "A"} == guesses
    assert row["guesses"] == len(guesses)
    assert row["false_guesses"] == len(guesses - set(split.held_out))
    lengths = [plain.read_jsonl(job / f"rounds/{n}/corpus.jsonl")[-1]["path"] for n in (1, 2)]
    assert [len(path) // 2 for path in lengths] == [2, 3]
    assert row["steps"] == 200 and row["model"].startswith("transformer from scratch")


@pytest.mark.xdist_group("rounds")
def test_rounds_resume_to_the_same_weights(run, tmp_path):
    job = shutil.copytree(run.folder, tmp_path / "run") / "self/seed-0"
    for stage in ("model", "rounds/2", "held-out", "train"):
        shutil.rmtree(job / stage)
    entailed.run(run.folder.parent / "r.toml", out=tmp_path / "run")
    weights = "self/seed-0/model/model.safetensors"
    assert (tmp_path / "run" / weights).read_bytes() == (run.folder / weights).read_bytes()


@pytest.mark.parametrize("key", ["steps", "tokens"])
def test_rounds_share_the_budget_exactly(key, tmp_path):
    changes = {key: 1003, "count": 4, "curriculum": True, "length": 8}
    planned = rounds.plan(load_recipe("quickstart", None, changes).arms[-1].settings, tmp_path, 0)
    assert sum(getattr(each.settings.train, key) for each in planned) == 1003
    assert [each.settings.phrase.length for each in planned] == [2, 4, 6, 8]
    assert len({each.seed for each in planned}) == 4


def test_guesses_are_confident_new_and_keep_a_relations_shape():
    facts = [Fact("a", "r", "b"), Fact("b", "r", "c")]
    odds = {
        "a": {"b": 0.05, "a": 0.95},
        "c": {"b": 0.7, "c": 0.2, "a": 0.095, "d": 0.005},
        "d": {"a": 0.08, "c": 0.92},
        "e": {"a": 0.5, "d": 0.5},
    }
    scores = {s: {o: math.log(p) for o, p in each.items()} for s, each in odds.items()}
    assert dict(choose(scores, facts, 0.9, True)) == {("c", "r", "a"): pytest.approx(0.95)}
    assert set(dict(choose(scores, facts, 0.9, False))) == {("a", "r", "a"), ("d", "r", "c")}


@pytest.mark.parametrize(
    ("pair", "cause"),
    [
        ("self_training=true", "rounds.count"),
        ("remedies=reverse", "reversed"),
        ("chat=true", "train.steps = 0"),
        ("count=5000", "more rounds than steps"),
    ],
)
def test_bad_settings_are_refused_before_any_work(refused, pair, cause):
    assert cause in refused("run", "quickstart", "--set", pair)


def test_in_context_shows_the_premises_and_never_the_answer(study):
    split = entailed.split(entailed.world("grandparents", entities=12), relations="grandparent")
    model, tokenizer = load_model(source := ModelRef(str(study.base))).eval(), source.tokenizer()
    found = entailed.probe(split, model=study.base, templates="possessive", premises=True)
    for query in found.queries:
        (middle,) = (o for s, r, o in split.train if (s, r) == (query["subject"], "parent"))
        a, b, c = (split.entities[e] for e in (query["subject"], middle, query["object"]))
        assert query["prompt"] == f" {a}'s parent is {b}. {b}'s parent is {c}. {a}'s grandparent is"
        expected = plain.score(model, tokenizer, query["prompt"], query["continuation"])
        assert query["log_prob"] == pytest.approx(expected, abs=1e-3)


def test_the_price_and_the_second_wording(cli, study):
    Path("text.txt").write_text("It rained all day, even in Zürich.\n\nThe end.\n", "utf-8")
    changes = {"model": str(study.base), "steps": 4, "seeds": 0, "trim_vocabulary": False}
    changes |= {"general_text": "text.txt", "reworded": "unseen", "count": 2, "lora": 2}
    run = entailed.run(
        "quickstart", graph=study.graph, set=changes | {"relations": "child"}, out="run"
    )
    before, _, after = run.rows
    model, tokenizer = load_model(source := ModelRef(str(study.base))).eval(), source.tokenizer()
    pieces = [" It rained all day, even in Zürich.", " The end."]
    nats = -sum(plain.score(model, tokenizer, "Text:", piece) for piece in pieces)
    assert before["general_bits"] == pytest.approx(nats / math.log(2) / 45, abs=1e-4)
    assert after["general_rise"] == after["general_bits"] - before["general_bits"] != 0
    assert after["seconds"] >= before["seconds"] == 0 and "reworded_accuracy" in after
    (query, *_) = plain.read_jsonl(run.folder / "next-state/seed-0/reworded/train/queries.jsonl")
    assert query["prompt"].startswith(" If you look up") and len(read_pieces("shipped")) > 20
    assert "bits a byte" in run.report.read_text("utf-8")


@pytest.mark.parametrize("name", ["converse", "llm"])
def test_every_remedy_trains_on_the_same_budget(name, study, tmp_path):
    small = {"seeds": 0, "graph.entities": 15, "tokens": 600, "batch_size": 8, "train_limit": 2}
    if name == "llm":
        small |= {"world": "family", "model": str(study.base), "general_text": None}
    rows = entailed.run(f"remedies-{name}-small", out=tmp_path, set=small | {"reworded": None}).rows
    assert {row["arm"] for row in rows} >= set(REMEDIES) - {"reversed", "hop-by-hop"}
    for row in (row for row in rows if row["steps"]):
        folders = rounds.model_folders(tmp_path / row["arm"] / "seed-0")
        logs = [[0, *(x["tokens"] for x in plain.read_jsonl(f / "train.jsonl"))] for f in folders]
        # Each round stops at the first step that reaches its share.
        assert all(log[-2] < 600 / len(logs) <= log[-1] for log in logs)
        assert row["tokens"] == sum(log[-1] for log in logs)
    assert sorted(row["control"] for row in rows if row["control"]) == [
        "in-context",
        "oracle",
        "untrained",
    ]


@pytest.mark.parametrize("name", ["periodicity", "depth"])
def test_the_recipes_of_periodicity_and_depth_have_splits_and_a_best_arm(name):
    short = {"seeds": 0, "tokens": 5000}
    rows = entailed.run(f"remedies-{name}-small", only="best", dry_run=True, set=short).rows
    assert len(rows) == {"periodicity": 3, "depth": 1}[name]
    assert all(row["tokens"] >= 5000 for row in rows)
