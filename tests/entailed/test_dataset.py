"""A dataset in natural English: its export, and a model that is trained and probed on it."""

import json
import re
from pathlib import Path

import datasets
import pytest
import yaml

import entailed
from entailed.exporting import harness_task
from phrasing.english.relation_names import kind_in_heading
from tests import plain, tiny

PLACES = ["United Kingdom", "Netherlands", "France", "Peru S.A.", "Czech Republic", "Chad"]


@pytest.fixture
def split(cli):
    lines = [f"P{n} Lee\tcitizen_of\t{PLACES[n % 6]}\n" for n in range(18)]
    lines += [f"{place}\tmember_of\tUNESCO\n" for place in PLACES]
    Path("facts.tsv").write_text("".join(lines))
    cli("import", "facts.tsv", "--constraint", "citizen = ^citizen_of", "--out=graph")
    cli("split", "graph", "--relation=citizen_of", "--held-out=0.5", "--out=split")
    return entailed.Split.load("split")


def test_a_folder_that_is_exported_again_is_not_loaded_from_the_cache(cli, split, tmp_path):
    for wording in ("natural", "possessive"):
        cli("export", "split", "--format=hf", f"--templates={wording}", "--out=d", "--force")
        for name, file in (("default", "train"), ("next-state", "paths/next-state")):
            loaded = datasets.load_dataset("d", name, cache_dir=tmp_path / "cache")["train"]
            written = plain.read_jsonl(Path(f"d/{file}.jsonl"))
            assert list(loaded["text"]) == [row["text"] for row in written]


def test_a_dataset_loads_and_keeps_its_parts_apart(cli, split, tmp_path):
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


def test_an_export_replaces_all_of_an_earlier_one_and_no_more(cli, refused, split):
    cli("export", "graph", "--format=hf", "--out=d", "--source", "<b>`x`</b>\n---")
    assert "`` <b>`x`</b> --- ``" in Path("d/README.md").read_text("utf-8")
    assert not Path("d/test.jsonl").exists()
    Path("d/paths/mine.txt").write_text("mine")
    cli("export", "split", "--format=lm-eval", "--out=d", "--force")
    assert [path.name for path in Path("d").glob("[pq]*/*")] == ["mine.txt"]
    assert "must be an id" in refused("export", "split", "--format=hf", "--license=a: b")
    assert "are for hf" in refused("export", "split", "--format=lm-eval", "--validation=0.1")


def texts_in(folder):
    rows = (row for path in Path(folder).rglob("*.jsonl") for row in plain.read_jsonl(path))
    return [row[key] for row in rows for key in ("text", "question") if key in row]


def test_a_hub_s_answers_are_written_once(cli, tmp_path):
    lines = [f"P{n}\tunit\t{'Art' if n > 2 else 'Law'}\n" for n in range(200)]
    Path("facts.tsv").write_text("".join(lines))
    cli("import", "facts.tsv", "--constraint", "member = ^unit", "--out=graph")
    cli("split", "graph", "--relation=member", "--out=split")
    cli("export", "split", "--format=hf", "--templates=symbolic", "--out=d")
    facts, questions = (
        datasets.load_dataset("d", name, cache_dir=tmp_path / "cache")
        for name in ("default", "questions")
    )
    assert all((row["true"] is None) == (row["subject"] == "Art") for row in facts["train"])
    assert facts["test"].features == facts["train"].features
    asked = [row for part in ("validation", "test") for row in questions.get(part, ())]
    assert [len(row["true"]) for row in asked if row["subject"] == "Art"] == [197]
    assert len(plain.read_jsonl(Path("d/paths/best.jsonl"))) < 30_000


@pytest.mark.parametrize("templates", ["possessive", "natural", "cloze.toml"])
def test_no_sentence_ends_in_two_stops_and_a_model_is_asked_as_it_was_taught(cli, split, templates):
    Path("cloze.toml").write_text('[relations]\ncitizen_of = "[X] comes from [Y]."')
    entailed.export(split, format="hf", templates=templates, out="d")
    assert not [text for text in texts_in("d") if re.search(r"(?<!\.)\.\.(?!\.)", text)]
    taught = {row["text"] for row in plain.read_jsonl(Path("d/train.jsonl"))}
    assert any(text.endswith("Peru S.A.") for text in taught)
    entailed.phrase(split, style="next-state", templates=templates, out="c.jsonl")
    entailed.finetune("c.jsonl", model=tiny.save("gpt2", Path("base")), out="m", steps=1)
    for model, given in (("base", templates), ("m", None), ("m", templates)):
        found = entailed.probe(split, model=model, templates=given, facts="train").queries
        assert {query["prompt"] + query["continuation"] for query in found} == taught


@pytest.mark.parametrize(
    ("heading", "kind"),
    [("Product", "product"), ("Product name", "product"), ("Spare_Parts", "spare part")],
)
def test_a_subject_column_s_heading_names_the_kind(cli, heading, kind):
    Path("s.csv").write_text(f"{heading},Maker,Compatible with\nMill,Hario,\nTamper,Lomb,Mill\n")
    entailed.export(entailed.import_graph("s.csv", subject_column=heading), format="hf", out="d")
    said = "\n".join(texts_in("d"))
    assert "entit" not in said and f"Which {kind} is Tamper compatible with?" in said


@pytest.mark.parametrize("heading", ["Name", "ID", "Full name", "SKU", "Title", "#", "Bezeichnung"])
def test_some_headings_name_no_kind(heading):
    assert kind_in_heading(heading) == ""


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
        '[probe]\nreworded = "unseen"\n[arms]\none = {}\n'
    )
    assert "templates are not" not in cli("run", "r.toml", "--out=run").err
    (job,) = Path("run").glob("*/*/corpus.jsonl")
    rows = {json.loads(line)["text"] for line in job.read_text().splitlines()}
    queries = entailed.ProbeResult.load(job.parent / "train").queries
    assert {query["prompt"] + query["continuation"] for query in queries} <= rows


def test_dates_come_back_as_the_text_that_they_were(cli, tmp_path):
    Path("ships.csv").write_text("Ship,Launched\nGrey Tern,2019-03-04\nBlue Skua,2017-11-30\n")
    cli("export", "ships.csv", "--format=hf", "--out=ships")
    facts, questions = (
        datasets.load_dataset("ships", name, split="train", cache_dir=tmp_path / "cache")
        for name in ("default", "questions")
    )
    assert sorted(facts["object"]) == ["2017-11-30", "2019-03-04"]
    assert sorted(questions["answers"]) == [["2017-11-30"], ["2019-03-04"]]
