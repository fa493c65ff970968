"""Several taught models side by side, in the tables and the figure that a study's arms have."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

from entailed.display import percent
from entailed.reporting.comparison import Comparison
from entailed.reporting.drawing import Bar, Picture, accuracy_bars
from entailed.reporting.scores import Table
from entailed.reporting.taught import PARTS, Taught
from probes.query_sets import Record
from probes.summaries.intervals import interval
from probes.summaries.metrics import mean_correct

_OUTCOMES = {"correct": "ranked", "generated_correct": "generated"}


@dataclass(frozen=True)
class TaughtModels:
    models: Sequence[Taught]
    name: str = "Taught models"
    about: dict[str, Any] = field(default_factory=dict)
    template: str = "reporting/scores.html.jinja"

    @property
    def arm_names(self) -> list[str]:
        return [model.name for model in self.models]

    def _scored(self) -> Iterator[tuple[str, dict[str, dict[object, Record]]]]:
        """Each heading, with the records of each model that has any under it."""
        for part, title in PARTS.items():
            for outcome, how in _OUTCOMES.items():
                found = {model.name: _by_question(model, part, outcome) for model in self.models}
                if any(found.values()):
                    yield f"{title}, {how}", {name: own for name, own in found.items() if own}

    def averages(self) -> list[dict[str, Any]]:
        rows: dict[str, dict[str, Any]] = {name: {"model": name} for name in self.arm_names}
        for heading, found in self._scored():
            for name, records in found.items():
                rows[name][heading] = mean_correct(list(records.values()))
        return list(rows.values())

    def headline(self) -> tuple[list[str], list[list[str]], str]:
        means = self.averages()
        rows = [[title, *(percent(row.get(title)) for row in means)] for title, _ in self._scored()]
        return ["", *self.arm_names], rows, "Accuracy after teaching."

    def sections(self, colours: Mapping[str, str]) -> list[Any]:
        bars = []
        for heading, found in self._scored():
            for name, own in found.items() if heading.endswith("generated") else ():
                records = list(own.values())
                label = f"{heading.removesuffix(', generated')}: {name}"
                bars.append(Bar(label, colours[name], [mean_correct(records)], interval([records])))
        origins = [
            [m.name, m.about["model"], str(m.about["facts"]), str(m.about["steps"]), m.general_text]
            for m in self.models
        ]
        return [
            Table("Accuracy", *self.headline()),
            Picture.of("Replies that are right", accuracy_bars(bars, "generated accuracy"), ""),
            Table("The models", ["", "base model", "facts", "steps", "general text"], origins, ""),
        ]

    def comparisons(self) -> Iterator[Comparison]:
        for heading, found in self._scored():
            for names in combinations(found, 2):
                yield Comparison.of(heading, names, *([(0, found[name])] for name in names))


def _by_question(model: Taught, part: str, outcome: str) -> dict[object, Record]:
    """Questions are alike in the same words and form, and about the same facts."""
    about = model.about
    facts = {"ordinary": None, "check": about.get("check_hash")}.get(part, about["split_hash"])
    form = None if part == "check" else about["chat"]
    found: dict[object, Record] = {}
    times: Counter[object] = Counter()
    for record in model.after:
        if record["part"] == part and outcome in record:
            # A question may be asked again, as after another greeting, and each time counts.
            times[asked := (facts, form, record["question"], record["expected"])] += 1
            found[asked, times[asked]] = {
                # A list or an ordinary question is about no one fact, so it is its own subject.
                "subject": record["question"],
                **{key: record[key] for key in ("subject", "relation", "object") if key in record},
                "correct": record[outcome],
            }
    return found
