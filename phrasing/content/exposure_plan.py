"""How often each fact is met, and during which steps, as its columns say."""

import re
from collections.abc import Sequence
from typing import Any

from kg.columns import as_number, cells_of
from kg.common.errors import InputError, unknown
from kg.graph import Fact
from kg.split import Split

_RULE = re.compile(r"([^=]+)=(.+):\s*(\d{1,12})\s*-\s*(\d{1,12})?\s*")


class ExposurePlan:
    def __init__(self, split: Split, weight_column: str | None, schedule: Sequence[str]) -> None:
        self._split = split
        self.weights = dict.fromkeys(split.train, 1.0)
        self._steps: dict[Fact, list[list[int | None]]] = {}
        if weight_column:
            self._weigh(weight_column)
        for rule in schedule:
            self._restrict(rule)

    def _weigh(self, column: str) -> None:
        split = self._split
        cells = cells_of(column, split.train, split.columns, split.entities, "--weight-column")
        for fact in split.train:
            weight = as_number(cells.get(fact, ""))
            if weight is None or weight < 0:
                said = split.entities[fact.subject], fact.relation, split.entities[fact.object]
                raise InputError(
                    f"--weight-column {column}: the fact {', '.join(said)} has "
                    f"{cells.get(fact, '')!r} there, and needs one number, 0 or more"
                )
            self.weights[fact] = weight
        if not any(self.weights.values()):
            raise InputError(f"--weight-column {column}: every training fact has 0 there")

    def _restrict(self, rule: str) -> None:
        found = _RULE.fullmatch(rule)
        if not found or not 1 <= int(found[3]) <= int(found[4] or found[3]):
            raise InputError(
                f"--schedule {rule!r}: expected COLUMN=VALUE:FIRST-LAST, as in cohort=2:1-500, "
                "or cohort=2:501- to go on to the end"
            )
        column, value = found[1].strip(), found[2].strip()
        split = self._split
        cells = cells_of(column, split.train, split.columns, split.entities, "--schedule")
        if value not in cells.values():
            raise unknown("value", value, set(cells.values()), f"--schedule {rule!r}")
        span = [int(found[3]), int(found[4]) if found[4] else None]
        for fact in (fact for fact in self._split.train if cells.get(fact) == value):
            self._steps.setdefault(fact, []).append(span)

    def fields(self, fact: Fact) -> dict[str, Any]:
        """What a corpus's row about this fact has besides its weight."""
        return {"counted": True} | ({"steps": self._steps[fact]} if fact in self._steps else {})
