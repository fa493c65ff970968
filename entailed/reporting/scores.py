"""A run whose jobs store their own scores, as studies of programs and of mechanisms do."""

from collections.abc import Iterator
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from statistics import fmean, median
from typing import Any, NamedTuple

from entailed.display import number
from entailed.study.folder import stored_jobs
from entailed.study.job import is_done
from kg import files
from kg.errors import InputError


class Scored(NamedTuple):
    """One arm with one seed."""

    seed: int
    folder: Path
    metrics: dict[str, Any]

    def log(self, name: str) -> list[dict[str, Any]]:
        path = self.folder / "model" / name
        return [row for _, row in files.read_jsonl(path)] if path.exists() else []


Arms = dict[str, list[Scored]]


class Table(NamedTuple):
    title: str
    columns: list[str]
    rows: list[list[str]]
    caption: str


@dataclass(frozen=True)
class ScoredStudy:
    name: str
    arms: Arms
    about: dict[str, Any]
    """As in `run.json`."""

    @classmethod
    def load(cls, folder: Path) -> "ScoredStudy":
        arms: Arms = {}
        for arm, seed, job in stored_jobs(folder):
            if is_done(job):
                metrics = files.read_json(job / "scores" / "metrics.json")
                arms.setdefault(arm, []).append(Scored(seed, job, metrics))
        if not arms:
            raise InputError(f"{folder}: no job has finished; repeat its `run` command to resume")
        about = files.read_json(folder / "run.json")
        return cls(about["recipe"], arms, about)

    def rows(self) -> list[dict[str, Any]]:
        return [
            {"arm": arm, "seed": trial.seed, **trial.metrics["row"]}
            for arm, trials in self.arms.items()
            for trial in trials
        ]

    def headline(self) -> Table:
        keys = [key for trials in self.arms.values() for key in trials[0].metrics["headline"]]
        return table("Results", self.arms, list(dict.fromkeys(keys)), "")

    def sections(self) -> Iterator[Any]:
        """The tables and pictures of this kind of study."""
        from entailed.reporting.drawing import styled

        with styled():
            module = import_module(f"entailed.reporting.{self.about['study']}")
            return iter(list(module.sections(self.arms)))


def table(title: str, arms: Arms, keys: list[str], caption: str) -> Table:
    """For each arm and figure: the centre over seeds, and their range."""
    robust = any(trials[0].metrics.get("centre") == "median" for trials in arms.values())

    def cell(trials: list[Scored], key: str) -> str:
        values = [v for trial in trials if (v := trial.metrics["row"].get(key)) is not None]
        if len(set(values)) < 2:
            return number(values[0] if values else None)
        centre = (median if robust else fmean)(values)
        return f"{number(centre)} ({number(min(values))} to {number(max(values))})"

    rows = [[a, str(len(t)), *(cell(t, key) for key in keys)] for a, t in arms.items()]
    note = f"{'Medians' if robust else 'Means'} over seeds, with the lowest and the highest."
    return Table(title, ["arm", "seeds", *keys], rows, f"{caption} {note}".strip())
