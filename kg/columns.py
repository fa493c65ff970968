"""Further columns that travel with a fact, such as how often it is to be met."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

from kg.common import files
from kg.common.errors import InputError, unknown

Triple = tuple[str, str, str]
Columns = Mapping[Triple, Mapping[str, str]]
"""For each fact that has any, its cells by the names of their columns."""


def write_columns(path: Path, facts: Iterable[Triple], columns: Columns) -> None:
    if rows := [{"fact": [*fact], "cells": columns[fact]} for fact in facts if fact in columns]:
        files.write_jsonl(path, rows)


def read_columns(path: Path) -> dict[Triple, Mapping[str, str]]:
    found = {}
    for line, row in files.read_jsonl(path) if path.exists() else ():
        fact, cells = row.get("fact", []), row.get("cells", {})
        is_sound = isinstance(fact, list) and len(fact) == 3 and isinstance(cells, dict)
        if not is_sound or not all(isinstance(each, str) for each in (*fact, *cells.values())):
            raise InputError(f"{path}:{line}: needs a `fact` and its `cells`, all as text")
        found[tuple(fact)] = cells
    return found


def cells_of(
    name: str, facts: Iterable[Triple], columns: Columns, names: Mapping[str, str], flag: str
) -> dict[Triple, str]:
    """Each fact's cell in a column. A relation serves as a column of its subject's facts."""
    facts = list(facts)
    headings = {heading.casefold(): heading for cells in columns.values() for heading in cells}
    if heading := headings.get(name.casefold()):
        return {fact: columns[fact][heading] for fact in facts if heading in columns.get(fact, ())}
    values = defaultdict(list)
    for subject, relation, target in facts:
        if relation.casefold() == name.casefold():
            values[subject].append(names[target])
    if not values:
        raise unknown("column", name, {*headings.values(), *(fact[1] for fact in facts)}, flag)
    return {fact: " | ".join(values[fact[0]]) for fact in facts if fact[0] in values}


def as_number(text: str) -> float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    return number if math.isfinite(number) else None
