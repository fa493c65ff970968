"""The folders that `export` writes, and a split as a task of lm-evaluation-harness."""

import shutil
from itertools import pairwise
from pathlib import Path
from typing import Any

from entailed.exporting import dataset
from entailed.exporting.common import fill, queries, true_answers
from kg.common import files, outputs
from kg.common.errors import log
from kg.split import Split
from phrasing.corpora.chat import chat_question
from phrasing.sentences.phrasebook import Phrasebook
from phrasing.sentences.templates import Templates
from probes.queries import choose_facts

_MARKER = "export.json"
_FILES = {"lm-eval": ["queries.jsonl", "names.json", "task.py", "task.yaml"], "hf": dataset.FILES}


def _written(folder: Path) -> list[str]:
    about = files.read_json(folder / _MARKER)
    more = [name for name in dataset.MORE_FILES if name in about.get("more_files", ())]
    return _FILES.get(about.get("kind", ""), []) + more


def folder_for(format: str) -> outputs.Folder:
    more = dataset.MORE_FILES if format == "hf" else []
    return outputs.Folder(_MARKER, _FILES[format] + more, _written)


FORMATS = tuple(_FILES)


def write(
    stage: Path,
    format: str,
    split: Split,
    phrasebook: Phrasebook,
    name: str,
    wanted: dataset.DatasetSettings,
    seed: int,
    tokenizer: Any = None,
) -> None:
    """With a `tokenizer`, a task asks through its chat template."""
    table = phrasebook.templates.table
    about = {"kind": format, "name": name, "split_hash": split.hash, "templates": table}
    if format == "lm-eval":
        _write_task(stage, split, phrasebook, name, tokenizer)
    else:
        dataset.write(stage, split, phrasebook, name, wanted, seed)
    if more := [name for name in dataset.MORE_FILES if (stage / name).exists()]:
        about["more_files"] = more
    files.write_json(stage / _MARKER, about)


def _in_chat(query: dict[str, Any], split: Split, way: Templates, tokenizer: Any) -> dict[str, Any]:
    opening = way.opening(split.entities[query["subject"]], query["relation"])
    prompt, before = chat_question(tokenizer, query["prompt"], opening)
    return query | {"prompt": prompt, "before": before}


def _as_said(split: Split, wording: Templates, relation: str) -> dict[str, str]:
    """The entities that are not said just as they are named, as "the Baltic Sea" is not."""
    said = {entity: wording.answer(name, relation) for entity, name in split.entities.items()}
    return {entity: answer for entity, answer in said.items() if answer != split.entities[entity]}


def _write_task(
    folder: Path, split: Split, phrasebook: Phrasebook, name: str, tokenizer: Any
) -> None:
    asked = choose_facts(split, "held-out", None, 0)
    ways, end = phrasebook.wordings(split), phrasebook.templates.end
    names = sorted(name + end for name in split.entities.values())
    for short, longer in pairwise(names):
        if end and longer.startswith(short):
            log.warning(f"The harness can never rank {longer!r} above {short!r}; `probe` can.")
    rows = (
        row | {"wording": number}
        for number, way in enumerate(ways)
        for row in queries(split, asked, way)
    )
    if tokenizer is not None:
        rows = (_in_chat(row, split, ways[row["wording"]], tokenizer) for row in rows)
    files.write_jsonl(folder / "queries.jsonl", rows)
    relations = sorted({fact.relation for fact in asked})
    said = [{relation: _as_said(split, way, relation) for relation in relations} for way in ways]
    true = true_answers(split.facts)
    answers = [[*question, true[question]] for question in sorted({fact[:2] for fact in asked})]
    about = {"names": dict(split.entities), "as_said": said, "true": answers}
    files.write_json(folder / "names.json", about)
    shutil.copyfile(Path(__file__).with_name("harness_task.py"), folder / "task.py")
    fill("task.yaml.jinja", folder / "task.yaml", name=name, split=split)
