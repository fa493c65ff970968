"""What a run folder or a probe folder holds, gathered by arm."""

import csv
import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations
from pathlib import Path
from statistics import fmean
from typing import Any

from entailed.study.folder import stored_jobs
from entailed.study.job import is_done
from entailed.study.rounds import model_folders, stored_guesses
from finetune.models.shape import Shape
from kg import files
from kg.errors import InputError
from kg.settings import flatten
from kg.split import Split
from probes.analyses import analyse
from probes.baselines import GUESSERS
from probes.metrics import interval, paired
from probes.queries import FACTS
from probes.result import ProbeResult

LEARNED = 0.9
"""Below this accuracy on training facts, a failure to infer says little."""


@dataclass(frozen=True)
class Trial:
    """One arm with one seed."""

    seed: int
    folder: Path
    result: ProbeResult
    on_train: ProbeResult | None

    def log(self, name: str) -> list[dict[str, Any]]:
        """Over all rounds, with the steps counted on from one to the next."""
        lines, done = [], 0
        for folder, record in self._rounds.items():
            rows = files.read_jsonl(folder / name) if (folder / name).exists() else ()
            lines += [{**row, "step": done + row["step"]} for _, row in rows]
            done += record["steps"]
        return lines

    @cached_property
    def _rounds(self) -> dict[Path, dict[str, Any]]:
        paths = (folder / "finetune.json" for folder in model_folders(self.folder))
        return {path.parent: files.read_json(path) for path in paths if path.exists()}

    @cached_property
    def training(self) -> dict[str, Any]:
        """The first round's `finetune.json`, with the steps and tokens of all rounds."""
        records = list(self._rounds.values())
        totals = {key: sum(record[key] for record in records) for key in ("steps", "tokens")}
        return records[0] | totals if records else {}

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The job's, by dotted key. A lone probe has none."""
        path = self.folder / "job.json"
        return flatten(files.read_json(path)["settings"]) if path.exists() else {}

    @property
    def control(self) -> str:
        """Why its accuracy is no result, if it is none."""
        if self.training and self.settings.get("phrase.oracle"):
            return "oracle"
        if self.result.metrics["settings"].get("premises"):
            return "in-context"
        return "untrained" if self.settings and not self.training else ""

    @cached_property
    def extras(self) -> dict[str, float]:
        """The time in training steps, and the figures that only some jobs have."""
        found = {"seconds": round(sum(line["seconds"] for line in self.log("train.jsonl")), 1)}
        if general := self.result.metrics.get("general_text"):
            found["general_bits"] = general["bits_per_byte"]
        for facts, key in zip(FACTS, ("reworded", "reworded_train"), strict=True):
            if (path := self.folder / "reworded" / facts / "metrics.json").exists():
                found[f"{key}_accuracy"] = files.read_json(path)["accuracy"]
        if self.settings.get("rounds.self_training") and (split := self.split()):
            guesses = set(stored_guesses(self.folder, split))
            found |= {"guesses": len(guesses), "false_guesses": len(guesses - set(split.facts))}
        return found

    @property
    def model(self) -> tuple[str, str]:
        """The name and revision of the model before any training here."""
        about = self.training or self.result.metrics
        if (path := self.folder / "initial" / "scratch.json").exists():
            return str(Shape(**files.read_json(path)["shape"])), about["revision"]
        return about["model"], about["revision"]

    @cached_property
    def analyses(self) -> dict[str, Any]:
        split = self.split() if self.result.metrics["facts"] == "held-out" else None
        return analyse(split, self.result.queries, self.log("probes.jsonl")) if split else {}

    def split(self) -> Split | None:
        """The split that was probed, if it can still be found."""
        path = Path(self.result.metrics.get("split") or self.folder / "split")
        split = Split.load(path) if (path / "split.json").exists() else None
        return split if split and split.hash == self.result.metrics["split_hash"] else None


@dataclass(frozen=True)
class ArmResult:
    name: str
    trials: list[Trial]

    def mean(self, *keys: str) -> float | None:
        """The mean over seeds of a figure in `metrics.json`, if every seed has it."""
        values: list[Any] = [trial.result.metrics for trial in self.trials]
        for key in keys:
            values = [value and value.get(key) for value in values]
        return None if None in values else fmean(values)

    @cached_property
    def interval(self) -> list[float]:
        return interval([trial.result.queries for trial in self.trials])

    @property
    def train_accuracy(self) -> float | None:
        found = [trial.on_train.accuracy for trial in self.trials if trial.on_train]
        return fmean(found) if found else None

    @property
    def best_guess(self) -> float:
        """The accuracy of the best guesser that uses no model."""
        return max(self.mean("baselines", name) or 0 for name in GUESSERS)

    @property
    def is_control(self) -> bool:
        return bool(self.trials[0].control)

    @property
    def caveat(self) -> str:
        """What follows its name wherever its accuracy is shown."""
        marks = {"oracle": " (a ceiling)", "in-context": " (premises shown)"}
        return marks.get(self.trials[0].control, "")

    def extra(self, key: str) -> float | None:
        values = [trial.extras[key] for trial in self.trials if key in trial.extras]
        return fmean(values) if len(values) == len(self.trials) else None

    @property
    def undertrained(self) -> bool:
        return bool(self.trials[0].training) and (self.train_accuracy or 0) < LEARNED


@dataclass(frozen=True)
class Study:
    name: str
    arms: list[ArmResult]
    about: dict[str, Any] = field(default_factory=dict)
    """As in `run.json`."""

    @classmethod
    def load(cls, folder: Path) -> "Study":
        if (folder / "metrics.json").exists():
            result = ProbeResult.load(folder)
            trial = Trial(result.metrics["settings"]["seed"], folder, result, None)
            name = folder.resolve().name
            return cls(name, [ArmResult(name, [trial])])
        if not (folder / "run.json").exists():
            raise InputError(f"{folder}: not a folder that `run` or `probe` wrote")
        arms: dict[str, list[Trial]] = {}
        for arm, seed, job in stored_jobs(folder):
            if is_done(job):
                results = (ProbeResult.load(job / facts) for facts in ("held-out", "train"))
                arms.setdefault(arm, []).append(Trial(seed, job, *results))
        if not arms:
            raise InputError(f"{folder}: no job has finished; repeat its `run` command to resume")
        about = files.read_json(folder / "run.json")
        return cls(about["recipe"], [ArmResult(*arm) for arm in arms.items()], about)

    def rows(self) -> list[dict[str, Any]]:
        return [
            _row(arm.name, trial) | self._price(trial) for arm in self.arms for trial in arm.trials
        ]

    def _price(self, trial: Trial) -> dict[str, float]:
        """Its loss on general text, less that of the same model before training."""

        def measured(each: Trial) -> object:
            return each.model, each.result.metrics.get("general_text", {}).get("hash")

        for before in (each for arm in self.arms for each in arm.trials if not each.training):
            if "general_bits" in trial.extras and measured(before) == measured(trial):
                return {
                    "general_rise": trial.extras["general_bits"] - before.extras["general_bits"]
                }
        return {}

    def has(self, extra: str) -> bool:
        return any(arm.extra(extra) is not None for arm in self.arms)

    def general_rise(self, arm: ArmResult) -> float | None:
        found = [price for trial in arm.trials for price in self._price(trial).values()]
        return fmean(found) if found else None

    def differences(self) -> Iterator[tuple[str, str, float, list[float]]]:
        """Between trained arms that have the same swept values, and were asked the same queries.

        Where that would be a long list, each is set against `compositional` or else the first.
        """
        trained = [arm for arm in self.arms if not arm.is_control]
        couples = list(combinations(trained, 2))
        if len(names := [*{arm.name.partition(",")[0]: 0 for arm in trained}]) > 4:
            base = "compositional" if "compositional" in names else names[0]
            bases = [arm for arm in trained if arm.name.partition(",")[0] == base]
            couples = [(first, arm) for first in bases for arm in trained if arm is not first]
        for first, second in couples:
            swept = {arm.name.partition(",")[2] for arm in (first, second)}
            if len(swept) == 1 and _asked(first) == _asked(second):
                trials = zip(second.trials, first.trials, strict=True)
                pairs = [(a.result.queries, b.result.queries) for a, b in trials]
                yield second.name, first.name, *paired(pairs)


def _asked(arm: ArmResult) -> list[object]:
    fields = ("subject", "relation", "object", "candidates")
    return [
        (trial.result.metrics["split_hash"], [[q[f] for f in fields] for q in trial.result.queries])
        for trial in arm.trials
    ]


def write_results(rows: Sequence[dict[str, Any]], path: Path) -> None:
    text = io.StringIO()
    writer = csv.DictWriter(
        text, list({key: 0 for row in rows for key in row}), lineterminator="\n"
    )
    writer.writeheader()
    writer.writerows({key: _inert(value) for key, value in row.items()} for row in rows)
    files.write_text(path, text.getvalue())


def _inert(value: object) -> object:
    """Keep a spreadsheet from running a text as a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(tuple("=+-@\t\r")) else value


def _row(arm: str, trial: Trial) -> dict[str, Any]:
    metrics = trial.result.metrics
    return {
        "arm": arm,
        "seed": trial.seed,
        "accuracy": metrics["accuracy"],
        "train_accuracy": trial.on_train and trial.on_train.accuracy,
        "chance": metrics["chance"],
        "low": metrics["interval"][0],
        "high": metrics["interval"][1],
        "mrr": metrics["mrr"],
        "hits_at_10": metrics["hits"].get("10"),
        **metrics["baselines"],
        "queries": metrics["queries"],
        "steps": trial.training.get("steps", 0),
        "tokens": trial.training.get("tokens", 0),
        "model": trial.model[0],
        "revision": trial.model[1],
        "split_hash": metrics["split_hash"],
        "tied": metrics["tied"],
        **{f"accuracy_{law}": each["accuracy"] for law, each in metrics.get("by_law", {}).items()},
        **trial.analyses,
        **{f"depth_{depth}": each["accuracy"] for depth, each in metrics["by_depth"].items()},
        "control": trial.control,
        **trial.extras,
    }
