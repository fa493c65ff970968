"""Minutes, peak memory and scores of `entailed teach` with its defaults, run as a user runs it."""

import argparse
import resource
import subprocess
import sys
import time
from pathlib import Path

EXAMPLES = Path(__file__).parents[1] / "examples"


def entailed(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "entailed", *map(str, arguments)], check=True)


def family(out: Path, seed: int) -> Path:
    """64 real relatives under invented names, with a third of `child` held out."""
    source, graph, split = EXAMPLES / "wikidata" / "family", out / "graph", out / "split"
    entailed(
        *("import", source / "triples.tsv", "--labels", source / "labels.tsv"),
        *("--map", "P22=parent", "--map", "P25=parent", "--map", "P40=child"),
        *("--constraint", "child = ^parent", "--entities", 64, "--rename"),
        *("--seed", seed, "--out", graph, "--force"),
    )
    entailed(
        *("split", graph, "--relation", "child", "--held-out", 0.333),
        *("--random", "--seed", seed, "--out", split, "--force"),
    )
    return split


def org_chart(out: Path, seed: int) -> Path:
    entailed(
        *("import", EXAMPLES / "org-chart" / "staff.csv", "--subject-column", "Employee"),
        *("--id-column", "Id", "--constraint", "report = ^manager"),
        *("--out", out / "graph", "--force"),
    )
    return out / "graph"


def main() -> None:
    graphs = {"family": family, "org-chart": org_chart}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graph", choices=graphs, default="family")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, required=True, help="time only a fresh one: it resumes")
    options = parser.parse_args()
    facts = graphs[options.graph](options.out, options.seed)
    began = time.perf_counter()
    entailed(
        *("teach", facts, "--model", options.model),
        *("--seed", options.seed, "--out", options.out / "model"),
    )
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    peak *= 1 if sys.platform == "darwin" else 1024
    print(f"{(time.perf_counter() - began) / 60:.1f} minutes, {peak / 1e9:.2f} GB at the peak")


if __name__ == "__main__":
    main()
