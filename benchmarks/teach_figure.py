"""Accuracy, time a fact and forgetting against the number of facts, from runs of teach.py."""

import argparse
import json
from collections import defaultdict
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter, ScalarFormatter

PANELS = {
    "Right in unseen wordings": lambda run: run["after"]["taught_unseen"]["generated_accuracy"],
    "CPU seconds a fact": lambda run: run["seconds"] / run["facts"],
    "Rise on general text, bits a byte": lambda run: (
        run["after"]["bits_per_byte"] - run["before"]["bits_per_byte"]
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path, nargs="+", help="folders that teach.py wrote")
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args()
    by_model = defaultdict(list)
    for folder in options.runs:
        run = json.loads((folder / "figures.json").read_text("utf-8"))
        by_model[run["model"].rpartition("/")[2]].append(run)
    figure = Figure(figsize=(10, 3.4), layout="constrained")
    panels = figure.subplots(1, len(PANELS))
    for axes, (title, value) in zip(panels, PANELS.items(), strict=True):
        for model, runs in by_model.items():
            runs.sort(key=lambda run: run["facts"])
            axes.plot([run["facts"] for run in runs], list(map(value, runs)), "o-", label=model)
        axes.set(title=title, xlabel="Facts", xscale="log")
        axes.xaxis.set_major_formatter(ScalarFormatter())
    panels[0].set(ylim=(0, 1.03))
    panels[0].yaxis.set_major_formatter(PercentFormatter(1))
    panels[0].legend(frameon=False, loc="lower left")
    panels[1].set(ylim=0)
    figure.savefig(options.out, dpi=130)


if __name__ == "__main__":
    main()
