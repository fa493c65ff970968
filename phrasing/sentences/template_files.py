"""Reading a file of templates: ours, or one with `[X]` and `[Y]` as BEAR, LAMA and ParaRel have."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from kg.common import files
from kg.common.errors import InputError
from kg.readers.dispatch import read_columns
from phrasing.wordings import WORDINGS

BUILT_IN = {
    name: WORDINGS / f"{name}.toml"
    for name in ("natural", "possessive", "plain", "symbolic", "unseen")
}
_MARK = re.compile(r"\[([XY])]")


def is_template(given: object) -> bool:
    """Whether what stands for a file of templates is itself the template of a fact."""
    return isinstance(given, str) and "{{" in given and not os.path.exists(given)


def is_cloze(source: object) -> bool:
    return isinstance(source, str) and "{{" not in source and bool(_MARK.search(source))


def cut_verbatim(source: str) -> tuple[list[str], list[int]]:
    """Its literal texts, and which name stands between each two."""
    parts = _MARK.split(source)
    return parts[::2], ["XY".index(mark) for mark in parts[1::2]]


def cut_cloze(source: str, end: str) -> tuple[list[str], list[int]]:
    """As a sentence of ours, with a space first and a closing mark. LAMA spaces its stops."""
    text = re.sub(r" ([.,])(?= |$)", r"\1", source.strip()).replace("] 's ", "]'s ")
    return cut_verbatim(" " + text + ("" if re.search(r"[.!?。][\"'”)]?$", text) else end))


def natural(table: dict[str, Any]) -> dict[str, Any]:
    """The table over the grammar's own templates."""
    base, own = files.read_toml(WORDINGS / "natural.toml"), table.get("remedies", {})
    return base | table | ({"remedies": base["remedies"] | own} if isinstance(own, dict) else {})


def read_table(path: Path, usual: str) -> dict[str, Any]:
    """The file's table, over the wording that it `extends`.

    Unless it says which, that is the `usual` one. But a file with its own `fact` needs no grammar,
    and one that describes verbs does.
    """
    if path.suffix.lower() in (".json", ".jsonl", ".tsv", ".csv"):
        listed = defaultdict(list)
        for where, relation, sentence in _listed(path):
            if not isinstance(relation, str) or not relation.strip() or not is_cloze(sentence):
                raise InputError(f"{where}: expected a relation and a template with [X] and [Y]")
            if sorted(_MARK.findall(sentence)) != ["X", "Y"]:
                raise InputError(f"{where}: the template must hold [X] and [Y], once each")
            listed[relation.strip()].append(
                unicodedata.normalize("NFC", " ".join(sentence.split()))
            )
        if not listed:
            raise InputError(f"{path}: holds no templates")
        table: dict[str, Any] = {"relations": dict(listed)}
    else:
        table = files.read_toml(path, prose=True)
    extends, entries = table.pop("extends", None), table.get("relations", {})
    if extends not in (None, "natural", "possessive"):
        raise InputError(f'{path}: `extends` can only be "natural" or "possessive"')
    extends = extends or ("possessive" if "fact" in table else usual)
    for name, entry in entries.items() if isinstance(entries, dict) else ():
        if is_cloze(entry) or isinstance(entry, list):
            entry = entries[name] = {"template": entry}
        if not isinstance(entry, dict):
            continue
        if is_cloze(given := entry.get("template")) or isinstance(given, list):
            more = entry.get("templates", [])
            given = given if isinstance(given, list) else [given]
            entry["templates"] = given + more if isinstance(more, list) else more
            del entry["template"]
        if entry.keys() & {"verb", "templates", "several"}:
            extends = "natural"
    return natural(table) if extends == "natural" or table.get("grammar") is True else table


def _listed(path: Path) -> Iterator[tuple[str, Any, Any]]:
    """Each template with its place and its relation."""
    if path.suffix.lower() in (".tsv", ".csv"):
        for where, (relation, sentence) in read_columns(path, ("relation", "template")):
            yield where, relation, sentence
        return
    found: list[tuple[str, Any, Any]]
    if path.suffix.lower() == ".jsonl":
        found = [
            (f"{path}:{line}", row.get("relation"), row) for line, row in files.read_jsonl(path)
        ]
    elif isinstance(whole := files.parse_json(files.read_text(path), path, 1), dict):
        found = [(f"{path}: {relation}", relation, entry) for relation, entry in whole.items()]
    else:
        raise InputError(f"{path}: expected an object with the templates of each relation")
    for where, relation, entry in found:
        if isinstance(entry, dict):
            entry = next(
                (entry[k] for k in ("templates", "template", "pattern") if k in entry), None
            )
        for sentence in entry if isinstance(entry, list) and entry else [entry]:
            yield where, relation, sentence
