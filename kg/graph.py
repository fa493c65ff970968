"""A knowledge graph and its folder."""

import gc
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import compress
from operator import itemgetter, lt, ne
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel, ValidationError

from kg.columns import Columns, read_columns, write_columns
from kg.common import files, outputs
from kg.common.errors import InputError, unknown

COLUMNS = ("subject", "relation", "object")
_TABLES = ("entities.tsv", "triples.tsv", "derived.tsv", "columns.jsonl")
_OF_ROOM = ("frames.npz", "positions.tsv")


def _written(folder: Path) -> tuple[str, ...]:
    return (*_TABLES, *_OF_ROOM) if (folder / _OF_ROOM[0]).exists() else _TABLES


GRAPH = outputs.Folder("graph.json", _TABLES, _written)
ROOM = outputs.Folder("graph.json", (*_TABLES, *_OF_ROOM), _written)


class Fact(NamedTuple):
    """Reads "`subject`'s `relation` is `object`". Entities are given by id."""

    subject: str
    relation: str
    object: str


as_fact: Callable[[Iterable[str]], Fact] = partial(tuple.__new__, Fact)
"""`Fact(*parts)` at a third of the cost, for loops over millions."""


@contextmanager
def in_bulk() -> Iterator[None]:
    """Pause the cycle collector, which would scan every fact again and again as they pile up."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            # This ages all that was made at no cost; as young objects they would be scanned twice.
            if not gc.get_freeze_count():
                gc.freeze()
                gc.unfreeze()
            gc.enable()


@dataclass(frozen=True, repr=False)
class Graph:
    """Named entities, the facts between them, and the constraints that they are meant to obey.

    It has `entities` (id to name), `facts`, `constraints`, `columns` (each fact's further cells),
    `save(folder)` and `Graph.load(folder)`.
    """

    entities: Mapping[str, str]
    """Id to name. Names are unique."""
    facts: tuple[Fact, ...]
    constraints: tuple[str, ...] = ()
    derived: frozenset[Fact] = frozenset()
    """The facts that constraints added to what the source stated."""
    source: Mapping[str, Any] = field(default_factory=dict)
    seed: int = 0
    columns: Columns = field(default_factory=dict)

    def __post_init__(self) -> None:
        # Sorted, so that nothing made from a graph depends on the order of its source.
        object.__setattr__(self, "facts", in_order(self.facts))
        object.__setattr__(self, "entities", {e: self.entities[e] for e in sorted(self.entities)})
        if len(set(self.entities.values())) < len(self.entities):
            raise InputError("entity names must be unique")
        for text in (*self.entities, *self.entities.values(), *self.relations):
            if not text or "\t" in text or "\n" in text or "\r" in text:
                raise InputError(
                    f"{text!r}: an id or name cannot be empty or hold a tab or newline"
                )
        if absent := mentioned(self.facts) - self.entities.keys():
            raise InputError(f"a fact names {min(absent)!r}, which is not an entity's id")

    def __repr__(self) -> str:
        return f"<Graph of {len(self.entities)} entities and {len(self.facts)} facts>"

    @cached_property
    def relations(self) -> list[str]:
        return sorted(set(map(itemgetter(1), self.facts)))

    @in_bulk()
    def save(self, folder: files.PathLike, *, force: bool = False) -> None:
        with GRAPH.writing(folder, force) as stage:
            write_entities(stage, self.entities)
            files.write_table(stage / "triples.tsv", COLUMNS, self.facts)
            files.write_table(
                stage / "derived.tsv", COLUMNS, filter(self.derived.__contains__, self.facts)
            )
            write_columns(stage / "columns.jsonl", self.facts, self.columns)
            about = {"constraints": self.constraints, "source": self.source, "seed": self.seed}
            files.write_json(stage / "graph.json", about)

    @classmethod
    def load(cls, folder: files.PathLike) -> "Graph":
        folder = Path(folder)
        about = read_about(folder, "graph")
        entities = read_entities(folder)
        facts = read_facts(folder / "triples.tsv", entities)
        derived = folder / "derived.tsv"
        return cls(
            entities,
            facts,
            tuple(about["constraints"]),
            frozenset(read_facts(derived, entities) if derived.exists() else ()).intersection(
                facts
            ),
            about.get("source", {}),
            about.get("seed", 0),
            read_columns(folder / "columns.jsonl"),
        )


def in_order(facts: Iterable[Fact]) -> tuple[Fact, ...]:
    """Sorted and without repeats. Stored facts are so already, which is quick to see."""
    facts = tuple(facts)
    if set(map(type, facts)) - {Fact}:
        facts = tuple(Fact(*fact) for fact in facts)
    if all(map(lt, facts, facts[1:])):
        return facts
    ordered = sorted(facts, key="\0".join)
    return (ordered[0], *compress(ordered[1:], map(ne, ordered, ordered[1:])))


def mentioned(facts: Collection[Fact]) -> set[str]:
    return {*map(itemgetter(0), facts), *map(itemgetter(2), facts)}


def restrict(graph: Graph, facts: Iterable[Fact]) -> Graph:
    """The graph of these facts and the entities that they mention, or that are options."""
    kept = tuple(facts)
    options = (e for each in graph.source.get("options", {}).values() for e in each)
    entities = {entity: graph.entities[entity] for entity in {*mentioned(kept), *options}}
    return replace(graph, entities=entities, facts=kept, derived=graph.derived & set(kept))


def check_relations(names: Iterable[str], known: Collection[str], where: object = None) -> None:
    for name in names:
        if name not in known:
            raise unknown("relation", name, known, where)


def find_entity(entities: Mapping[str, str], text: str) -> str:
    """The id of the entity that has `text` as its id or, failing that, as its name."""
    text = unicodedata.normalize("NFC", text)
    if text in entities:
        return text
    ids = {name: entity for entity, name in entities.items()}
    if text not in ids:
        raise unknown("entity", text, ids)
    return ids[text]


class _Source(BaseModel):
    """The keys of a graph's `source` that later commands read."""

    relation_labels: dict[str, str] = {}
    subject_columns: dict[str, str] = {}
    headings: dict[str, str] = {}
    templates: dict[str, list[str]] = {}
    options: dict[str, dict[str, str]] = {}
    spellings: dict[str, str] = {}


def read_about(folder: Path, kind: str) -> dict[str, Any]:
    """The `graph.json` or `split.json` of a folder."""
    path = folder / f"{kind}.json"
    if not path.is_file():
        cause = f"it has no {path.name}" if folder.exists() else "no such file or directory"
        raise InputError(f"{folder}: not a {kind} folder: {cause}")
    about = files.read_json(path)
    constraints = about.setdefault("constraints", [])
    if not isinstance(constraints, list) or not all(isinstance(c, str) for c in constraints):
        raise InputError(f"{path}: `constraints` must be a list of strings")
    try:
        _Source.model_validate(about.get("source", {}), strict=True)
    except ValidationError:
        raise InputError(f"{path}: `source` is damaged") from None
    return about


def write_entities(folder: Path, entities: Mapping[str, str]) -> None:
    files.write_table(folder / "entities.tsv", ("id", "name"), entities.items())


def read_entities(folder: Path) -> dict[str, str]:
    path = folder / "entities.tsv"
    entities: dict[str, str] = {}
    names: set[str] = set()
    for line, (entity, name) in files.read_table(path, ("id", "name")):
        if entity in entities or name in names:
            repeated = f"id {entity!r}" if entity in entities else f"name {name!r}"
            raise InputError(f"{path}:{line}: the {repeated} is used twice")
        entities[entity] = name
        names.add(name)
    return entities


def read_rows(
    path: Path, entities: Mapping[str, str], extra: tuple[str, ...] = ()
) -> Iterator[tuple[int, Fact, list[str]]]:
    """Each row of a table of facts: its line, its fact and its fields."""
    # One string per id and relation, however many facts name it.
    ids, relations = {entity: entity for entity in entities}, dict[str, str]()
    for line, fields in files.read_table(path, COLUMNS + extra):
        try:
            parts = ids[fields[0]], relations.setdefault(fields[1], fields[1]), ids[fields[2]]
        except KeyError as error:
            raise InputError(f"{path}:{line}: {error} is not an id in entities.tsv") from None
        yield line, as_fact(parts), fields


def read_facts(path: Path, entities: Mapping[str, str]) -> tuple[Fact, ...]:
    return tuple([fact for _, fact, _ in read_rows(path, entities)])
