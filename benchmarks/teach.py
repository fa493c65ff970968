"""CPU time, peak memory and scores of `entailed teach` with its defaults, run as a user runs it.

The first run for a model also measures its curvature, so time a later one, or pass --cold. With
--against, another checkout of this project then teaches the same facts. The figures of each run go
to OUT/figures.json, from which teach_figure.py draws.
Any other option goes to `teach`.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

from staff_sheet import write_staff

from entailed.studies.facts.teaching.settings import DEFAULT_MODEL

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


def family(options: argparse.Namespace) -> Path:
    """Real relatives under invented names. Each has about 2.4 facts, of parents and children."""
    source, graph = options.family, options.out / "graph"
    entailed(
        *("import", source / "triples.tsv", "--labels", source / "labels.tsv"),
        *("--map", "P22=parent", "--map", "P25=parent", "--map", "P40=child"),
        *("--constraint", "child = ^parent", "--entities", options.size or 64, "--rename"),
        *("--seed", options.seed, "--out", graph, "--force"),
    )
    return graph


def org_chart(options: argparse.Namespace) -> Path:
    sheet, graph = EXAMPLES / "org-chart" / "staff.csv", options.out / "graph"
    entailed("import", sheet, "--constraint", "report = ^manager", "--out", graph, "--force")
    return graph


def staff(options: argparse.Namespace) -> Path:
    return write_staff(options.out / "staff.csv", options.size or 2000, options.seed)


def timed(*command: object, out: Path) -> dict:
    seconds, peak = entailed("teach", *command, "--out", out)
    figures = json.loads((out / "teach.json").read_text("utf-8"))
    print(
        f"{seconds:.0f} CPU seconds, {seconds / figures['facts']:.2f} for each of "
        f"{figures['facts']:,} facts; {peak:.2f} GB at the peak",
        flush=True,
    )
    return figures | {"seconds": seconds, "peak_gb": peak}


def main() -> None:
    graphs = {"family": family, "org-chart": org_chart, "staff": staff}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graph", help="staff, family, org-chart, a sample or a file")
    parser.add_argument("--size", type=int, help="facts of staff, or entities of family")
    parser.add_argument("--family", type=Path, default=EXAMPLES / "wikidata" / "family")
    parser.add_argument("--model", help="SmolLM2-135M for the family, and else teach's default")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cold", action="store_true", help="begin with no cached curvature")
    parser.add_argument("--update", action="store_true", help="then change a twentieth of staff")
    parser.add_argument("--against", type=Path, metavar="CHECKOUT")
    parser.add_argument("--out", type=Path, required=True, help="time only a fresh one: it resumes")
    options, for_teach = parser.parse_known_args()
    out = options.out
    if options.cold:
        os.environ["ENTAILED_CACHE"] = str(out / "cache")
    facts = graphs[options.graph](options) if options.graph in graphs else options.graph
    usual = "HuggingFaceTB/SmolLM2-135M" if options.graph == "family" else DEFAULT_MODEL
    command = [facts, "--model", options.model or usual, "--seed", options.seed, *for_teach]
    figures = timed(*command, out=out / "model")
    (out / "figures.json").write_text(json.dumps(figures), "utf-8")
    if options.update:
        edited = write_staff(out / "edited.csv", options.size or 2000, options.seed, changed=0.05)
        again = timed(edited, "--model", out / "model", "--seed", options.seed, out=out / "updated")
        print(f"The update takes {again['seconds'] / figures['seconds']:.2f} of the time.")
    if options.against:
        theirs, peak = entailed("teach", *command, "--out", out / "other", checkout=options.against)
        print(f"{options.against}: {theirs / figures['seconds']:.1f} times as long, {peak:.2f} GB")


if __name__ == "__main__":
    main()
