"""The package as a user meets it: what it exports, what it loads, and its documented examples."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

import entailed
from entailed.study.kinds import KINDS
from kg.settings import keys_of
from tests.processes import python

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


def test_every_public_name_loads_and_is_documented():
    page = (ROOT / "docs" / "python.md").read_text("utf-8")
    for name in entailed.__all__:
        assert callable(getattr(entailed, name)) and f"`{name}" in page


def test_every_setting_is_documented():
    pages = "".join(path.read_text("utf-8") for path in (ROOT / "docs").glob("*.md"))
    for key in (key for kind in KINDS.values() for key in keys_of(kind.settings)):
        assert f"`{key}`" in pages or f"`{key.split('.')[1]}`" in pages


def test_help_and_the_graph_commands_never_load_torch(tmp_path):
    script = """
import contextlib, sys
from entailed.cli.app import start
for line in ("--help", "recipes", "world family --out g", "split g --out s",
             "phrase s --style next-state --out c"):
    with contextlib.suppress(SystemExit):
        start(line.split())
assert not {"torch", "transformers"} & set(sys.modules)
"""
    python("-c", script, cwd=tmp_path)
    assert (tmp_path / "c").exists()


@pytest.mark.parametrize("own", ["finetune.py", "kg/__init__.py"])
def test_a_users_own_module_of_the_same_name(tmp_path, own):
    (tmp_path / own).parent.mkdir(exist_ok=True)
    (tmp_path / own).write_text("raise SystemExit('the wrong module ran')")
    python("-m", "entailed", "world", "family", "--out", "g", cwd=tmp_path)
    assert "rename it" in python("-c", "import entailed", cwd=tmp_path, status=1).stderr


def test_the_python_example(study, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = blocks("docs/python.md", "python")[0]
    assert len(code.strip().splitlines()) <= 10
    exec(
        code.replace("EleutherAI/pythia-14m", study.base.as_posix()).replace("2000", "2"),
        found := {},
    )
    assert found["result"].metrics["queries"] > 0


def test_the_guides_commands(cli, study):
    Path("triples.tsv").write_text("".join(f"Q{n}\tP22\tQ{n + 1}\n" for n in range(20)))
    Path("labels.tsv").write_text("".join(f"Q{n}\tPerson {n}\n" for n in range(21)))
    script = blocks("docs/guide.md", "sh")[0].replace("\\\n", "").replace("2000", "2")
    for line in script.replace("EleutherAI/pythia-14m", study.base.as_posix()).splitlines():
        cli(*shlex.split(line)[1:])
    assert Path("scores/report.html").exists()


def test_the_commands_for_a_model_from_scratch(cli):
    script = blocks("docs/scratch.md", "sh")[0].replace("\\\n", "").replace("2000", "2")
    for line in script.replace("512", "20").splitlines():
        cli(*shlex.split(line)[1:])
    assert Path("scores/metrics.json").exists()


def test_the_org_chart_example(cli, study):
    shutil.copytree(ROOT / "examples", "examples")
    *commands, run = blocks("docs/importing.md", "sh")[0].replace("\\\n", "").splitlines()
    shown = [cli(*shlex.split(line)[1:]).out for line in commands]
    assert "depth 2" in shown[1] and "[training fact]" in shown[2]
    cli(*shlex.split(run)[1:], "--set=steps=2", f"--set=model={study.base}", "--only=next-state")
    assert Path("org-run/report.html").exists()


def test_the_gpu_checks_pass_at_a_tiny_size():
    shown = python(ROOT / "benchmarks" / "gpu.py", "--sizes", "tiny").stdout
    assert "LoRA, plain rows" in shown and "FAILED" not in shown
