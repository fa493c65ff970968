"""Training facts, held-out facts that follow from them, and their folder."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from kg import files
from kg.errors import InputError
from kg.graph import (
    COLUMNS,
    Fact,
    Graph,
    in_bulk,
    in_order,
    read_about,
    read_entities,
    read_facts,
    read_rows,
    write_entities,
)


@dataclass(frozen=True, repr=False)
class Split:
    entities: Mapping[str, str]
    """Id to name."""
    train: tuple[Fact, ...]
    held_out: Mapping[Fact, int]
    """Each held-out fact with its proof depth."""
    constraints: tuple[str, ...]
    settings: Mapping[str, Any] = field(default_factory=dict)
    other: tuple[Fact, ...] = ()
    """True facts that are neither trained on nor asked about. A probe filters them out."""

    def __repr__(self) -> str:
        return f"<Split of {len(self.train)} training and {len(self.held_out)} held-out facts>"

    @classmethod
    def whole(cls, graph: Graph) -> "Split":
        """Every fact of a graph as a training fact."""
        return cls(graph.entities, graph.facts, {}, graph.constraints)

    @property
    def facts(self) -> tuple[Fact, ...]:
        return (*self.train, *self.held_out, *self.other)

    @property
    def relations(self) -> list[str]:
        return sorted({fact.relation for fact in self.facts})

    @cached_property
    def hash(self) -> str:
        """Equal for two splits exactly when their names and facts are."""
        held_out = [(*fact, str(depth)) for fact, depth in self.held_out.items()]
        digest = hashlib.sha256()
        for rows in (self.entities.items(), self.train, held_out, self.other):
            digest.update("\n".join(sorted(map("\t".join, rows))).encode() + b"\n\n")
        return digest.hexdigest()[:16]

    @in_bulk()
    def save(self, folder: files.PathLike, *, force: bool = False) -> None:
        files.check_free(Path(folder), force)
        with files.staged_folder(Path(folder), "split.json") as stage:
            write_entities(stage, self.entities)
            files.write_table(stage / "train.tsv", COLUMNS, self.train)
            rows = ((*fact, str(depth)) for fact, depth in self.held_out.items())
            files.write_table(stage / "held_out.tsv", (*COLUMNS, "depth"), rows)
            files.write_table(stage / "other.tsv", COLUMNS, self.other)
            about = {"constraints": self.constraints, "hash": self.hash, **self.settings}
            files.write_json(stage / "split.json", about)

    @classmethod
    def load(cls, folder: files.PathLike) -> "Split":
        folder = Path(folder)
        split = load_training_side(folder)
        path, train, held_out = folder / "held_out.tsv", set(split.train), {}
        for line, fact, fields in read_rows(path, split.entities, ("depth",)):
            if fact in train:
                raise InputError(f"{path}:{line}: this fact is also in train.tsv")
            if not fields[3].isdecimal() or int(fields[3]) < 1:
                raise InputError(f"{path}:{line}: depth {fields[3]!r} is not a positive integer")
            held_out[fact] = int(fields[3])
        path = folder / "other.tsv"
        other = read_facts(path, split.entities) if path.exists() else ()
        return replace(split, held_out=dict(sorted(held_out.items())), other=other)


def load_training_side(folder: Path) -> Split:
    """A split as training may see it: the file of held-out facts is never opened."""
    about = read_about(folder, "split")
    about.pop("hash", None)
    entities = read_entities(folder)
    train = in_order(read_facts(folder / "train.tsv", entities))
    if not train:
        raise InputError(f"{folder / 'train.tsv'}: holds no facts")
    return Split(entities, train, {}, tuple(about.pop("constraints")), about)
