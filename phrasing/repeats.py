"""A corpus for trainers that read no weights."""

import random
from collections.abc import Iterable, Mapping
from statistics import fmean
from typing import Any


def repeated(rows: Iterable[Mapping[str, Any]], seed: int) -> list[Mapping[str, Any]]:
    """Each row about as often as its weight asks, and at least once, in shuffled order.

    The copies share the row's weight, so `finetune` still meets each sentence as often as before.
    """
    rows = list(rows)
    unit, copies = fmean(row["weight"] for row in rows), []
    for row in rows:
        count = max(1, round(row["weight"] / unit))
        if count == 1 and not row["templates"]:
            copies.append(row)
        else:
            copies += [{**row, "weight": row["weight"] / count, "templates": ""}] * count
    random.Random(f"copies {seed}").shuffle(copies)
    return [{**copies[0], "templates": rows[0]["templates"]}, *copies[1:]]
