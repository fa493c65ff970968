"""What a run folder or a probe folder holds, gathered by arm."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations, product
from pathlib import Path
from statistics import fmean
from typing import Any, Self

from entailed.display import counted
from entailed.reporting.comparison import Comparison, difference_row
from entailed.runs.run_dir import finished_jobs, swept_values
from entailed.studies.facts.trial import Trial, row_of
from kg.common import files
from kg.common.errors import InputError
from probes.result import ProbeResult
from probes.summaries.baselines import GUESSERS
from probes.summaries.grouping import PARTS, by_column, by_part
from probes.summaries.intervals import Interval, count_facts, count_groups, interval

LEARNED = 0.9
"""Below this accuracy on training facts, a failure to infer says little."""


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
    def interval(self) -> Interval:
        return interval([trial.queries for trial in self.trials])

    @property
    def sample(self) -> str:
        """What its interval rests on, over all seeds."""
        facts = sum(count_facts(trial.queries) for trial in self.trials)
        groups = sum(count_groups(trial.queries) for trial in self.trials)
        return f"{counted(facts, 'fact')} in {counted(groups, 'group')}"

    @cached_property
    def parts(self) -> dict[str, dict[str, Any]]:
        """The rows of a study with controls. Any other has none."""
        reworded, controls = ([t.parts[p] for t in self.trials] for p in ("reworded", "controls"))
        return by_part([t.queries for t in self.trials], reworded, controls) if controls[0] else {}

    @property
    def columns(self) -> list[str]:
        return list(self.trials[0].result.metrics.get("by_column", ()))

    def by_column(self, column: str) -> dict[str, dict[str, Any]]:
        return by_column([trial.queries for trial in self.trials], column)

    @property
    def train_accuracy(self) -> float | None:
        found = [trial.on_train.accuracy for trial in self.trials if trial.on_train]
        return fmean(found) if found else None

    @property
    def best_guess(self) -> float:
        """The accuracy of the best guesser that uses no model."""
        return max(self.mean("baselines", name) or 0 for name in GUESSERS)

    @property
    def wrong_relation(self) -> float | None:
        """Among one relation's objects, a model that knows the fact finds it whatever is asked."""
        is_typed = self.trials[0].result.metrics["settings"].get("typed")
        return None if is_typed else self.mean("baselines", "wrong_relation")

    @property
    def unguessed(self) -> tuple[float, int] | None:
        """The accuracy on the queries that the guessers miss, over all seeds, and their number."""
        found = [each for trial in self.trials if (each := trial.result.metrics.get("unguessed"))]
        counts = [each["queries"] for each in found]
        return (fmean([each["accuracy"] for each in found], counts), sum(counts)) if found else None

    @property
    def leaked(self) -> bool:
        return any(trial.result.metrics.get("trained_on") for trial in self.trials)

    @property
    def doubt(self) -> str | None:
        """Why the check for leaks could not be completed."""
        doubts = (trial.result.metrics.get("trained_on_doubt") for trial in self.trials)
        first = self.trials[0]
        # A pixel shift is fitted to the training facts themselves, and reads no corpus.
        has_no_corpus = (
            first.control == "untrained" or first.settings.get("model.sees") == "pixel-shift"
        )
        return None if has_no_corpus else next(filter(None, doubts), None)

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
        asked_plainly = self.trials[0].training and self.trials[0].control != "in-context"
        accuracy = self.train_accuracy
        return bool(asked_plainly) and accuracy is not None and accuracy < LEARNED


@dataclass(frozen=True)
class Study:
    name: str
    arms: list[ArmResult]
    about: dict[str, Any] = field(default_factory=dict)
    """As in `run.json`."""

    @classmethod
    def load(cls, folder: Path) -> Self:
        if not (folder / "run.json").exists():
            raise InputError(f"{folder}: not a folder that `run` or `probe` wrote")
        arms: dict[str, list[Trial]] = {}
        for arm, seed, job in finished_jobs(folder):
            arms.setdefault(arm, []).append(Trial.load(arm, seed, job))
        about = files.read_json(folder / "run.json")
        return cls(about["recipe"], [ArmResult(*arm) for arm in arms.items()], about)

    @classmethod
    def of_probes(cls, folders: Sequence[Path]) -> list[Self]:
        """Lone probes as arms, named after their models. Each kind of facts makes one study."""
        results = list(map(ProbeResult.load, folders))
        models = [_short(result.metrics["model"]) for result in results]
        arms: dict[str, list[ArmResult]] = {}
        for folder, result, model in zip(folders, results, models, strict=True):
            name = model if models.count(model) == 1 else f"{model} ({folder})"
            trial = Trial(name, result.metrics["settings"]["seed"], folder, result, None)
            arms.setdefault(result.metrics["facts"], []).append(ArmResult(name, [trial]))
        return [cls(", ".join(arm.name for arm in own), own) for own in arms.values()]

    def rows(self) -> list[dict[str, Any]]:
        trials = [trial for arm in self.arms for trial in arm.trials]
        rows = [
            {"arm": t.arm} | swept_values(self.about, t.arm) | row_of(t) | self._rise(t)
            for t in trials
        ]
        # Time is what a remedy costs. Elsewhere it would only make a repeated run's file differ.
        if not any(trial.tries_a_remedy for trial in trials):
            for row in rows:
                del row["seconds"]
        return rows

    def _rise(self, trial: Trial) -> dict[str, float]:
        """Its loss on general text, minus that of the same model before training."""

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
        found = [rise for trial in arm.trials for rise in self._rise(trial).values()]
        return fmean(found) if found else None

    def differences(self) -> Iterator[dict[str, Any]]:
        """Between trained arms that have the same swept values, and were asked the same queries.

        Where that would be a long list, each is set against `compositional` or else the first.
        """
        trained = [arm for arm in self.arms if self.about and not arm.is_control]
        couples = list(combinations(trained, 2))
        if len(names := [*{arm.name.partition(",")[0]: 0 for arm in trained}]) > 4:
            base = "compositional" if "compositional" in names else names[0]
            bases = [arm for arm in trained if arm.name.partition(",")[0] == base]
            couples = [(first, arm) for first in bases for arm in trained if arm is not first]
        for first, second in couples:
            swept = {arm.name.partition(",")[2] for arm in (first, second)}
            if len(swept) == 1 and _asked(first) == _asked(second):
                yield from _differences(second, first)

    def records(self) -> Iterator[dict[str, Any]]:
        """Every query of every job. Its `part` is the folder of its probe."""
        for trial in (trial for arm in self.arms for trial in arm.trials):
            for path in sorted(trial.folder.glob("**/queries.jsonl")):
                about = {"arm": trial.arm, "seed": trial.seed}
                part = {"part": path.parent.relative_to(trial.folder).as_posix()}
                yield from (about | record | part for _, record in files.read_jsonl(path))


def _differences(arm: ArmResult, other: ArmResult) -> Iterator[dict[str, Any]]:
    trials = list(zip(arm.trials, other.trials, strict=True))
    asked = PARTS["trained"] if arm.parts else "held-out facts"
    yield difference_row(arm.name, other.name, asked, [(a.queries, b.queries) for a, b in trials])
    pairs = [(a.parts["reworded"], b.parts["reworded"]) for a, b in trials]
    if all(one and len(one) == len(two) for one, two in pairs):
        yield difference_row(arm.name, other.name, PARTS["reworded"], pairs)


def _asked(arm: ArmResult) -> list[object]:
    fields = ("subject", "relation", "object", "candidates")
    return [
        (trial.result.metrics["split_hash"], [[q[f] for f in fields] for q in trial.result.queries])
        for trial in arm.trials
    ]


def compare(studies: Sequence[tuple[str, Study]]) -> Iterator[Comparison]:
    """Between folders, trained arms of one name are paired, or else each arm with every other."""
    sides = []
    for folder, study in studies:
        if study.about:
            sides.append({f"{folder}: {arm.name}{arm.caveat}": arm for arm in study.arms})
        else:
            sides += [{arm.name + arm.caveat: arm} for arm in study.arms]
    for one, other in combinations(sides, 2):
        couples = list(product(one, other))
        namesakes = [(a, b) for a, b in couples if one[a].name == other[b].name]
        for a, b in namesakes if any(not one[a].is_control for a, _ in namesakes) else couples:
            seeds = ([(t.seed, t.by_query()) for t in arm.trials] for arm in (one[a], other[b]))
            yield Comparison.of("", (a, b), *seeds)


def _short(model: str) -> str:
    """A hub's name as it is, and a folder without the way to it."""
    return Path(model).name if Path(model).is_absolute() else model
