"""What an earlier version stored still opens: `released/` holds its folders as it wrote them."""

import json
import shutil
from pathlib import Path

import pytest

import entailed


def test_a_run_of_format_1_opens_resumes_and_reports(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "released" / "format-1", old := tmp_path / "old")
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


def test_a_run_begun_before_its_recipe_was_retuned_keeps_its_settings(tmp_path, caplog):
    name, small = "monoid-inverse-small", {"seeds": 0, "steps": 3, "graph.entities": 32}
    released = {"model.width": 64, "lr": 0.02, "weight_decay": 1.0, "train.decay": 0.3}
    entailed.run(name, out=tmp_path / "old", only="next-state", set=small | released)
    for out, rate in (("old", 0.02), ("new", 0.01)):
        caplog.clear()
        assert len(entailed.run(name, out=tmp_path / out, set=small).rows) == 3
        record = json.loads(
            (tmp_path / out / "compositional/seed-0/model/finetune.json").read_text()
        )
        assert record["settings"]["lr"] == rate
        assert ("before the recipe was retuned" in caplog.text) == (out == "old")
    with pytest.raises(entailed.InputError, match="was started with"):
        entailed.run(name, out=tmp_path / "old", set=small | {"steps": 4})
