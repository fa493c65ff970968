"""The facts that a taught model's folder records, from which an update finds what has changed."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from finetune.models.sources.model_ref import ModelRef
from kg.common import files
from kg.common.errors import InputError, log
from kg.graph import Fact
from kg.split import Split
from phrasing.content.updates import Difference, named

FILE = "facts.json"
_SHOWN = 20


class KnownFacts(NamedTuple):
    """All are by name."""

    facts: frozenset[Fact]
    removed: list[Fact]
    """Those that an update took away."""
    other_graphs: list[int]
    """The sizes of the graphs that the same weights were taught before."""


def read(model: ModelRef) -> KnownFacts | None:
    """None unless `teach` made the model."""
    path = model.find(FILE) if model.find("finetune.json") else None
    if path is None:
        return None
    try:
        stored = files.read_json(path)
        facts, removed = ([Fact(*fact) for fact in stored[key]] for key in ("facts", "removed"))
        return KnownFacts(frozenset(facts), removed, stored["other_graphs"])
    except (KeyError, TypeError):
        raise InputError(f"{path}: is damaged, so the facts of this model are not known") from None


def save(path: Path, split: Split, update: Difference | None, base: ModelRef) -> None:
    earlier = read(base)
    others = earlier.other_graphs if earlier else []
    if earlier and not update and not earlier.facts <= named(split, split.train):
        others = [*others, len(earlier.facts)]
    about = {"removed": update.ever_removed if update else [], "other_graphs": others}
    files.write_json(path, {"facts": sorted(named(split, split.train)), **about})


def difference(base: ModelRef, split: Split) -> Difference | None:
    """None unless the base model was taught some of these very questions."""
    if not (known := read(base)):
        return None
    new = named(split, split.train)
    if {fact[:2] for fact in known.facts}.isdisjoint(fact[:2] for fact in new):
        log.info(f"{base.name} was taught another graph, so this is no update and removes nothing.")
        return None
    return Difference(known.facts, new, named(split, split.facts), known.removed)


def in_words(update: Difference) -> Iterator[str]:
    changed, added, removed = update.changed, update.added, update.removed
    yield (
        f"This is an update: {len(changed):,} changed, {len(added):,} added and "
        f"{len(removed):,} removed, counting what the constraints imply."
    )
    lines = [f"  changed: {s}, {r}: {was} -> {o}" for (s, r, o), was in changed]
    lines += [f"  added: {s}, {r}: {o}" for s, r, o in added]
    lines += [f"  removed: {s}, {r}: {o}" for s, r, o in removed]
    yield from lines[:_SHOWN]
    if lines[_SHOWN:]:
        yield f"  and {len(lines) - _SHOWN:,} more"
    if changed or removed:
        yield "The model will stop giving the old answers. That is no guarantee of their erasure."
