"""A run whose jobs store their own scores, as studies of programs and of mechanisms do."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, median
from typing import Any, NamedTuple

from entailed.display import number
from entailed.runs.run_dir import finished_jobs, swept_values
from kg.common import files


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
    make_sections: Callable[[Arms, Mapping[str, str]], Iterator[Any]]
    template: str = "reporting/scores.html.jinja"

    @classmethod
    def load(cls, folder: Path, make_sections: Any) -> "ScoredStudy":
        arms: Arms = {}
        for arm, seed, job in finished_jobs(folder):
            metrics = files.read_json(job / "scores" / "metrics.json")
            arms.setdefault(arm, []).append(Scored(seed, job, metrics))
        about = files.read_json(folder / "run.json")
        return cls(about["recipe"], arms, about, make_sections)

    @property
    def arm_names(self) -> list[str]:
        return list(self.arms)

    def rows(self) -> list[dict[str, Any]]:
        return [
            {"arm": arm, **swept_values(self.about, arm), "seed": t.seed, **t.metrics["row"]}
            for arm, trials in self.arms.items()
            for t in trials
        ]

    def records(self) -> Iterator[dict[str, Any]]:
        for arm, trials in self.arms.items():
            for trial in trials:
                rows = files.read_jsonl(trial.folder / "scores" / "records.jsonl")
                yield from ({"arm": arm, "seed": trial.seed, **record} for _, record in rows)

    def differences(self) -> Iterator[dict[str, Any]]:
        """Its arms are not paired query by query."""
        yield from ()

    def averages(self) -> list[dict[str, Any]]:
        return averaged(self.rows(), _centre(self.arms))

    def headline(self) -> tuple[list[str], list[list[str]], str]:
        keys = [key for trials in self.arms.values() for key in trials[0].metrics["headline"]]
        return table("Results", self.arms, {key: key for key in keys}, "")[1:]

    def sections(self, colours: Mapping[str, str]) -> list[Any]:
        return list(self.make_sections(self.arms, colours))

    def settings_in_use(self, settings: Mapping[str, Any]) -> Collection[str]:
        return settings


def averaged(rows: Sequence[dict[str, Any]], centre: Callable[..., float]) -> list[dict[str, Any]]:
    """A row for each arm. A text stays only where the seeds agree on it."""
    found = []
    for arm in dict.fromkeys(row["arm"] for row in rows):
        own = [row for row in rows if row["arm"] == arm]
        found.append({"arm": arm, "seeds": len(own)})
        for key in [key for key in own[0] if key != "seed"]:
            values = [row.get(key) for row in own]
            if all(value == values[0] for value in values):
                found[-1][key] = values[0]
            elif all(isinstance(value, int | float) for value in values):
                found[-1][key] = centre(values)
    return found


def _centre(arms: Arms) -> Callable[..., float]:
    robust = any(trials[0].metrics.get("centre") == "median" for trials in arms.values())
    return median if robust else fmean


def table(title: str, arms: Arms, keys: Mapping[str, str], caption: str) -> Table:
    """For each arm and figure: the centre over seeds, and their range. `keys` gives headings."""

    def cell(trials: list[Scored], key: str) -> str:
        values = [v for trial in trials if (v := trial.metrics["row"].get(key)) is not None]
        if len(set(values)) < 2:
            return number(values[0] if values else None)
        centre = _centre(arms)(values)
        return f"{number(centre)} ({number(min(values))} to {number(max(values))})"

    rows = [[a, str(len(t)), *(cell(t, key) for key in keys)] for a, t in arms.items()]
    centre = "Medians" if _centre(arms) is median else "Means"
    if any(len(trials) > 1 for trials in arms.values()):
        caption += f" {centre} over seeds, with the lowest and the highest."
    return Table(title, ["arm", "seeds", *keys.values()], rows, caption.strip())
