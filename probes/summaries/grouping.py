"""Accuracy by a column of the facts, and by what training saw of them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from kg.columns import as_number
from probes.summaries.intervals import Records, count_facts, interval
from probes.summaries.metrics import mean_correct

BLANK = "(blank)"
_MOST_VALUES, _BINS = 8, 6
"""A column with more distinct numbers than the first is cut into about so many equal bins."""
PARTS = {
    "trained": "trained facts",
    "reworded": "trained facts, unseen wordings",
    "controls": "controls",
    "unseen_subjects": "subjects never seen",
}


def labels_of(cells: Sequence[str]) -> dict[str, str]:
    """The group of each distinct cell, with the groups in their order."""
    numbers = {text: as_number(text) for text in set(cells) - {""}}
    blank = {"": BLANK} if "" in cells else {}
    if None in numbers.values():
        return {text: text for text in sorted(numbers)} | blank
    ordered = sorted(numbers, key=float)
    if len(ordered) <= _MOST_VALUES:
        return {text: text for text in ordered} | blank
    values = [float(text) for text in cells if text]
    edges = np.unique(np.quantile(values, np.arange(1, _BINS) / _BINS, method="lower"))
    if min(values) == 0:
        # Facts that were never met are a group of their own.
        edges = np.union1d(edges, [0])
    bins = defaultdict(list)
    for text in ordered:
        bins[np.searchsorted(edges, float(text))].append(text)
    ranges = {f"{own[0]} to {own[-1]}" if own[1:] else own[0]: own for own in bins.values()}
    return {text: label for label, own in ranges.items() for text in own} | blank


def by_column(seeds: Sequence[Records], column: str) -> dict[str, dict[str, Any]]:
    """The summary of each group. All the seeds share the bins."""
    labels = labels_of([record["columns"][column] for records in seeds for record in records])
    groups: dict[str, list[list[Any]]] = {label: [[] for _ in seeds] for label in labels.values()}
    for at, records in enumerate(seeds):
        for record in records:
            groups[labels[record["columns"][column]]][at].append(record)
    return {label: summary(own) for label, own in groups.items()}


def by_part(
    trained: Sequence[Records], reworded: Sequence[Records], controls: Sequence[Records]
) -> dict[str, dict[str, Any]]:
    """The rows of a study with controls. Each argument has the records of every seed."""
    seen, unseen = (
        [[record for record in own if record["subject_seen"] == wanted] for own in controls]
        for wanted in (True, False)
    )
    parts = zip(PARTS, (trained, reworded, seen, unseen), strict=True)
    return {name: summary(seeds) for name, seeds in parts if any(seeds)}


def summary(seeds: Sequence[Records]) -> dict[str, Any]:
    seeds = list(filter(None, seeds))
    records: list[Mapping[str, Any]] = [record for own in seeds for record in own]
    confidences = [record["confidence"] for record in records if "confidence" in record]
    return {
        "accuracy": fmean(map(mean_correct, seeds)),
        "interval": interval(seeds),
        "chance": fmean(1 / record["candidates"] for record in records),
        "confidence": fmean(confidences) if confidences else None,
        "queries": len(records),
        "facts": sum(map(count_facts, seeds)),
    }
