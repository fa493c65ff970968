"""What an earlier version stored still opens: `released/` holds its folders as it wrote them."""

import json
import shutil
import tarfile
from pathlib import Path

import pytest

import entailed
from tests.released import store

RELEASED = Path(store.__file__).parent


def test_a_run_of_format_1_opens_resumes_and_reports(tmp_path):
    shutil.copytree(RELEASED / "format-1", old := tmp_path / "old")
    done = old / "run" / "next-state" / "seed-0"
    stored = entailed.ProbeResult.load(done / "held-out")
    assert set(entailed.Split.load(done / "split").facts) == set(
        entailed.Graph.load(done / "graph").facts
    )
    again = entailed.probe(done / "split", model=done / "model")
    assert [q["rank"] for q in again.queries] == [q["rank"] for q in stored.queries]

    with pytest.raises(entailed.InputError, match=r"train\.tie = False, not True"):
        entailed.run(old / "recipe.toml", out=old / "run", set={"tie": True})
    run = entailed.run(old / "recipe.toml", out=old / "run")
    assert [row["arm"] for row in run.rows] == ["untrained", "next-state", "compositional"]
    assert run.rows[1]["mrr"] == stored.metrics["mrr"] and run.report.exists()
    record = json.loads((old / "run/compositional/seed-0/model/finetune.json").read_text())
    assert record["resumed_from"] == 2


@pytest.fixture(params=sorted(RELEASED.glob("*.tar.xz")), ids=lambda path: path.name[:7])
def stored(request, tmp_path, monkeypatch):
    """The working folder holds what `released/store.py` made with one release."""
    with tarfile.open(request.param) as packed:
        packed.extractall(tmp_path, filter="data")
    for path in tmp_path.rglob("*.json"):
        text = path.read_text("utf-8")
        path.write_text(text.replace(store.HOME.as_posix(), tmp_path.as_posix()), "utf-8")
    monkeypatch.chdir(tmp_path)


def test_graphs_splits_and_corpora_open_whole(stored):
    graph, split = entailed.Graph.load("graph"), entailed.Split.load("split")
    assert len(graph.facts) == 15 and set(split.facts) == set(graph.facts)
    assert split.hash == json.loads(Path("split/split.json").read_text())["hash"]
    entailed.finetune("corpus.jsonl", model="base", out="again", steps=1)
    asked = entailed.probe("split", model="again", facts="train")
    assert asked.metrics["trained_on"] == len(split.train)
    assert all(query["prompt"].startswith(" The ") for query in asked.queries)
    entailed.export("split", format="hf", out="dataset", force=True)


def test_each_model_is_asked_in_its_own_wording_and_scores_as_it_did(stored):
    for folder in Path().glob("probe-*"):
        before, model = entailed.ProbeResult.load(folder), folder.name.removeprefix("probe-")
        now = entailed.probe("split", model=model, facts="train", chat="taught" in model)
        for old, new in zip(before.queries, now.queries, strict=True):
            assert (new["prompt"], new["continuation"]) == (old["prompt"], old["continuation"])
            assert new["log_prob"] == pytest.approx(old["log_prob"], abs=1e-3)
        assert entailed.report(folder).exists()
    assert not Path("taught").exists() or entailed.report("taught").exists()


def test_a_taught_folder_answers_is_checked_and_is_left_as_it_is(stored):
    for folder in Path().glob("taught*"):
        weights = (folder / "model.safetensors").read_bytes()
        assert isinstance(entailed.chat(folder, "Who is Ann's boss?", max_tokens=4), str)
        assert entailed.report(folder).exists()
        assert (folder / "model.safetensors").read_bytes() == weights
    if Path("taught/facts.json").exists():
        checked = (
            entailed.check_reply("taught", "Who is Ann's boss?", f"Ann's boss is {name}.").status
            for name in ("Bo", "Di")
        )
        assert list(checked) == ["confirmed", "withheld"]
    if Path("run-teach").exists():
        assert entailed.report("run-teach").exists()
        assert [row["arm"] for row in entailed.run("run-teach").rows] == ["untrained", "teach"]


def test_a_model_still_knows_what_its_base_was_trained_on(stored):
    assert entailed.probe("split", model="model").metrics["trained_on"] == 2
    assert entailed.probe("split", model="adapter").metrics["trained_on"] == 0


def test_a_finished_finetune_is_not_trained_again(stored):
    before = Path("adapter/finetune.json").read_bytes()
    entailed.finetune("corpus.jsonl", model="base", out="adapter", steps=2, lr=0.01, lora=2)
    assert Path("adapter/finetune.json").read_bytes() == before


def test_a_run_resumes_from_its_folder_on_the_split_and_in_the_wordings_it_began_with(stored):
    Path("recipe.toml").unlink()
    rows = entailed.run("run").rows
    assert len(rows) == 3 and len({row["split_hash"] for row in rows}) == 1
    first, second = (
        [q["prompt"] for q in entailed.ProbeResult.load(f"run/{arm}/seed-0/reworded/train").queries]
        for arm in ("next-state", "compositional")
    )
    assert first == second and entailed.run("run").rows == rows


def test_a_repeated_command_keeps_the_defaults_that_its_run_began_with(stored):
    look_up = " If you look up {{ subject }}, the {{ noun }} listed is {{ object }}{{ end }}"
    is_first = json.loads(Path("run/run.json").read_text())["format"] == 1
    same = {"reworded": look_up} if is_first else {}
    entailed.run("recipe.toml", out="run", set=same, only="next-state")
    rows = entailed.run("recipe.toml", out="run", set=same, only="untrained").rows
    assert len(rows) == 2 and len({row["split_hash"] for row in rows}) == 1
    with pytest.raises(entailed.InputError, match=r"steps = 2, not 3; .*`entailed run run`"):
        entailed.run("recipe.toml", out="run", set=same | {"steps": 3}, only="next-state")
    with pytest.raises(entailed.InputError, match="takes no --set"):
        entailed.run("run", set={"steps": 3})


@pytest.mark.parametrize(
    ("text", "cause"),
    [('{"format": 9}', "has format 9"), ('{"format": 1}', "is damaged"), ("{}", "format None")],
)
def test_a_newer_or_damaged_record_is_refused(tmp_path, text, cause):
    (tmp_path / "run.json").write_text(text)
    with pytest.raises(entailed.InputError, match=cause):
        entailed.run(tmp_path)
