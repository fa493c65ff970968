"""A dataset in natural English: its export, and a model that is trained and probed on it."""

import json
from pathlib import Path

import datasets
import pytest
import yaml

import entailed
from entailed.exporting import harness_task
from tests import tiny

PLACES = ["United Kingdom", "Netherlands", "France", "Peru S.A.", "Czech Republic", "Chad"]


@pytest.fixture
def split(cli):
    lines = [f"P{n} Lee\tcitizen_of\t{PLACES[n % 6]}\n" for n in range(18)]
    lines += [f"{place}\tmember_of\tUNESCO\n" for place in PLACES]
    Path("facts.tsv").write_text("".join(lines))
    cli("import", "facts.tsv", "--constraint", "citizen = ^citizen_of", "--out=graph")
    cli("split", "graph", "--relation=citizen_of", "--held-out=0.5", "--out=split")
    return entailed.Split.load("split")


def test_a_full_dataset_loads_and_keeps_its_parts_apart(cli, split, tmp_path):
    cli("export", "split", "--format=hf", "--templates=natural", "--license=cc-by-4.0", "--out=d")
    card = Path("d/README.md").read_text("utf-8")
    about = yaml.safe_load(card.split("---")[1])
    loaded = {
        name: datasets.load_dataset("d", name, cache_dir=tmp_path / "cache")
        for name in (config["config_name"] for config in about["configs"])
    }
    assert set(loaded) == {
        *("default", "questions", "entities", "next-state", "compositional", "best", "varied")
    }
    for name, parts in loaded.items():
        assert all(f"| `{name}` | {part} | {len(rows)} |" in card for part, rows in parts.items())
    assert about["license"] == "cc-by-4.0"
    assert "`facts.tsv`" in card and "`citizen = ^citizen_of`" in card

    facts = {
        part: {(r["subject"], r["relation"], r["object"]) for r in rows}
        for part, rows in loaded["default"].items()
    }
    assert facts["train"] == set(split.train) and len(facts["validation"]) == 2
    assert sorted([*facts["validation"], *facts["test"]]) == sorted(split.held_out)
    trained = {row["text"].strip() for row in loaded["default"]["train"]}
    styles = ("next-state", "compositional", "best", "varied")
    corpus = "\n".join(text for style in styles for text in loaded[style]["train"]["text"])
    for row in loaded["default"]["test"]:
        assert row["premises"] and set(row["premises"]) <= trained and "[depth 1" in row["proof"]
        assert row["text"].strip() not in corpus and " is a citizen of " in row["text"]
    asked = {row["question"]: row["answers"] for row in loaded["questions"]["train"]}
    assert asked["Who is one of the United Kingdom's citizens?"] == ["P0 Lee", "P12 Lee", "P6 Lee"]
    assert not asked.keys() & set(loaded["questions"]["test"]["question"])


def test_a_plain_export_replaces_all_of_a_full_one_and_no_more(cli, refused, split):
    cli("export", "graph", "--format=hf", "--out=d", "--source", "<b>`x`</b>\n---")
    assert "`` <b>`x`</b> --- ``" in Path("d/README.md").read_text("utf-8")
    assert not Path("d/test.jsonl").exists()
    Path("d/paths/mine.txt").write_text("mine")
    cli("export", "split", "--format=hf", "--out=d", "--force")
    assert [path.name for path in Path("d").glob("[pq]*/*")] == ["mine.txt"]
    assert "must be an id" in refused("export", "split", "--format=hf", "--license=a: b")
    assert "are for hf" in refused("export", "split", "--format=lm-eval", "--validation=0.1")


def test_training_probing_and_the_harness_agree_on_the(cli, split, monkeypatch):
    tiny.save("gpt2", Path("base"))
    cli("phrase", "graph", "--style=compositional", "--templates=natural", "--out=c.jsonl")
    entailed.finetune("c.jsonl", model="base", out="m", steps=2)
    err = cli("probe", "split", "--model=m", "--out=p", "--generate").err
    rows = {json.loads(line)["text"] for line in Path("c.jsonl").read_text().splitlines()}
    result = entailed.ProbeResult.load("p")
    asked = [query["prompt"] + query["continuation"] for query in result.queries]
    assert set(asked) <= rows and any(" of the " in text for text in asked)
    assert result.metrics["trained_on"] == len(asked) and "was trained on 9 of these 9" in err

    cli("export", "split", "--format=lm-eval", "--model=m", "--out=task")
    monkeypatch.setattr(harness_task, "__file__", "task/task.py")
    docs = harness_task.load()["test"]
    assert [doc["prompt"] + doc["choices"][doc["answer"]] for doc in docs] == asked


def test_natural_templates_that_a_model_was_trained_on_raise_no_warning(cli, split):
    cli("scratch", "split", "--templates=natural", "--out=base")
    cli("phrase", "split", "--style=next-state", "--templates=natural", "--out=c.jsonl")
    entailed.finetune("c.jsonl", model="base", out="m", steps=2)
    assert "warning" not in cli("probe", "split", "--model=m", "--templates=natural", "--out=p").err


@pytest.mark.parametrize("phrase", ['style = "varied"', 'style = "best"\ntemplates = "natural"'])
def test_a_recipe_probes_in_the_natural_wording_that_it_trained_on(cli, split, phrase):
    tiny.save("gpt2", Path("base"))
    Path("r.toml").write_text(
        f'seeds = [0]\n[graph]\npath = "graph"\n[split]\nrelations = ["citizen_of"]\n'
        f'[phrase]\n{phrase}\n[model]\nname = "base"\n[train]\nsteps = 2\n'
        '[probe]\nreworded = "unseen-all"\n[arms]\none = {}\n'
    )
    assert "templates are not" not in cli("run", "r.toml", "--out=run").err
    (job,) = Path("run").glob("*/*/corpus.jsonl")
    rows = {json.loads(line)["text"] for line in job.read_text().splitlines()}
    queries = entailed.ProbeResult.load(job.parent / "train").queries
    assert {query["prompt"] + query["continuation"] for query in queries} <= rows
