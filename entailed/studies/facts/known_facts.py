"""The facts that a taught model's folder records, from which an update finds what has changed."""

from collections.abc import Iterator
from pathlib import Path

from finetune.models.model_ref import ModelRef
from kg.common import files
from kg.common.errors import InputError, log
from kg.graph import Fact
from kg.split import Split
from phrasing.content.updates import Difference, named

FILE = "facts.json"
_SHOWN = 20


def save(path: Path, split: Split, update: Difference | None) -> None:
    removed = update.ever_removed if update else []
    files.write_json(path, {"facts": sorted(named(split, split.train)), "removed": removed})


def difference(base: ModelRef, split: Split) -> Difference | None:
    """None unless the base model was taught some of these very facts."""
    path = base.find(FILE) if base.find("teach.json") else None
    if path is None:
        return None
    try:
        stored = files.read_json(path)
        old, removed = ([Fact(*fact) for fact in stored[key]] for key in ("facts", "removed"))
    except (KeyError, TypeError):
        raise InputError(f"{path}: is damaged, so what has changed cannot be found") from None
    new = named(split, split.train)
    if {fact[:2] for fact in old}.isdisjoint(fact[:2] for fact in new):
        log.info(f"{base.name} was taught another graph, so this is no update and removes nothing.")
        return None
    return Difference(frozenset(old), new, named(split, split.facts), removed)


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
