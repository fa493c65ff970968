"""The package as a user meets it: what it loads, and from where."""

from pathlib import Path

import pytest

from tests.processes import python

ROOT = Path(__file__).parents[2]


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
    python("-c", "import entailed; entailed.finetune, entailed.Graph", cwd=tmp_path)


def test_a_script_may_be_called_finetune_but_a_module_that_it_imports_may_not(tmp_path):
    script = "import entailed, finetune.settings\nprint(len(entailed.world('family').facts))"
    (tmp_path / "finetune.py").write_text(script)
    assert int(python("finetune.py", cwd=tmp_path).stdout) > 0
    (tmp_path / "probes.py").touch()
    assert "rename it" in python("-c", "import probes, entailed", cwd=tmp_path, status=1).stderr


def test_the_gpu_checks_pass_at_a_tiny_size():
    shown = python(ROOT / "benchmarks/gpu/checks.py", "--sizes", "tiny").stdout
    assert "LoRA, plain rows" in shown and "FAILED" not in shown
