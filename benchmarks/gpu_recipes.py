"""A step of each kind of paper-size recipe from scratch, with and without a CUDA graph."""

import sys
import tempfile
from pathlib import Path
from statistics import median

import torch

import entailed
from kg.common import files

NEO = {"pretrain_steps": 5, "episodes": 2000, "tests": 4, "pictures": "generated"}
CASES = (
    ("monoid-inverse", "compositional", {}),
    ("monoid-inverse", "compositional", {"model.architecture": "gru"}),
    ("monoid-inverse", "compositional", {"model.architecture": "mamba"}),
    ("neo-grid", "neo", NEO),
    ("neo-arithmetic", "neo", NEO),
    ("neo-image", "neo", NEO),
    ("mechanisms", "factorized", {}),
)


def milliseconds(name: str, arm: str, changes: dict[str, object]) -> float:
    with tempfile.TemporaryDirectory() as out:
        entailed.run(name, out=out, only=arm, set={"seeds": 0, "train.steps": 30} | changes)
        log = files.read_jsonl(Path(out, arm, "seed-0", "model", "train.jsonl"))
        return 1e3 * median(line["seconds"] for _, line in log)


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit("error: this needs a CUDA device")
    print(torch.cuda.get_device_name(), torch.__version__)
    for name, arm, changes in CASES:
        plain, recorded = (
            milliseconds(name, arm, changes | {"cuda_graph": on}) for on in (False, True)
        )
        print(
            f"{name}, {changes.get('model.architecture', arm)}: {recorded:.2f} ms a step, "
            f"{plain:.2f} kernel by kernel",
            flush=True,
        )


if __name__ == "__main__":
    main()
