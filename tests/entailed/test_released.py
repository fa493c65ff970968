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
