import csv
import json
import re
from pathlib import Path

import pandas
import pytest

import entailed
from entailed import Graph
from entailed.runs import recipe
from entailed.runs.launch import slots
from kg.common.settings import flatten
from tests import plain
from tests.helpers import load_recipe

RECIPE = """
seeds = [0, 1]
graph = {{ world = "family", entities = 10 }}
split = {{ relations = ["child"], held_out = 0.3 }}
model.name = '{base}'
train = {{ steps = 4, lr = 0.01, probe_every = 2 }}
[arms.next-state]
[arms.compositional]
"""


@pytest.fixture
def toml(tmp_path, study):
    def write(more=""):
        (tmp_path / "r.toml").write_text(RECIPE.format(base=study.base) + more)
        return tmp_path / "r.toml"

    return write


def results(folder):
    with Path(folder, "results.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def stamps(folder):
    stages = (path for path in Path(folder).glob("*/seed-*/**/*") if path.is_file())
    return {
        path: path.stat().st_mtime_ns for path in stages if path.name not in (".lock", "job.json")
    }


def test_a_study_runs_resumes_and_grows(cli, refused, toml):
    shown = cli("run", toml(), "--out", "o", "--only", "compositional").out
    assert "compositional" in shown and len(results("o")) == 2
    Path("o/compositional/seed-1/train/metrics.json").unlink()
    before = {p: t for p, t in stamps("o").items() if "seed-1/train" not in p.as_posix()}
    cli("run", toml(), "--out", "o")
    assert before.items() <= stamps("o").items()
    rows = results("o")
    assert [row["arm"] for row in rows[::2]] == ["untrained", "next-state", "compositional"]
    assert len({(row["seed"], row["split_hash"]) for row in rows}) == 2
    assert len({row["split_hash"] for row in rows}) == 2 and all(row["revision"] for row in rows)
    queries = plain.read_jsonl(Path("o/compositional/seed-1/train/queries.jsonl"))
    assert float(rows[-1]["train_accuracy"]) == sum(q["correct"] for q in queries) / len(queries)
    assert "train.lr = 0.01, not 0.5" in refused("run", toml(), "--out", "o", "--set", "lr=0.5")
    assert "`seeds`" in refused("run", toml(), "--out", "o", "--set", "seeds=[0]")

    page = Path("o/report.html").read_text("utf-8")
    for part in ("compositional minus next-state", "[training fact]", ", whose ", "<td>tied"):
        assert part in page
    assert re.findall(r'(?:src|href)="(.{5})', page) == ["data:"] * page.count("<img")
    Path("o").rename("moved")
    assert entailed.report("moved").read_text("utf-8") == page

    cli("run", toml(), "--out", "moved", "--set", "seeds=5", "--only", "untrained", "--force")
    assert [path.as_posix() for path in Path("moved").glob("*/seed-*")] == [
        "moved/untrained/seed-5"
    ]


def test_arms_of_ones_own(toml, tmp_path):
    (tmp_path / "mine.py").write_text("def f(walk): return ' '.join(('', *walk.names))")
    (tmp_path / "t.toml").write_text('relations.child.noun = "kid"')
    (tmp_path / "0.jsonl").write_text('{"text": " Ready made."}\n')
    path = toml(
        '[arms.function]\nphrase.function = "mine.py:f"\n'
        '[arms.ready]\nphrase.corpus = "{seed}.jsonl"\n'
        '[arms.worded]\nphrase = { style = "next-state", templates = "t.toml" }\n'
    )
    arms = ["function", "ready", "worded"]
    run = entailed.run(path, out=tmp_path / "o", only=arms, set={"seeds": [0]})
    assert [row["arm"] for row in run.rows] == arms and "Ready made." in run.report.read_text(
        "utf-8"
    )
    assert "'s kids is" in (run.folder / "worded/seed-0/held-out/queries.jsonl").read_text()
    (tmp_path / "mine.py").write_text("def f(walk): return ' Changed it.'")
    with pytest.raises(entailed.InputError, match=r"phrase\.function"):
        entailed.run(path, out=tmp_path / "o", set={"seeds": [0]})


def test_a_corpus_that_states_a_held_out_fact_is_refused(refused, toml, study):
    names, facts = (graph := Graph.load(study.graph)).entities, graph.facts
    lines = (json.dumps({"text": f" {names[s]}'s {r} is {names[o]}."}) for s, r, o in facts)
    Path("all.jsonl").write_text("\n".join(lines))
    path = toml('[arms.leaky]\nphrase.corpus = "all.jsonl"\n')
    message = refused("run", path, "--graph", study.graph, "--only", "leaky", "--out", "o")
    assert re.search(r"all.jsonl:\d+: states the held-out fact", message)


def test_names_stay_text_in_the_report_and_the_table(toml, study, tmp_path):
    graph = Graph.load(study.graph)
    hostile = Graph({e: f"<script>{e}" for e in graph.entities}, graph.facts, graph.constraints)
    run = entailed.run(
        toml(), out=tmp_path / "o", graph=hostile, only="next-state", set={"seeds": 0}
    )
    page = run.report.read_text("utf-8")
    assert "&lt;script&gt;" in page and "<script" not in page
    stored = run.folder / "next-state/seed-0/model/finetune.json"
    stored.write_text(json.dumps(json.loads(stored.read_text()) | {"model": "=1+1"}))
    entailed.run(toml(), out=tmp_path / "o", graph=hostile, only="next-state", set={"seeds": 0})
    assert results(run.folder)[0]["model"] == "'=1+1"


def test_sweeps_and_overrides():
    def arms(**overrides):
        return {arm.name: arm.settings for arm in load_recipe("llm-inverse", None, overrides).arms}

    swept = arms()
    assert len(swept) == 7 and swept["next-state,lr=0.0003"].train.lr == 3e-4
    fixed = arms(lr=0.5, tokens=99, **{"arms.next-state.train.lora": 4})
    assert list(fixed) == ["untrained", "next-state", "compositional"]
    assert not fixed["untrained"].trains and fixed["compositional"].train.steps is None
    assert [fixed[arm].train.lora for arm in ("next-state", "compositional")] == [4, 0]
    assert "untrained,name=b" in arms(**{"sweep.model.name": ["a", "b"]})


_QUESTION = ("graph.world", "graph.wikidata", "split.constraints", "split.relations", "task.family")
_QUESTION += ("phrase.style", "phrase.remedies", "phrase.oracle", "train.tie", "model.kind")


@pytest.mark.parametrize("name", recipe.shipped())
def test_every_shipped_recipe_prints_as_one_file_and_asks_what_its_twin_does(cli, name):
    loaded, printed = load_recipe(name), cli("recipes", name).out
    Path("copy.toml").write_text(printed)
    copy = load_recipe("copy.toml")
    assert (copy.arms, copy.seeds, copy.kind) == (loaded.arms, loaded.seeds, loaded.kind)
    assert "extends" not in printed and copy.description == loaded.description != ""
    if name.endswith("-small"):
        twin = load_recipe(name.removesuffix("-small"))
        full = {arm.name.partition(",")[0]: arm.settings for arm in twin.arms}
        for arm, small in loaded.arms:
            small, large = (flatten(s.model_dump()) for s in (small, full[arm.partition(",")[0]]))
            assert [small.get(key) for key in _QUESTION] == [large.get(key) for key in _QUESTION]


def test_a_recipe_extends_others(refused):
    Path("sub").mkdir()
    Path("sub/base.toml").write_text(
        'extends = "quickstart"\n[phrase]\ntemplates = "words.toml"\n[train]\ntokens = 99'
    )
    Path("mine.toml").write_text(
        'extends = "sub/base.toml"\ndrop = ["arms.next-state", "train.lr"]\n'
        '[arms]\nlonger = { style = "compositional", length = 3 }'
    )
    arms = dict(load_recipe("mine.toml").arms)
    assert list(arms) == ["untrained", "compositional", "longer"]
    train, phrase = arms["longer"].train, arms["longer"].phrase
    assert (train.steps, train.tokens, train.lr, train.weight_decay) == (None, 99, 1e-4, 1)
    assert phrase.templates == str(Path("sub/words.toml").resolve())
    for text, cause in [
        ('extends = "mine.toml"', "extends itself"),
        ('extends = "quikstart"', "mine.toml: unknown recipe 'quikstart'; did you mean"),
        ('extends = "quickstart"\ndrop = "sweep"', "has no sweep"),
        ("extends = 1", "must be a name"),
    ]:
        Path("mine.toml").write_text(text)
        assert cause in refused("run", "mine.toml")


def test_a_report_leaves_its_figures_and_table_as_files(cli):
    sets = ("steps=2", "seeds=[0,1]", "entities=20", "probe_every=0", "sweep.lr=[0.01,0.02]")
    cli("run", "monoid-inverse-small", "--out=o", *(f"--set={each}" for each in sets))
    rows, means = (pandas.read_csv(f"o/{name}.csv") for name in ("results", "report-files/table"))
    assert list(rows["train.lr"].fillna(0)) == [0, 0] + [0.01, 0.01, 0.02, 0.02] * 2
    expected = rows.groupby("arm", sort=False)["mrr"].mean()
    assert list(means["mrr"]) == pytest.approx(list(expected)) and set(means["seeds"]) == {2}
    written = {path.name for path in Path("o/report-files").iterdir()}
    assert {
        f"{n}.{kind}" for n in ("accuracy", "along-the-sweep") for kind in ("svg", "pdf")
    } < written
    assert Path("o/report-files/accuracy.pdf").read_bytes().startswith(b"%PDF")
    assert r"95\% interval" in Path("o/report-files/table.tex").read_text()
    for name in ("accuracy", "along-the-sweep", "over-training"):
        drawn = Path(f"o/report-files/{name}.svg").read_text()
        assert "#d55e00" in drawn and "#0072b2" in drawn and "#009e73" not in drawn
    page = Path("o/report.html").read_text()
    assert "cascade" not in page and "train.beta1" not in page and "train.weight_decay" in page


@pytest.mark.parametrize("name", [n for n in recipe.shipped() if n.startswith(("quick", "llm"))])
def test_every_recipe_for_a_pretrained_model_runs(name, study, tmp_path):
    small = {"model": str(study.base), "steps": 1, "lr": 1e-3, "seeds": 0, "graph.entities": 12}
    if name != "quickstart":
        shapes = {"inverse": "succession", "converse": "family", "composition": "grandparents"}
        small["world"] = shapes[name.split("-")[1]]
    run = entailed.run(name, out=tmp_path, set={**small, "train_limit": 2})
    arms = ["untrained", "next-state", "compositional"]
    arms += ["no-shortcuts"] * (name in ("llm-composition", "llm-composition-small"))
    assert [row["arm"] for row in run.rows] == arms


def test_a_dry_run_counts_tokens_without_weights(cli, toml, study, tmp_path, monkeypatch):
    options = {"only": "next-state", "set": {"seeds": 0, "trim_vocabulary": True, "lora": 2}}
    real = entailed.run(toml(), out=tmp_path / "o", **options).rows[0]
    monkeypatch.setattr("transformers.PreTrainedModel.from_pretrained", None)
    assert entailed.run(toml(), dry_run=True, **options).rows[0]["tokens"] == real["tokens"]
    assert "6 jobs" in cli("run", toml(), "--dry-run").out and not Path("runs").exists()
    small = {"model": str(study.base), "steps": 2, "seeds": 0, "graph.entities": 12}
    assert len(entailed.run("llm-composition-small", dry_run=True, set=small).rows) == 4


def test_jobs_get_their_own_gpus(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6,7")
    assert [slot["CUDA_VISIBLE_DEVICES"] for slot in slots(3, 2, 4)] == ["4,5", "6,7", "4,5"]


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("--set train.stpes=1", "did you mean 'train.steps'?"),
        ("--set steps=many", "train.steps = 'many'"),
        ("--set precision=bf16", "train.precision or probe.precision"),
        ("--set steps", "KEY=VALUE"),
        ("--set seeds=[1,1]", "repeats a seed"),
        ("--set sweep.lr=1", "must list"),
        ("--set arms.mine.lr=1", "needs one of phrase.style"),
        ("--set arms.=x.lr=1", "unknown key"),
        ("--set split.relations=[parent,chld]", "did you mean 'child'?"),
        ("--set model=./no/such/folder", "cannot be loaded"),
        ("--set templates=nothing.toml", "nothing.toml: no such file"),
        ("--set lr=1e30 --only next-state", "next-state, seed 0: "),
        ("--only compsitional", "did you mean 'compositional'?"),
        ("--graph nothing", "not a graph folder"),
    ],
)
def test_bad_input(refused, toml, extra, message):
    assert message in refused("run", toml(), "--out", "o", *extra.split())


def test_recipes_are_listed_and_printed(cli, refused):
    assert re.search("llm-converse.*NAME-small", cli("recipes").out, re.DOTALL)
    Path("copy.toml").write_text(cli("recipes", "quickstart").out)
    assert load_recipe("copy.toml").arms == load_recipe("quickstart").arms
    assert "did you mean 'quickstart'?" in refused("run", "quikstart")
