"""Run the installed command outside the checkout: recipes, templates and report included."""

import subprocess
import sys
import tempfile
from pathlib import Path

import entailed

root = Path(__file__).resolve().parents[1]
assert not Path(entailed.__file__).is_relative_to(root), "the checkout is being used"
sys.path.append(str(root))

from tests import tiny  # noqa: E402

with tempfile.TemporaryDirectory() as folder:
    tiny.save("gpt2", Path(folder, "base"))
    changes = ["--set=model=base", "--set=steps=2", "--set=graph.entities=12"]
    subprocess.run(["entailed", "run", "quickstart", *changes], cwd=folder, check=True)
    assert "compositional" in Path(folder, "runs/quickstart/report.html").read_text("utf-8")
    subprocess.run(
        ["entailed", "teach", "ferries", "--model=base", "--steps=2"], cwd=folder, check=True
    )
    assert Path(folder, "ferries-model/report.html").exists()
