"""The manual names everything public, and its examples run."""

import ast
import inspect
import json
import re
import runpy
import shlex
import shutil
from itertools import pairwise
from pathlib import Path

import pytest
from typer.main import get_command

import entailed
from entailed.cli.app import app
from entailed.studies.kinds import KINDS
from finetune.gauss_newton import self_samples
from kg.common.settings import keys_of, parse_pairs
from probes.replies import dialogue_queries
from tests import tiny
from tests.helpers import load_recipe

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


def test_every_public_name_loads_and_is_documented():
    page = (ROOT / "docs" / "api.md").read_text("utf-8")
    for name in entailed.__all__:
        assert callable(getattr(entailed, name)) and f"## {name}\n" in page


@pytest.mark.parametrize(
    ("kind", "pages"),
    [
        ("facts", "recipes training gauss-newton probing remedies scratch rooms"),
        ("programs", "neo training"),
        ("mechanisms", "mechanisms training"),
    ],
)
def test_every_setting_is_in_a_table_of_its_own_pages(kind, pages):
    texts = [(ROOT / "docs" / f"{page}.md").read_text("utf-8") for page in pages.split()]
    rows = "".join(re.findall(r"(?m)^\|.*", "\n".join(texts)))
    documented = {"retired"}  # Only a stored record has it.
    documented |= set(re.findall(r"`(?:\w+\.)?(\w+)`", rows))
    assert [
        key for key in keys_of(KINDS[kind].settings) if key.split(".")[1] not in documented
    ] == []


@pytest.mark.parametrize("page", ["recipes", "remedies", "neo", "mechanisms"])
def test_the_recipes_that_are_shown_can_be_read(page, tmp_path):
    whole = [each for each in blocks(f"docs/{page}.md", "toml") if re.match("extends|seeds", each)]
    assert whole
    for text in whole:
        (path := tmp_path / "shown.toml").write_text(text)
        assert load_recipe(str(path), None, {}).arms


def test_every_commands_help_has_an_example_that_it_would_take(cli):
    for name, command in get_command(app).commands.items():
        if not command.hidden:
            words = shlex.split(
                command.epilog.removeprefix("Example: entailed ").partition(" > ")[0]
            )
            assert words.pop(0) == name and "Example:" in (shown := cli(name, "--help").out)
            assert (
                "<bool>" not in shown + cli("--help").out + cli("extract", "sparql", "--help").out
            )
            if hasattr(command, "commands"):
                command = command.commands[words.pop(0)]
            command.make_context(name, words)


def test_the_python_example(study, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = blocks("docs/python.md", "python")[0]
    assert len(code.strip().splitlines()) <= 10
    exec(
        code.replace("EleutherAI/pythia-14m", study.base.as_posix()).replace("2000", "2"),
        found := {},
    )
    assert found["result"].metrics["queries"] > 0


def run_script(cli, script, study):
    script = script.replace("\\\n", "").replace("EleutherAI/pythia-14m", study.base.as_posix())
    for line in re.sub(r"--steps \d+", "--steps 2", script).splitlines():
        cli(*shlex.split(line, comments=True)[1:])


def test_the_generated_pages_are_up_to_date():
    for name, text in runpy.run_path(str(ROOT / "docs/generate.py"))["pages"]().items():
        assert (ROOT / "docs" / name).read_text("utf-8") == text, "run docs/generate.py"


@pytest.mark.parametrize(
    ("page", "result"),
    [
        ("README.md", "runs/quickstart/report.html"),
        ("docs/guide.md", "model-2/Modelfile"),
        ("docs/tutorials/probe.md", "comparison.html"),
        ("docs/tutorials/dataset.md", "dataset/questions/test.jsonl"),
        ("docs/tutorials/study.md", "study/report.html"),
        ("docs/tutorials/injection.md", "study/differences.csv"),
    ],
)
def test_a_reader_can_follow_it(cli, study, monkeypatch, page, result):
    """With tiny models and few steps. A block is saved under the last file name before it."""
    monkeypatch.setattr(self_samples, "REPLIES", 8)
    monkeypatch.setattr(self_samples, "STATEMENTS", 8)
    monkeypatch.setattr(dialogue_queries, "SIZES", dict.fromkeys(dialogue_queries.SIZES, 2))
    shutil.copytree(ROOT / "examples", "examples")
    shutil.copy("examples/org-chart/staff.csv", ".")
    (tokenizer := tiny.tokenizer()).chat_template = tiny.CHAT
    tokenizer.save_pretrained(tiny.save("llama", Path("chatty")))
    quick = {
        "teach": ["--steps=1", "--chat"],
        "chat": ["--max-tokens=4"],
        "run": ["--set=steps=2", f"--set=model={study.base}"],
    }
    text = re.sub(
        r"(HuggingFaceTB|openai-community|EleutherAI)/[\w-]+",
        "chatty",
        (ROOT / page).read_text("utf-8"),
    )
    for before, language, block in re.findall(r"(?s)(.*?)```(\w+)\n(.*?)```", text):
        if language == "python":
            exec(block, {})
        elif language == "sh":
            for line in re.findall(r"(?m)(?:^|/)entailed (.*)", block):
                name, *words = shlex.split(line)
                tiny_model = ["--model=chatty"] if name == "teach" else []
                cli(name, *tiny_model, *words, *quick.get(name, ()))
        elif names := re.findall(r" as `([\w-]+\.\w+)`", before):
            Path(names[-1]).write_text(block)
    assert Path(result).exists()


def test_the_notebook(study, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cells = json.loads((ROOT / "examples/injection.ipynb").read_text("utf-8"))["cells"]
    code = "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    code = code.replace("EleutherAI/pythia-14m", study.base.as_posix())
    exec(code.replace("steps=400", "steps=4").replace("every=100", "every=2"), found := {})
    assert list(found["curve"].results) == [2, 4] and Path("report.html").exists()


def test_the_examples_in_the_reference_call_real_functions_with_real_parameters():
    for block in blocks("docs/api.md", "python"):
        for node in ast.walk(ast.parse(block)):
            called = ast.unparse(node.func) if isinstance(node, ast.Call) else ""
            if re.fullmatch(r"entailed\.\w+", called):
                keywords = {each.arg: None for each in node.keywords}
                inspect.signature(getattr(entailed, node.func.attr)).bind_partial(
                    *node.args, **keywords
                )


def test_the_examples_for_other_tools(cli, study):
    for script in blocks("docs/other-tools.md", "sh"):
        run_script(cli, script.replace("--entities 64", "--entities 12"), study)
    assert Path("task/task.yaml").exists() and Path("dataset/README.md").exists()
    (tokenizer := tiny.tokenizer()).chat_template = tiny.CHAT
    tokenizer.save_pretrained(tiny.save("llama", Path("chatty")))
    code = blocks("docs/other-tools.md", "python")[0].replace("2000", "2, use_cpu=True")
    exec(code.replace("HuggingFaceTB/SmolLM2-135M-Instruct", "chatty"), found := {})
    assert any("probe/accuracy" in line for line in found["trainer"].state.log_history)


def test_the_commands_that_import_wikidatas_facts(cli, study):
    shutil.copytree(ROOT / "examples", "examples")
    scripts = blocks("docs/results/pretrained.md", "sh")
    (script,) = (each for each in scripts if "--out families" in each)
    run_script(cli, script.partition("\n\n")[0], study)
    assert Path("families/graph.json").exists() and Path("successions/graph.json").exists()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_every_command_shown_has_real_flags_and_every_link_leads_somewhere(page):
    """This covers the commands that need a GPU, a cluster or Wikidata too."""
    text = page.read_text("utf-8").replace("\\\n", "")
    for line in re.findall(r"(?:^|[`/]|-m |=1 |\$ )entailed ([a-z][^`#\n]*)", text, re.MULTILINE):
        command, words = get_command(app), shlex.split(line)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        known = {
            flag
            for parameter in command.params
            for flag in parameter.opts + parameter.secondary_opts
        }
        assert set(re.findall(r"(?<![\w-])--[a-z-]+", line)) <= known, line
        if command.name == "run" and words and re.fullmatch("[a-z0-9-]+", words[0]):
            pairs = [value for flag, value in pairwise(words) if flag == "--set"]
            load_recipe(words[0], None, parse_pairs(pairs))
    for path, anchor in re.findall(r"]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            titles = re.findall("^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t).replace(" ", "-") for t in titles]


def test_the_commands_for_a_model_from_scratch(cli):
    script = blocks("docs/scratch.md", "sh")[0].replace("\\\n", "").replace("2000", "2")
    for line in script.replace("512", "20").splitlines():
        cli(*shlex.split(line)[1:])
    assert Path("scores/metrics.json").exists()


def test_the_org_chart_example(cli, study):
    shutil.copytree(ROOT / "examples", "examples")
    *commands, run = blocks("docs/importing.md", "sh")[-1].replace("\\\n", "").splitlines()
    shown = [cli(*shlex.split(line)[1:]).out for line in commands]
    assert "depth 2" in shown[1] and "[training fact]" in shown[2]
    cli(*shlex.split(run)[1:], "--set=steps=2", f"--set=model={study.base}", "--only=next-state")
    assert Path("org-run/report.html").exists()
