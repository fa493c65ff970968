"""Importing, closing, splitting and phrasing a large graph, through the commands themselves.

The graph is a random forest of `parent` facts with an `employer` for each person. Closing it under
`parent/parent -> grandparent` adds half as many facts again. Start-up is included.
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def command(*arguments: object) -> tuple[float, float]:
    """Seconds, and peak GB."""
    began = time.perf_counter()
    line = [sys.executable, "-m", "entailed", *map(str, arguments)]
    process = subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"error: `entailed {arguments[0]}` failed")
    unit = 1 if sys.platform == "darwin" else 1024
    return time.perf_counter() - began, usage.ru_maxrss * unit / 1e9


def measure(facts: int, folder: Path) -> float:
    rng, source = random.Random(0), folder / "triples.tsv"
    with source.open("w") as file:
        for person in range(1, facts // 2 + 1):
            file.write(f"Q{person}\tparent\tQ{rng.randrange(person // 3, person)}\n")
            file.write(f"Q{person}\temployer\tC{rng.randrange(facts // 100)}\n")
    graph, split, corpus = folder / "graph", folder / "split", folder / "corpus.jsonl"
    stages = {
        "import": command(
            "import", source, "--constraint=parent/parent -> grandparent", "--out", graph
        ),
        "split": command("split", graph, "--out", split),
    }
    total = sum(seconds for seconds, _ in stages.values())
    shown = ", ".join(f"{name} {s:.1f} s ({peak:.2f} GB)" for name, (s, peak) in stages.items())
    print(f"{facts:,} facts: {shown}; together {total:.1f} s", flush=True)
    seconds, peak = command(
        "phrase", split, "--style=compositional", "--max-paths=10000000", "--out", corpus
    )
    with corpus.open("rb") as file:
        count = sum(1 for _ in file)
    print(
        f"  phrase: {count:,} sentences, {count / seconds:,.0f} a second ({peak:.2f} GB)",
        flush=True,
    )
    return total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--facts", type=int, nargs="+", default=[100_000, 1_000_000])
    totals = []
    for facts in parser.parse_args().facts:
        with tempfile.TemporaryDirectory() as folder:
            totals.append(measure(facts, Path(folder)))
    print(f"The largest took {totals[-1] / totals[0]:.1f}x the time of the smallest.")


if __name__ == "__main__":
    main()
