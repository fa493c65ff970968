"""CPU time, peak memory and scores of `entailed teach` with its defaults, run as a user runs it.

The first run for a model also measures its curvature, so time a later one. With --against, the
same facts are then taught by another checkout of this project, and the times are compared.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from entailed.api.teach_settings import DEFAULT_MODEL

EXAMPLES = Path(__file__).parents[1] / "examples"


def entailed(*arguments: object, checkout: Path | None = None) -> tuple[float, float]:
    """Run a command. Returns its CPU seconds and its peak GB."""
    environment = os.environ | ({"PYTHONPATH": str(checkout.resolve())} if checkout else {})
    command = [sys.executable, "-P", "-m", "entailed", *map(str, arguments)]
    _, status, usage = os.wait4(subprocess.Popen(command, env=environment).pid, 0)
    if status:
        sys.exit(f"entailed {arguments[0]} failed")
    unit = 1 if sys.platform == "darwin" else 1024
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * unit / 1e9


def family(out: Path, seed: int) -> Path:
    """64 real relatives under invented names, with a third of `child` held out at random."""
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
    staff, graph = EXAMPLES / "org-chart" / "staff.csv", out / "graph"
    entailed("import", staff, "--constraint", "report = ^manager", "--out", graph, "--force")
    return graph


def main() -> None:
    graphs = {"family": family, "org-chart": org_chart}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graph", default="family", help="family, org-chart or a file")
    parser.add_argument("--model", help="SmolLM2-135M for the family, and else teach's default")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--check", type=Path, help="a graph to probe before and after")
    parser.add_argument("--against", type=Path, metavar="CHECKOUT")
    parser.add_argument("--out", type=Path, required=True, help="time only a fresh one: it resumes")
    options = parser.parse_args()
    if options.graph in graphs:
        facts = graphs[options.graph](options.out, options.seed)
    else:
        entailed("import", options.graph, "--out", facts := options.out / "graph", "--force")
    usual = "HuggingFaceTB/SmolLM2-135M" if options.graph == "family" else DEFAULT_MODEL
    command = ["teach", facts, "--model", options.model or usual, "--seed", options.seed]
    command += ["--check", options.check] if options.check else []
    seconds, peak = entailed(*command, "--out", options.out / "model")
    print(f"{seconds:.0f} CPU seconds, {peak:.2f} GB at the peak")
    if options.against:
        theirs, peak = entailed(*command, "--out", options.out / "other", checkout=options.against)
        print(f"{options.against}: {theirs / seconds:.1f} times as long, {peak:.2f} GB")


if __name__ == "__main__":
    main()
