"""Studies of knowledge injection: controls, columns, exposures, checkpoints, bits and shots."""

import csv
import json
import math
from collections import Counter
from pathlib import Path

import datasets
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

import entailed
from finetune.batches import Batches
from finetune.settings import TrainSettings
from kg.graph import Fact, mentioned
from phrasing.tokens.encoder import Example
from probes.summaries.grouping import labels_of

CITIES = ["Oslo", "Lima", "Rome", "Hull"]
ROWS = [
    (f"Person {n}", relation, f"{CITIES[(n + at) % 4]} {relation}", [0, 1, 4][n % 3], "ab"[n % 2])
    for n in range(24)
    for at, relation in enumerate(["city", "club"])
]


@pytest.fixture
def facts(tmp_path):
    with (path := tmp_path / "facts.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("subject", "relation", "object", "Count", "Batch"), *ROWS])
    return path


@pytest.fixture
def split(facts):
    return entailed.split(entailed.import_graph(facts), held_out=0.25)


def test_a_graph_with_no_constraint_gets_controls_and_keeps_its_columns(cli, facts):
    cli("import", facts, "--map", "city=town", "--map", "club=^member", "--out=graph")
    shown = cli("split", "graph", "--held-out=0.25", "--out=split")
    assert "36 training facts and 12 controls" in shown.out and "follow from nothing" in shown.out
    split = entailed.Split.load("split")
    assert split.has_controls and set(split.held_out.values()) == {0}
    assert split.columns[Fact("Person 2", "town", "Rome city")] == {"Count": "4", "Batch": "a"}
    assert split.columns[Fact("Hull club", "member", "Person 2")]["Count"] == "4"
    cli("export", "split", "--format=hf", "--config=questions", "--out=d")
    assert "are controls" in Path("d/README.md").read_text() and not Path("d/paths").exists()
    assert not any(b"Batch" in path.read_bytes() for path in Path("d").rglob("*.json*"))


@given(st.integers(0, 999), st.floats(0.1, 0.5))
def test_controls_are_their_share_and_none_is_restated_by_a_training_fact(seed, share):
    family = entailed.world("family", entities=40, seed=seed)
    split = entailed.split(entailed.Graph(family.entities, family.facts), held_out=share, seed=seed)
    assert abs(len(split.held_out) - share * len(family.facts)) <= 2
    joined = {frozenset(fact[::2]) for fact in split.train}
    assert joined.isdisjoint(frozenset(fact[::2]) for fact in split.held_out)


def test_biographies_have_their_entropy_and_some_subjects_are_never_seen():
    graph = entailed.world("biographies", entities=3000)
    for relation, entropy in graph.source["entropy"].items():
        counts = Counter(fact.object for fact in graph.facts if fact.relation == relation)
        found = -sum(n / 3000 * math.log2(n / 3000) for n in counts.values())
        assert found == pytest.approx(entropy, abs=0.03)
    assert graph.entities["Oslo"] == "Oslo" and " " in graph.entities["p0000"]
    split = entailed.split(graph, held_out=0.2)
    assert len({fact.subject for fact in split.held_out} - mentioned(split.train)) == 150


def test_renaming_keeps_numbers_and_categories_but_no_free_text(tmp_path):
    rows = [f"Ann {n},knows,Bo {n},{n},{'xy'[n % 2]},http://w.org/Ann_{n}" for n in range(6)]
    (path := tmp_path / "t.csv").write_text("\n".join(["subject,relation,object,n,k,url", *rows]))
    graph = entailed.import_graph(path, rename=True)
    assert [set(graph.columns[fact]) for fact in graph.facts] == [{"n", "k"}] * 6


@pytest.mark.parametrize("style", ["varied", "next-state"])
def test_exposures_follow_the_column_and_are_recorded(split, study, tmp_path, style):
    corpus = entailed.phrase(split, style=style, weight_column="count", out=tmp_path / "c")
    model = entailed.finetune(corpus, model=study.base, out=tmp_path / "m", steps=30, batch_size=99)
    result = entailed.probe(split, model=model, by="count", typed=True)
    frame = result.to_pandas()
    frame = frame[frame["part"] == "train"]
    assert frame["columns.exposures"].sum() == 30 * 99
    means = frame.groupby("columns.count")["columns.exposures"].mean()
    assert means[0] == 0 and means[4] / means[1] == pytest.approx(4, rel=0.1)
    assert list(result.metrics["by_column"]["count"]) == ["0", "1", "4"]
    assert set(result.metrics["parts"]) == {"trained", "reworded", "controls", "unseen_subjects"}


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--weight-column=cuont", "did you mean 'Count'"),
        ("--weight-column=batch", "has 'a' there, and needs one number"),
        ("--schedule=batch=a", "expected COLUMN=VALUE:FIRST-LAST"),
        ("--schedule=batch=a:9-2", "expected COLUMN=VALUE:FIRST-LAST"),
        ("--schedule=batch=c:1-2", "unknown value 'c'"),
    ],
)
def test_a_bad_column_or_schedule_is_named(refused, facts, flag, message):
    assert message in refused("phrase", facts, "--style=varied", "--out=c", flag)


SPANS = st.lists(st.tuples(st.integers(1, 12), st.integers(0, 12)), max_size=2)


@given(st.lists(SPANS, max_size=6), st.integers(0, 9))
def test_a_sentence_is_met_only_in_its_steps(spans, seed):
    steps = [(), *(tuple((first, first + more) for first, more in own) for own in spans)]
    examples = [Example((at, 1), (False, True)) for at in range(len(steps))]
    batches = Batches(examples, [1] * len(steps), TrainSettings(batch_size=16), seed, steps)
    for step in (*range(1, 27), 3):
        due = {at for at, own in enumerate(steps) if not own or any(a <= step <= b for a, b in own)}
        assert set(batches.rows(step)) == due


def test_a_gap_in_the_schedule_is_refused_before_training(cli, refused, facts, study):
    rules = ["--schedule=batch=a:1-2", "--schedule=batch=b:5-"]
    cli("phrase", facts, "--style=next-state", "--out=c", *rules)
    line = refused("finetune", "c", "--model", study.base, "--out=m", "--steps=6")
    assert "no fact to train on at step 3" in line


def test_kept_checkpoints_change_nothing_and_give_a_curve(cli, facts, study):
    cli("phrase", facts, "--style=next-state", "--schedule=batch=b:3-", "--out=c")
    command = ("finetune", "c", "--model", study.base, "--steps=5", "--lr=0.01")
    cli(*command, "--out=plain")
    cli(*command, "--out=m", "--keep-every=1")
    cli(*command, "--out=m", "--keep-every=2", "--force")
    assert sorted(p.name for p in Path("m/checkpoints").iterdir()) == ["step-2", "step-4", "step-5"]
    usual, last = (load_file(f"{f}/model.safetensors") for f in ("plain", "m/checkpoints/step-5"))
    assert all(value.equal(last[key]) for key, value in usual.items())
    shown = cli("probe", facts, "--model=m/checkpoints", "--by=batch", "--out=curve")
    assert "batch b" in shown.out and Path("curve/curve.svg").exists()
    rows = list(csv.DictReader(Path("curve/curve.csv").read_text().splitlines()))
    assert [row["step"] for row in rows if row["group"] == "all"] == ["2", "4", "5"]
    early = entailed.ProbeResult.load("curve/probe-1").to_pandas()
    met = early.groupby("columns.batch")["columns.exposures"].sum()
    assert (met["a"], met["b"]) == (2 * 32, 0)
    assert early["log_prob"].tolist() == pytest.approx(
        entailed.probe(facts, model="m/checkpoints/step-2").to_pandas()["log_prob"].tolist()
    )


def test_bits_are_the_baseline_minus_the_loss(split, study, tmp_path):
    corpus = entailed.phrase(split, style="next-state", out=tmp_path / "c")
    model = entailed.finetune(corpus, model=study.base, out=tmp_path / "m", steps=300, lr=1e-2)
    result = entailed.probe(split, model=model, facts="train")
    bits, weights = result.metrics["bits"], AutoModelForCausalLM.from_pretrained(model)
    assert bits["baseline"] == pytest.approx(2, abs=0.1)
    assert bits["loss"] == pytest.approx(
        -sum(q["log_prob"] for q in result.queries) / 36 / math.log(2)
    )
    assert bits["stored"] == pytest.approx(36 * (bits["baseline"] - bits["loss"]))
    assert bits["per_parameter"] == bits["stored"] / weights.num_parameters() > 0
    assert entailed.probe(split, model=study.base).metrics["bits"]["stored"] == 0


def test_numbers_are_binned_in_order_and_zero_stands_alone():
    labels = labels_of([str(n) for n in range(100)] + [""])
    assert labels["0"] == "0" and labels["1"].startswith("1 to") and labels[""] == "(blank)"
    assert labels["99"].endswith("to 99") and len(set(labels.values())) == 8
    assert list(labels_of(["10", "9"]).values()) == ["9", "10"]


def test_shots_never_give_the_answer_away(refused, split, facts, study):
    asked = {"shots": 3, "facts": "held-out", "templates": "possessive"}
    for query in entailed.probe(split, model=study.base, **asked).queries:
        *shots, asked = query["prompt"].split(".")
        assert len(shots) == 3 and query["subject"] + "'s" in asked
        assert not any(query["object"] in s or query["subject"] + "'" in s for s in shots)
        assert all(query["relation"] in shot for shot in shots)
    assert "ask for fewer" in refused(
        "probe", facts, "--model", study.base, "--shots=30", "--out=p"
    )


def test_a_notebook_gives_objects_and_gets_objects(split, study, facts, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = AutoModelForCausalLM.from_pretrained(study.base)
    before = {key: value.clone() for key, value in model.state_dict().items()}
    rows = datasets.Dataset.from_dict({"text": [" Ann's city is Oslo.", " Bo's city is Lima."]})
    out = entailed.finetune(rows, model=model, out="m", steps=2)
    assert all(value.equal(before[key]) for key, value in model.state_dict().items())
    assert "torch" in json.loads((out / "finetune.json").read_text())["versions"]
    probes = [entailed.probe(split, model=each) for each in (study.base, out)]
    assert "Never seen" in entailed.report(probes).read_text()
    recipe = {
        "seeds": [0, 1],
        "split": {"held_out": 0.25},
        "model": {"name": study.base},
        "train": {"steps": 4, "probe_every": 2},
        "probe": {"by": ["batch"], "typed": True, "train_limit": 12},
        "arms": {"next-state": {}, "weighted": {"style": "varied", "weight_column": "count"}},
    }
    run = entailed.run(recipe, graph=entailed.import_graph(facts))
    assert {"controls_accuracy", "unseen_subjects_confidence", "bits_stored"} <= set(run.rows[1])
    first = run.differences[0]
    assert (first["arm"], first["minus"]) == ("weighted", "next-state") and 0 < first[
        "p_value"
    ] <= 1
    assert len((run.folder / "differences.csv").read_text().splitlines()) == 3
    assert set(run.to_pandas()["part"]) == {"train", "held-out", "reworded/train"}
    page = entailed.report(run).read_text()
    assert "Accuracy by exposures" in page and "inference" not in page


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: entailed.split(5), "graph must be Graph | path, not int"),
        (lambda: entailed.world("family", entities="9"), "entities must be int, not str"),
        (lambda: entailed.finetune({"a": 1}, model="m", out="o"), "corpus must be a path"),
        (lambda: entailed.report([3]), "folders must be"),
        (lambda: entailed.probe("ferries", model=3), "model must be a name or a folder"),
    ],
)
def test_a_wrong_type_gets_our_own_error(call, message):
    with pytest.raises(entailed.InputError) as raised:
        call()
    assert message in str(raised.value)


def test_an_error_of_run_names_a_key_and_not_a_flag(refused, study):
    line = refused("run", "quickstart", f"--set=model={study.base}", "--set=held_out=2.0")
    assert "split.held_out is a share" in line
