"""Taught models, compared on the questions that both were asked alike."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from entailed.reporting.html import render
from entailed.reporting.taught import PARTS, Record, Taught
from kg.common import files
from probes.metrics import paired

_OUTCOMES = {"correct": "ranked", "generated_correct": "generated"}


class Difference(NamedTuple):
    """The second model against the first, on one row of their reports."""

    names: tuple[str, str]
    title: str
    queries: int
    accuracies: tuple[float, float]
    points: float
    interval: list[float]


def differences(models: Sequence[Taught]) -> Iterator[Difference]:
    for one, other in combinations(models, 2):
        mine, theirs = _by_question(one), _by_question(other)
        for part, title in PARTS.items():
            pairs = [(mine[key], theirs[key]) for key in mine if key[0] == part and key in theirs]
            for field, how in _OUTCOMES.items():
                if pairs and field in pairs[0][0]:
                    first, second = ([_outcome(pair[at], field) for pair in pairs] for at in (0, 1))
                    accuracies = _accuracy(first), _accuracy(second)
                    about = (one.name, other.name), f"{title}, {how}", len(pairs), accuracies
                    yield Difference(*about, *paired([(second, first)]))


def _by_question(model: Taught) -> dict[tuple[object, ...], Record]:
    """Questions are alike in the same words and form, and about the same facts."""
    found: dict[tuple[object, ...], Record] = {}
    for record in model.after:
        part, about = record["part"], model.about
        facts = {"ordinary": None, "check": about.get("check_hash")}.get(part, about["split_hash"])
        form = None if part == "check" else about["chat"]
        found[part, facts, form, record["question"], record["expected"]] = record
    return found


def _outcome(record: Record, field: str) -> Record:
    """A list or an ordinary question is about no one fact, so it is a subject of its own."""
    return {"subject": record["question"], **record, "correct": record[field]}


def _accuracy(records: Sequence[Record]) -> float:
    return fmean(record["correct"] for record in records)


def write_page(models: Sequence[Taught], found: Sequence[Difference], path: Path) -> None:
    page = render("reporting/taught_comparison.html.jinja", models=models, differences=found)
    files.write_text(path, page)
