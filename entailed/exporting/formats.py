"""A split as a task of lm-evaluation-harness, or as a Hugging Face dataset."""

import shutil
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from itertools import pairwise
from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined

from kg.common import files, outputs
from kg.common.errors import log
from kg.graph import Fact
from kg.split import SPLIT, Split
from phrasing.templates import Templates
from probes.queries import choose_facts

_HERE = Path(__file__).parent
_MARKER = "export.json"
_FILES = {
    "lm-eval": ["queries.jsonl", "names.json", "task.py", "task.yaml"],
    "hf": ["train.jsonl", "test.jsonl", "entities.jsonl", "README.md"]
    + [f"split/{name}" for name in (SPLIT.marker, *SPLIT.names)],
}


def _written(folder: Path) -> list[str]:
    return _FILES.get(files.read_json(folder / _MARKER).get("kind", ""), [])


FORMATS = {kind: outputs.Folder(_MARKER, names, _written) for kind, names in _FILES.items()}


def write(stage: Path, format: str, split: Split, wording: Templates, name: str) -> None:
    asked = choose_facts(split, "held-out", None, 0)
    (_write_task if format == "lm-eval" else _write_dataset)(stage, split, asked, wording, name)
    about = {"kind": format, "name": name, "split_hash": split.hash, "templates": wording.table}
    files.write_json(stage / _MARKER, about)


def _questions(
    split: Split, facts: Sequence[Fact], known: Sequence[Fact], wording: Templates
) -> Iterator[dict[str, Any]]:
    true = defaultdict(list)
    for subject, relation, target in sorted(known):
        true[subject, relation].append(target)
    for fact in facts:
        prompt, before, after = wording.question(split.entities[fact.subject], fact.relation)
        words = {"prompt": prompt, "before": before, "after": after, "true": true[fact[:2]]}
        yield {**fact._asdict(), "depth": split.held_out.get(fact, 0), **words}


def _fill(template: str, path: Path, **variables: object) -> None:
    jinja = Environment(undefined=StrictUndefined, trim_blocks=True, keep_trailing_newline=True)
    files.write_text(path, jinja.from_string(files.read_text(_HERE / template)).render(variables))


def _write_task(
    folder: Path, split: Split, asked: Sequence[Fact], wording: Templates, name: str
) -> None:
    names = sorted(name + wording.table["end"] for name in split.entities.values())
    for short, longer in pairwise(names):
        if wording.table["end"] and longer.startswith(short):
            log.warning(f"The harness can never rank {longer!r} above {short!r}; `probe` can.")
    files.write_jsonl(folder / "queries.jsonl", _questions(split, asked, split.facts, wording))
    files.write_json(folder / "names.json", {"names": dict(split.entities)})
    shutil.copyfile(_HERE / "harness_task.py", folder / "task.py")
    _fill("task.yaml.jinja", folder / "task.yaml", name=name, split=split)


def _write_dataset(
    folder: Path, split: Split, asked: Sequence[Fact], wording: Templates, name: str
) -> None:
    def with_text(row: dict[str, Any]) -> dict[str, Any]:
        continuation = row.pop("before") + split.entities[row["object"]] + row.pop("after")
        return {**row, "continuation": continuation, "text": row["prompt"] + continuation}

    # A training row must not give a held-out answer away.
    for part, facts, known in (("train", split.train, split.train), ("test", asked, split.facts)):
        rows = _questions(split, facts, known, wording)
        files.write_jsonl(folder / f"{part}.jsonl", map(with_text, rows))
    entities = ({"id": entity, "name": text} for entity, text in split.entities.items())
    files.write_jsonl(folder / "entities.jsonl", entities)
    split.save(folder / "split")
    depths = sorted(Counter(split.held_out[fact] for fact in asked).items())
    about = {"name": name, "split": split, "depths": depths, "version": version("entailed")}
    _fill("card.md.jinja", folder / "README.md", **about)
