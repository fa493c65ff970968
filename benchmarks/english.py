"""A seeded sample of natural sentences to judge, and how fast `phrase` writes them.

`--data` holds the folders `codex-s` (train.tsv, relation_labels.tsv) and `bear`. CoDEx-S has no
names for its entities, so its sentences hold Wikidata's ids.
"""

import argparse
import json
import random
import tempfile
from collections import defaultdict
from pathlib import Path

from graph_size import command

import entailed
from kg.common.errors import quiet

EXAMPLES = Path(__file__).parents[1] / "examples"


def codex(data: Path) -> entailed.Graph:
    folder = data / "codex-s"
    labels = folder / "relation_labels.tsv"
    return entailed.import_graph(folder / "train.tsv", relation_labels=labels)


def graphs(data: Path) -> dict[str, entailed.Graph]:
    return {
        "CoDEx-S": codex(data),
        "BEAR": entailed.import_graph(data / "bear"),
        "staff": entailed.import_graph(
            EXAMPLES / "org-chart" / "staff.csv",
            subject_column="Employee",
            id_column="Id",
            constraints="report = ^manager",
        ),
        "family": entailed.import_graph(
            EXAMPLES / "wikidata" / "family" / "triples.tsv",
            labels=EXAMPLES / "wikidata" / "family" / "labels.tsv",
            entities=500,
        ),
    }


def sample(graph: entailed.Graph, count: int, folder: Path, seed: int) -> list[str]:
    """Half are of one step. Each sequence of relations is as likely as any other of its length."""
    rng, groups = random.Random(seed), defaultdict(list)
    for style in ("next-state", "compositional"):
        options = {"length": 3, "max_paths": 5000, "seed": seed, "force": True}
        corpus = entailed.phrase(
            graph, style=style, templates="natural", out=folder / "c", **options
        )
        for row in map(json.loads, corpus.read_text("utf-8").splitlines()):
            groups[style, *row["path"][1::2]].append(row)
    lengths = [1] * (count // 2) + [2 + at % 2 for at in range(count - count // 2)]
    chosen = [rng.choice([key for key in groups if len(key) == n + 1]) for n in lengths]
    return [f"{'/'.join(key[1:])}\t{rng.choice(groups[key])['text'].strip()}" for key in chosen]


def speed(data: Path, folder: Path) -> None:
    """Through the command, start-up included."""
    codex(data).save(folder / "graph")
    for style in ("compositional", "best"):
        for templates in ([], ["--templates=possessive"]):
            out = folder / "corpus.jsonl"
            seconds, peak = command(
                "phrase", folder / "graph", f"--style={style}", *templates, "--out", out, "--force"
            )
            with out.open("rb") as file:
                count = sum(1 for _ in file)
            print(
                style, *templates, f"{count:,} sentences, {count / seconds:,.0f} a second", end=""
            )
            print(f", {peak:.2f} GB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["sample", "speed"])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, quiet():
        if options.what == "speed":
            return speed(options.data, Path(folder))
        for name, graph in graphs(options.data).items():
            for line in sample(graph, 50, Path(folder), options.seed):
                print(name, line, sep="\t")


if __name__ == "__main__":
    main()
