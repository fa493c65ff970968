"""Training facts, held-out facts that follow from them, and their folder."""

import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from kg.closure import close
from kg.columns import Columns, read_columns, write_columns
from kg.common import files, outputs
from kg.common.errors import InputError, log
from kg.constraints import compile_rules, parse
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
from kg.index import Index

_COLUMNS, _HELD_COLUMNS = "columns.jsonl", "held_out_columns.jsonl"
_TABLES = "entities.tsv", "train.tsv", "held_out.tsv", "other.tsv"
SPLIT = outputs.Folder("split.json", (*_TABLES, _COLUMNS, _HELD_COLUMNS))


@dataclass(frozen=True, repr=False)
class Split:
    """Training facts, and the held-out facts that follow from them or are controls.

    It has `entities`, `train`, `held_out` (each fact's proof depth), `has_controls`, `columns`,
    `hash`, `save(folder)` and `Split.load(folder)`.
    """

    entities: Mapping[str, str]
    """Id to name."""
    train: tuple[Fact, ...]
    held_out: Mapping[Fact, int]
    """Each held-out fact with its proof depth. A control follows from nothing, and has 0."""
    constraints: tuple[str, ...]
    settings: Mapping[str, Any] = field(default_factory=dict)
    other: tuple[Fact, ...] = ()
    """True facts that are neither trained on nor asked about. A probe filters them out."""
    source: Mapping[str, Any] = field(default_factory=dict)
    """That of its graph."""
    columns: Columns = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"<Split of {len(self.train)} training and {len(self.held_out)} held-out facts>"

    @classmethod
    def whole(cls, graph: Graph) -> "Split":
        """Every fact of a graph as a training fact."""
        return cls(
            graph.entities,
            graph.facts,
            {},
            graph.constraints,
            source=graph.source,
            columns=graph.columns,
        )

    @classmethod
    def closed(cls, graph: Graph) -> "Split":
        """Every fact that a graph states or implies, so that nothing is left to derive."""
        rules = compile_rules(map(parse, graph.constraints), Index(graph.facts), graph.entities)
        facts = in_order([*graph.facts, *close(graph.facts, rules)])
        return cls(graph.entities, facts, {}, (), source=graph.source, columns=graph.columns)

    @property
    def has_controls(self) -> bool:
        """Whether its held-out facts were held back at random, and follow from nothing."""
        return bool(self.settings.get("controls"))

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
        return _hash(self.entities.items(), self.train, held_out, self.other)

    @in_bulk()
    def save(self, folder: files.PathLike, *, force: bool = False) -> None:
        with SPLIT.writing(folder, force) as stage:
            write_entities(stage, self.entities)
            files.write_table(stage / "train.tsv", COLUMNS, self.train)
            rows = ((*fact, str(depth)) for fact, depth in self.held_out.items())
            files.write_table(stage / "held_out.tsv", (*COLUMNS, "depth"), rows)
            files.write_table(stage / "other.tsv", COLUMNS, self.other)
            write_columns(stage / _COLUMNS, self.train, self.columns)
            write_columns(stage / _HELD_COLUMNS, self.held_out, self.columns)
            hashes = {"hash": self.hash, "train_hash": _hash(self.train)}
            about = {"constraints": self.constraints, **hashes, **self.settings}
            files.write_json(stage / "split.json", about | {"source": self.source})

    @classmethod
    def load(cls, folder: files.PathLike) -> "Split":
        folder = Path(folder)
        split, stored = _load(folder)
        path, train, held_out, lines = folder / "held_out.tsv", set(split.train), {}, {}
        for line, fact, fields in read_rows(path, split.entities, ("depth",)):
            if fact in train:
                raise InputError(f"{path}:{line}: this fact is also in train.tsv")
            if split.has_controls and fields[3] != "0":
                raise InputError(f"{path}:{line}: a control has depth 0, not {fields[3]!r}")
            if not split.has_controls and not re.fullmatch("[1-9][0-9]{0,8}", fields[3]):
                raise InputError(f"{path}:{line}: depth {fields[3]!r} is not a positive integer")
            held_out[fact], lines[fact] = int(fields[3]), line
        other = folder / "other.tsv"
        split = replace(
            split,
            held_out=dict(sorted(held_out.items())),
            other=read_facts(other, split.entities) if other.exists() else (),
            columns={**split.columns, **read_columns(folder / _HELD_COLUMNS)},
        )
        if stored["hash"] != split.hash and not split.has_controls:
            _prove_again(split, path, lines, is_changed=stored["hash"] is not None)
        return split


def _hash(*tables: Iterable[Sequence[str]]) -> str:
    digest = hashlib.sha256()
    for rows in tables:
        digest.update("\n".join(sorted(map("\t".join, rows))).encode() + b"\n\n")
    return digest.hexdigest()[:16]


def _prove_again(split: Split, path: Path, lines: Mapping[Fact, int], is_changed: bool) -> None:
    """For a split that was changed after it was written, or was written by hand with no hash."""
    rules = compile_rules(map(parse, split.constraints), Index(split.facts), split.entities)
    depths = close(split.train, rules, within=split.held_out)
    changed = "the split's files no longer match the hash in split.json"
    for fact, line in lines.items():
        if depths.get(fact) != split.held_out[fact]:
            how = f"follows at depth {depths[fact]}" if fact in depths else "does not follow"
            fault = f"{path}:{line}: this fact {how} from the training facts"
            if is_changed:
                raise InputError(f"{fault}, and {changed}; make the split again")
            log.warning(f"{fault}, so its score does not show what held_out.tsv says.")
            return
    if is_changed:
        log.warning(f"{path.parent}: {changed}, though each held-out fact still follows.")


def _load(folder: Path) -> tuple[Split, dict[str, Any]]:
    about = read_about(folder, "split")
    hashes = {key: about.pop(key, None) for key in ("hash", "train_hash")}
    entities = read_entities(folder)
    train = in_order(read_facts(folder / "train.tsv", entities))
    if not train:
        raise InputError(f"{folder / 'train.tsv'}: holds no facts")
    constraints, source = tuple(about.pop("constraints")), about.pop("source", {})
    columns = read_columns(folder / _COLUMNS)
    return Split(entities, train, {}, constraints, about, (), source, columns), hashes


def load_training_side(folder: Path) -> Split:
    """A split as training may see it: the file of held-out facts is never opened."""
    split, stored = _load(folder)
    if stored["train_hash"] not in (None, _hash(split.train)):
        log.warning(f"{folder / 'train.tsv'}: no longer matches the hash in split.json.")
    return split
