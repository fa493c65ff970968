"""Benchmarks that come with their own wordings: BEAR's folder, and LAMA's JSON Lines."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from kg.common import files
from kg.common.errors import InputError
from kg.graph import Fact
from kg.readers.columns import TRIPLE
from kg.readers.reading import Options, Reading, clean, read_text

_BEAR, _LAMA = "metadata_relations.json", "relations.jsonl"


def is_lama(text: str) -> bool:
    """Whether these JSON Lines are facts or relations, by the keys of the first."""
    first = text.lstrip().partition("\n")[0]
    keys = (('"sub_label"', '"obj_label"'), ('"relation"', '"template"'))
    is_triple = any(f'"{name}"' in first.lower() for name in TRIPLE[0])
    return (
        first.startswith("{")
        and not is_triple
        and any(all(key in first for key in pair) for pair in keys)
    )


def is_benchmark(folder: Path) -> bool:
    return (folder / _BEAR).is_file() or any(map(_starts_as_lama, folder.glob("*.jsonl")))


def _starts_as_lama(path: Path) -> bool:
    with files.reading(path), path.open("rb") as file:
        return is_lama(file.readline().decode("utf-8-sig", "replace"))


def read_folder(folder: Path, options: Options, reading: Reading) -> None:
    """LAMA keeps its relations beside the folder of their facts, or in it."""
    if (folder / _BEAR).is_file():
        for relation in _read_bear_relations(folder / _BEAR, options, reading):
            path = folder / f"{relation}.jsonl"
            if path.parent != folder or not path.is_file():
                raise InputError(f"{folder / _BEAR}: names {relation!r}, which has no file here")
            read_lines(path, read_text(path, options), reading)
        return
    paths = [path for path in sorted(folder.glob("*.jsonl")) if path.name != _LAMA]
    if not paths:
        raise InputError(f"{folder}: is a folder, and neither BEAR's nor LAMA's; name its files")
    beside = [each / _LAMA for each in (folder, folder.resolve().parent) if (each / _LAMA).exists()]
    for path in [*beside[:1], *paths]:
        read_lines(path, read_text(path, options), reading)


def _read_bear_relations(path: Path, options: Options, reading: Reading) -> list[str]:
    about = files.parse_json(read_text(path, options), path, 1)
    if not isinstance(about, dict) or not all(isinstance(each, dict) for each in about.values()):
        raise InputError(f"{path}: expected an object for each relation")
    for relation, entry in about.items():
        where, labels = f"{path}: {relation}", entry.get("answer_space_labels")
        lists = entry.get("templates"), labels, entry.get("answer_space_ids") or labels
        if not all(isinstance(each, list) and each and all(map(_is_text, each)) for each in lists):
            raise InputError(f"{where}: needs `templates` and `answer_space_labels`, as lists")
        templates, labels, ids = lists
        if not len(labels) == len(set(labels)) == len(ids) == len(set(map(clean, ids))):
            raise InputError(f"{where}: each option needs one label and one id of its own")
        # A template's place is its wording's number, so one that repeats is kept, as P103's does.
        reading.templates[relation] = [_template(each, where) for each in templates]
        reading.options[relation] = dict(zip(map(clean, ids), labels, strict=True))
        for entity, label in reading.options[relation].items():
            # Where one relation has "the Netherlands", another has the bare name.
            if reading.labels.get(entity, "the ").startswith("the "):
                reading.labels[entity] = clean(label)
    return list(about)


def _is_text(value: Any) -> bool:
    return isinstance(value, str) and bool(clean(value))


def _template(template: Any, where: str) -> str:
    if not _is_text(template) or sorted(re.findall(r"\[([XY])]", template)) != ["X", "Y"]:
        raise InputError(f"{where}: a template must hold [X] and [Y], once each")
    return template


def _rows(path: Path, text: str) -> Iterator[tuple[str, dict[str, Any]]]:
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            if not isinstance(row := files.parse_json(line, path, number), dict):
                raise InputError(f"{path}:{number}: expected an object")
            yield f"{path}:{number}", row


def read_lines(path: Path, text: str, reading: Reading) -> None:
    """A row is a fact, or a relation with its template."""
    for where, row in _rows(path, text):
        if "sub_label" not in row and _is_text(row.get("relation")):
            relation, template = clean(row["relation"]), _template(row.get("template"), where)
            if template not in (known := reading.templates.setdefault(relation, [])):
                known.append(template)
            if _is_text(row.get("label")):
                reading.relation_labels.setdefault(relation, clean(row["label"]))
            continue
        if "masked_sentences" in row and row.get("sub_label") == "Squad":
            raise InputError(f"{where}: is a sentence with a gap, and has no subject or relation")
        relation = clean(str(row.get("predicate_id") or row.get("pred") or path.stem))
        subject = _entity(row, "sub", where)
        reading.labels.setdefault(subject, clean(row["sub_label"]))
        reading.spellings.setdefault(subject, row["sub_label"])
        if options := list(reading.options.get(relation, ())):
            at = row.get("answer_idx")
            if type(at) is not int or not 0 <= at < len(options):
                raise InputError(f"{where}: `answer_idx` must be one of 0 to {len(options) - 1}")
            target = options[at]
        else:
            reading.labels.setdefault(target := _entity(row, "obj", where), clean(row["obj_label"]))
            reading.spellings.setdefault(target, row["obj_label"])
        reading.facts.append(Fact(subject, relation, target))


def _entity(row: dict[str, Any], side: str, where: str) -> str:
    if not _is_text(label := row.get(f"{side}_label")):
        raise InputError(f"{where}: needs a `{side}_label`")
    return clean(str(row.get(f"{side}_id") or row.get(f"{side}_uri") or label))
