"""Work that must grow as the facts do, at one size and at ten times that: an export of a hub, and
the leak check on names that are not Latin. Times are CPU seconds, without start-up.
"""

import random
import tempfile
import time
from pathlib import Path

import pandas

import entailed
from kg.common.errors import quiet
from phrasing.corpora.corpus import Corpus
from phrasing.corpora.leaks import find_leak
from phrasing.sentences.templates import Templates

SCRIPTS = {
    "Cyrillic": "абвгдежзиклмнопрстуф",
    "Chinese": "王李张刘陈杨黄赵吴周明华伟芳娜敏静丽强磊",
}


def split_of(facts: list[tuple[str, str, str]], converse: str) -> entailed.Split:
    table = pandas.DataFrame(facts, columns=["subject", "relation", "object"])
    graph = entailed.import_graph(table, constraints=f"{converse} = ^{facts[0][1]}")
    return entailed.split(graph, relations=converse)


def export(members: int, format: str, folder: Path) -> tuple[float, float]:
    """The seconds and the megabytes, for one department with this many members."""
    split = split_of([(f"Person {n}", "department", "Sales") for n in range(members)], "member")
    options = {"license": "cc0-1.0"} if format == "hf" else {}
    began = time.process_time()
    entailed.export(split, format=format, out=folder / format, force=True, **options)
    size = sum(path.stat().st_size for path in (folder / format).rglob("*"))
    return time.process_time() - began, size / 1e6


def leak_check(people: int, letters: str, folder: Path) -> float:
    rng = random.Random(0)
    names = sorted({"".join(rng.choices(letters, k=6)) for _ in range(people)})
    facts = [(name, "parent", names[n // 3]) for n, name in enumerate(names) if n]
    split = split_of(facts, "child")
    entailed.phrase(split, style="next-state", length=1, out=folder / "c.jsonl", force=True)
    corpus, began = Corpus.load(folder / "c.jsonl"), time.process_time()
    assert find_leak(corpus, split, Templates.load(None)) is None
    return time.process_time() - began


def main() -> None:
    with tempfile.TemporaryDirectory() as name, quiet():
        folder = Path(name)
        export(20, "hf", folder)  # So that every module is loaded.
        for format in ("hf", "lm-eval"):
            for members in (2000, 20_000):
                seconds, size = export(members, format, folder)
                print(f"Export as {format}, {members:,} members: {seconds:.2f} s, {size:.1f} MB")
        for script, letters in SCRIPTS.items():
            for people in (5000, 50_000):
                seconds = leak_check(people, letters, folder)
                print(f"Leak check in {script}, {people:,} people: {seconds:.2f} s", flush=True)


if __name__ == "__main__":
    main()
