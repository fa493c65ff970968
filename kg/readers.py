"""Users' tab-separated files of triples and of labels."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

from kg.errors import InputError
from kg.files import read_lines
from kg.graph import Fact

_TRIPLE = (("subject", "head", "source"), ("relation", "predicate"), ("object", "tail", "target"))
_LABEL = (("id", "qid", "entity"), ("label", "name"))
# Spreadsheets quote whole fields. A name that merely holds quotes ("Al" Smith) does not match.
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')


def clean(text: str) -> str:
    """One spelling for text that looks the same: NFC, with single plain spaces."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def _field(text: str) -> str:
    if quoted := _QUOTED.fullmatch(text.strip()):
        text = quoted[1].replace('""', '"')
    return clean(text)


def _header_order(fields: list[str], columns: Sequence[Sequence[str]]) -> list[int] | None:
    lowered = [field.lower() for field in fields]
    found = [[at for at, field in enumerate(lowered) if field in names] for names in columns]
    return [places[0] for places in found] if all(len(each) == 1 for each in found) else None


def _rows(path: Path, columns: Sequence[Sequence[str]]) -> Iterator[tuple[int, list[str]]]:
    """Rows in the order of `columns`, which a header may name in any order and case."""
    order, width, first = list(range(len(columns))), len(columns), True
    header = None
    for number, line in read_lines(path):
        fields = [_field(text) for text in line.split("\t")]
        if not any(fields) or fields == header:
            continue
        if first and (named := _header_order(fields, columns)):
            order, width, header, first = named, len(fields), fields, False
            continue
        first = False
        if len(fields) <= max(order) or any(fields[width:]):
            expected = ", ".join(names[0] for names in columns)
            raise InputError(
                f"{path}:{number}: expected {width} tab-separated fields ({expected}), "
                f"found {len(fields)}"
            )
        yield number, [fields[at] for at in order]


def read_triples(path: Path) -> Iterator[Fact]:
    for number, fields in _rows(path, _TRIPLE):
        if not all(fields):
            raise InputError(f"{path}:{number}: the {_TRIPLE[fields.index('')][0]} is empty")
        yield Fact(*fields)


def read_labels(path: Path) -> dict[str, str]:
    """Id to label. An id with an empty label is left out."""
    labels: dict[str, str] = {}
    for number, (entity, label) in _rows(path, _LABEL):
        if not entity:
            raise InputError(f"{path}:{number}: the id is empty")
        if label and labels.setdefault(entity, label) != label:
            raise InputError(f"{path}:{number}: {entity} already has the label {labels[entity]!r}")
    return labels
