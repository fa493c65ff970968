"""Commands take a file as `import` does."""

import json
from pathlib import Path

import pandas
import pytest
from typer.main import get_command

import entailed
from entailed.api.sources import default_out, read_facts
from entailed.cli.app import app
from entailed.samples import SAMPLES

SHEET = "Team,Name,Skills,Boss\nRed,Ann,Go/C,\nRed,Bo,C,Ann\n"
HOW = ["--subject-column=Name", "--split-cells=Skills=/", "--map=skills=skill", "--map=boss=boss"]
HOW += ["--constraint=report = ^boss", "--seed=3"]


@pytest.mark.parametrize("name", ["probe", "ask", "phrase", "export"])
def test_they_have_every_flag_of_import_once(name):
    commands = get_command(app).commands
    own, wanted = (
        [flag for each in commands[command].params for flag in each.opts if flag[0] == "-"]
        for command in (name, "import")
    )
    assert len(own) == len(set(own)) and set(wanted) - set(own) <= {"--out", "--force"}


def test_a_file_gives_what_its_graph_does(cli, study):
    Path("s.csv").write_text(SHEET)
    cli("import", "s.csv", *HOW, "--out=g")
    shown = []
    for name, given in (("s", ["s.csv", *HOW]), ("g", ["g", "--seed=3"])):
        cli("phrase", *given, "--style=varied", f"--out={name}.jsonl")
        cli("export", *given, "--format=hf")
        cli("probe", *given, "--model", study.base, f"--out={name}-scores")
        written = (f"{name}.jsonl", f"{name}-hf/train.jsonl", f"{name}-scores/queries.jsonl")
        shown.append([Path(each).read_text("utf-8") for each in written])
        shown[-1].append(cli("phrase", *given, "--preview").out)
        shown[-1].append(cli("ask", *given, "Bo", "boss", "--model", study.base).out)
    assert shown[0] == shown[1]
    assert json.loads(Path("s-scores/metrics.json").read_text())["split"] is None


def test_python_objects_and_keywords_that_are_not_imports():
    frame = pandas.DataFrame({"Team": ["Red", "Red"], "Name": ["Ann", "Bo"]})
    graph, rest = read_facts(frame, {"subject_column": "Name", "steps": 3})
    assert len(graph.facts) == 2 and rest == {"steps": 3}
    assert read_facts(graph, {"rename": False, "constraints": ()}) == (graph, {})


def test_refusals(cli, refused):
    cli("import", "ferries", "--out=g")
    assert "--id-column is for reading a file" in refused(
        "phrase", "g", "--preview", "--id-column=A"
    )
    assert "ferries and paintings" in refused("export", "feries", "--format=hf")
    Path("s.csv").write_text(SHEET)
    again = ["--style=varied", "--out=s.csv", "--force"]
    assert "is an input" in refused("phrase", "s.csv", *HOW, *again)


@pytest.mark.parametrize("name", SAMPLES)
def test_samples_give_way_to_a_real_file(cli, name):
    assert 25 <= len(entailed.import_graph(name).facts) <= 35
    assert name in cli("probe", "--help").out
    assert "warning" not in cli("phrase", name, "--style=varied", "--out=c.jsonl").err
    Path(name).write_text("a,r,b\n")
    assert len(read_facts(name, {})[0].facts) == 1


def test_the_default_name_of_an_output(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("v1.2").mkdir()
    given = ["data/shop.csv", "a.b.TSV.gz", "ferries", "v1.2/", [Path("x.ttl"), "y.ttl"], "."]
    names = ["shop", "a.b", "ferries", "v1.2", "x", tmp_path.name]
    assert [default_out(each, "model") for each in given] == [Path(f"{n}-model") for n in names]
