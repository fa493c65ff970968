"""A corpus for trainers that read no weights."""

import random
from collections.abc import Collection, Iterable, Mapping
from typing import Any

_ERROR = 0.1
"""How far a row's share of the copies may be from its share of the weight."""


def repeated(rows: Iterable[Mapping[str, Any]], seed: int) -> list[Mapping[str, Any]]:
    """Copies of each row in the ratio of the weights, in shuffled order.

    Where that would take too many, the counts are rounded by lot, so that they are right on
    average: a light path may then get no copy, but every fact does. The copies share the row's
    weight, so `finetune` still meets each sentence as often as before.
    """
    rows, rng = list(rows), random.Random(f"copies {seed}")
    most_copies = max(20_000, min(8 * len(rows), len(rows) + 1_000_000))
    least = sum(row["weight"] for row in rows) / most_copies
    unit = _whole_unit({row["weight"] for row in rows})
    copies: list[Mapping[str, Any]] = []
    owed = rng.random()
    for row in rows:
        weight = row["weight"]
        if unit >= least:
            count = round(weight / unit)
        elif weight < least and len(row["path"]) <= 3:
            count = 1
        else:
            whole, owed = divmod(owed + weight / least, 1)
            count, weight = int(whole), max(weight, least)
        if count:
            copies += [{**row, "weight": weight / count, "templates": ""}] * count
    rng.shuffle(copies)
    return [{**copies[0], "templates": rows[0]["templates"]}, *copies[1:]]


def _whole_unit(weights: Collection[float]) -> float:
    """The largest weight of one copy that makes each weight nearly a whole number of copies."""
    lightest, parts = min(weights), 1
    while any(abs(round(n := w * parts / lightest) - n) > _ERROR * n for w in weights):
        parts += 1
    return lightest / parts
