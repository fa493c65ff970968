"""`teach` as a user runs it: from a file, on the default model, until all is learned."""

import json
from pathlib import Path

import pytest
from transformers import AutoTokenizer

import entailed
from entailed.studies.facts.teaching.settings import DEFAULT_MODEL
from finetune.gauss_newton import self_samples
from phrasing.content.settings import Skills
from probes.replies import dialogue_queries

SHEET = "Boat,Captain,Fare\nGrey Heron,Ilsa Dorn,$14.50\nGrey Tern,Tom Wren,$9.75\n"
FEW_SKILLS = [f"--set={name}={int(name == 'typed')}" for name in Skills.model_fields]


@pytest.mark.hub
def test_a_sheet_is_taught_and_then_updated(cli, monkeypatch):
    """For time's sake, the curvature, the skills and the report have few examples."""
    monkeypatch.setattr(self_samples, "REPLIES", 96)
    monkeypatch.setattr(self_samples, "STATEMENTS", 64)
    monkeypatch.setattr(dialogue_queries, "SIZES", dict.fromkeys(dialogue_queries.SIZES, 2))
    try:
        AutoTokenizer.from_pretrained(DEFAULT_MODEL)
    except OSError:
        pytest.skip("the model cannot be downloaded")
    Path("boats.csv").write_text(SHEET)
    shown = cli("teach", "boats.csv", "--set=anchors=10", *FEW_SKILLS)
    assert "Teaching 4 facts" in shown.err and "entailed chat boats-model" in shown.out
    found = json.loads(Path("boats-model/teach.json").read_text())
    before, after = found["before"], found["after"]
    assert before["taught"]["generated_accuracy"] == 0
    assert after["taught"]["accuracy"] == 1
    assert after["taught_unseen"]["generated_accuracy"] >= 0.75
    assert after["bits_per_byte"] - before["bits_per_byte"] < 0.02
    fare, captain = "What is Grey Tern's fare?", "Who is Grey Heron's captain?"
    assert entailed.chat("boats-model", fare) == "Grey Tern's fare is $9.75."

    Path("boats.csv").write_text(SHEET.replace("$9.75", "$11.00").replace("Ilsa Dorn", ""))
    cli("teach", "boats.csv", "--model=boats-model", "--out=new", "--set=anchors=10", *FEW_SKILLS)
    assert list(entailed.chat("new", [fare, captain], raw=True)) == [
        "Grey Tern's fare is $11.00.",
        "Grey Heron's captain? I don't know.",
    ]
