"""Models compared on the queries that they were asked alike."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any, NamedTuple

from entailed.display import p_value, span
from probes.query_sets import Record
from probes.summaries.intervals import Difference, Records, paired
from probes.summaries.metrics import mean_correct

Seeds = Sequence[tuple[int, Mapping[object, Record]]]
"""Each seed of one model, with its records by what makes two queries alike."""


def difference_row(
    arm: str, other: str, asked: str, pairs: Sequence[tuple[Records, Records]]
) -> dict[str, Any]:
    """A line of `differences.csv`. There is a pair of records for each seed."""
    mean, interval, p_value = paired(pairs)
    low, high = interval or (None, None)
    about = {"arm": arm, "minus": other, "asked": asked}
    return about | {"difference": mean, "low": low, "high": high, "p_value": p_value}


def difference_table(rows: Iterable[Mapping[str, Any]]) -> tuple[list[str], list[list[str]]]:
    cells = [
        [
            f"{row['arm']} minus {row['minus']}",
            row["asked"],
            f"{100 * row['difference']:+.1f}",
            span(None if row["low"] is None else (row["low"], row["high"])),
            p_value(row["p_value"]),
        ]
        for row in rows
    ]
    return ["paired on the same queries", "asked", "points", "95% interval", "p"], cells


class Comparison(NamedTuple):
    """The `second` model against the `first`."""

    heading: str
    """The row of their reports, if they have several."""
    first: str
    second: str
    by_seed: list[list[tuple[Record, Record]]]

    @classmethod
    def of(cls, heading: str, names: Sequence[str], first: Seeds, second: Seeds) -> "Comparison":
        """Each seed is paired with one that shares its queries: of the same number, if any is."""
        by_seed, free = [], list(second)
        for seed, mine in first:
            if alike := [each for each in free if not mine.keys().isdisjoint(each[1])]:
                partner = min(alike, key=lambda each: each[0] != seed)
                free.remove(partner)
                by_seed.append([(mine[key], partner[1][key]) for key in mine if key in partner[1]])
        return cls(heading, names[0], names[1], by_seed)

    @property
    def models(self) -> str:
        return f"{self.second} minus {self.first}"

    @property
    def title(self) -> str:
        return f"{self.heading}, {self.models}" if self.heading else self.models

    @property
    def difference(self) -> Difference:
        return paired([([b for _, b in seed], [a for a, _ in seed]) for seed in self.by_seed])

    @property
    def row(self) -> dict[str, Any]:
        seeds = [([b for _, b in seed], [a for a, _ in seed]) for seed in self.by_seed]
        return difference_row(self.second, self.first, self.heading or "shared queries", seeds)

    @property
    def pairs(self) -> list[tuple[Record, Record]]:
        return [pair for seed in self.by_seed for pair in seed]

    @property
    def accuracies(self) -> list[float]:
        return [
            fmean(mean_correct([p[at] for p in seed]) for seed in self.by_seed) for at in (0, 1)
        ]

    def by_relation(self) -> dict[str, "Comparison"]:
        found = {}
        for relation in sorted({query.get("relation", "") for query, _ in self.pairs} - {""}):
            seeds = [[p for p in seed if p[0].get("relation") == relation] for seed in self.by_seed]
            found[relation] = self._replace(by_seed=list(filter(None, seeds)))
        return found

    @property
    def outcomes(self) -> list[int]:
        """How many queries are right in both, the second only, the first only, and neither."""
        found = Counter((a["correct"] == 1, b["correct"] == 1) for a, b in self.pairs)
        return [found[a, b] for a, b in ((True, True), (False, True), (True, False), (False,) * 2)]

    @property
    def changed(self) -> list[tuple[Record, Record]]:
        """The queries whose rank differs, those that moved furthest first."""
        moved = [(a, b) for a, b in self.pairs if a.get("rank") != b.get("rank")]
        return sorted(moved, key=lambda pair: -abs(pair[0]["rank"] - pair[1]["rank"]))
