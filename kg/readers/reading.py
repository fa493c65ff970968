"""What every reader is given, and what it gives back."""

import bz2
import codecs
import gzip
import lzma
import re
import unicodedata
import zlib
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kg.common import files
from kg.common.errors import InputError, first_line
from kg.graph import Fact

MAX_BYTES = 2_000_000_000
_PACKED: dict[str, tuple[bytes, Callable[[Any], Any]]] = {
    "gzip": (rb"\x1f\x8b", gzip.open),
    "bzip2": (rb"BZh[1-9]1AY&SY", bz2.open),
    "xz": (rb"\xfd7zXZ", lzma.open),
}
LIST_MARKS = "\n;|,"
FOREIGN = 4
"""The rank of a label in a language other than English."""
_SELECTORS = "\ufe0e\ufe0f\u034f"


@dataclass(frozen=True)
class Options:
    columns: Sequence[str] = ()
    subject_column: str | None = None
    id_column: str | None = None
    sheet: str | None = None
    separator: str | None = None
    encoding: str | None = None
    max_bytes: int = MAX_BYTES
    split_cells: Mapping[str, str] = field(default_factory=dict)
    """By a column's or a relation's name in lower case: the marks that part a cell's values."""
    link_columns: Collection[str] = ()
    """In lower case, the columns whose numbers are ids of rows."""
    value_columns: Collection[str] = ()
    """In lower case, the columns whose cells are read just as they stand."""
    hidden: bool = False
    """Whether to read what a workbook hides."""

    def __post_init__(self) -> None:
        if self.encoding:
            try:
                b"a".decode(self.encoding, "ignore")
            except (LookupError, ValueError):
                raise InputError(f"--encoding {self.encoding}: no such encoding") from None
            object.__setattr__(self, "encoding", codecs.lookup(self.encoding).name)

    @property
    def named_columns(self) -> list[str]:
        return [name for name in (self.subject_column, self.id_column, *self.columns) if name]

    def check_size(self, size: int, path: Path) -> None:
        if size > self.max_bytes:
            raise InputError(f"{path}: unpacks to over {self.max_bytes:,} bytes; raise --max-bytes")


@dataclass
class Reading:
    facts: list[Fact] = field(default_factory=list)
    labels: dict[str, str] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)
    """What was dropped or mended, for the summary."""
    first_seen: dict[str, str] = field(default_factory=dict)
    """The file and line where a table first names each relation."""
    subject_columns: dict[str, str] = field(default_factory=dict)
    """By each relation that is a sheet's column, in lower case: the column of its subjects."""
    headings: dict[str, str] = field(default_factory=dict)
    """By the same relations: the column's heading, as it was typed."""
    rows: set[str] = field(default_factory=set)
    """The things that have a row of a sheet."""
    constraints: list[str] = field(default_factory=list)
    """What the source itself guarantees. They apply unless the user gives constraints or a map."""
    split_cells: set[str] = field(default_factory=set)
    """The keys of `Options.split_cells` that named something."""
    blank_nodes: int = 0
    preferred: dict[str, tuple[int, int, str]] = field(default_factory=dict)
    """The best of each resource's labels in any RDF file so far, with its rank."""
    predicates: dict[str, str] = field(default_factory=dict)
    """The IRI of each relation that came from RDF."""
    relation_labels: dict[str, str] = field(default_factory=dict)
    templates: dict[str, list[str]] = field(default_factory=dict)
    """A benchmark's own sentences, by relation."""
    options: dict[str, dict[str, str]] = field(default_factory=dict)
    """By relation: the id and the label of each answer that a benchmark lets a model choose."""
    spellings: dict[str, str] = field(default_factory=dict)
    """A benchmark's names, to the last space."""
    cells: dict[Fact, dict[str, str]] = field(default_factory=dict)
    """The further columns of a table of triples."""
    _files: Counter[str] = field(default_factory=Counter)

    def next_prefix(self, kind: str) -> str:
        """For ids that mean something in one file only: none for the first, then "2:", "3:"."""
        self._files[kind] += 1
        return f"{self._files[kind]}:" if self._files[kind] > 1 else ""

    def add_things(self, names: Mapping[str, str], where: str) -> None:
        """Ids and names from a source whose ids may be its own numbering."""
        for entity, name in names.items():
            earlier = self.labels.get(entity, entity)
            if len({entity, name, earlier}) == 3:
                raise InputError(
                    f"{where}: the id {entity!r} is {name!r} here, and {earlier!r} in an earlier "
                    "source; give each thing an id of its own"
                )
            self.labels[entity] = earlier if name == entity else name

    def add_labels(self, labels: dict[str, str], where: str) -> None:
        if self.facts and not any(s in labels or o in labels for s, _, o in self.facts):
            raise InputError(f"{where}: labels none of the entities; its columns are id and label")
        self.labels.update(labels)

    def add_relation_labels(self, labels: Mapping[str, str], where: str) -> None:
        names = {r: self.predicates.get(r, r) for r in {fact.relation for fact in self.facts}}
        found = {r: label for r, iri in names.items() if (label := labels.get(r, labels.get(iri)))}
        self.relation_labels |= found
        if self.facts and not found:
            raise InputError(f"{where}: labels none of the relations; its columns are id and label")

    def label_of(self, relation: str) -> str | None:
        """As the user gave it, or else as any of the RDF files does, unless in another language."""
        rank, _, label = self.preferred.get(self.predicates.get(relation, relation), (0, 0, None))
        return self.relation_labels.get(relation, label if rank < FOREIGN else None)


def clean(text: str) -> str:
    """One spelling for text that looks the same: NFC, with single plain spaces."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).replace("\ufeff", "").replace("\u200b", "")
    return " ".join(text.split())


class Lines(str):
    """The clean text of a cell that has several lines."""

    lines: list[str]

    @classmethod
    def of(cls, text: str) -> "Lines":
        made = cls(clean(text))
        made.lines = list(map(clean, text.split("\n")))
        return made


def split_list(text: str, marks: str) -> list[str]:
    """The parts of a cell. One in double quotes may hold the marks, as in `"Acme, Inc.", Borel`."""
    lines = text.lines if isinstance(text, Lines) and "\n" in marks else [text]
    mark = re.escape(marks)
    part = re.compile(rf' *"((?:[^"]|"")+)" *(?=[{mark}]|$)|([^{mark}]+)')
    found = (each for line in lines for each in part.findall(line))
    parts = (quoted.replace('""', '"') or bare for quoted, bare in found)
    return [stripped for each in parts if (stripped := each.strip())]


def outline(text: str) -> str:
    """What is left of a text when the usual slips of typing, and invisible marks, are taken out."""
    if not text.isascii():
        visible = (c for c in text if unicodedata.category(c) != "Cf" and c not in _SELECTORS)
        text = clean(unicodedata.normalize("NFKC", "".join(visible)))
    return text.casefold().rstrip(".") if len(text) > 1 else text


def read_bytes(path: Path, options: Options) -> bytes:
    """A file's content, unpacked if it is compressed."""
    with files.reading(path), path.open("rb") as file:
        start = file.peek(10)
        kind = next((k for k, (magic, _) in _PACKED.items() if re.match(magic, start)), None)
        stream = _PACKED[kind][1](file) if kind else file
        chunks, size = [], 0
        try:
            while chunk := stream.read(1 << 24):
                chunks.append(chunk)
                options.check_size(size := size + len(chunk), path)
        except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
            if not kind:
                raise
            raise InputError(f"{path}: damaged {kind} file: {first_line(error)}") from None
    return b"".join(chunks)


def read_text(path: Path, options: Options) -> str:
    return files.decode(read_bytes(path, options), path, options.encoding)
