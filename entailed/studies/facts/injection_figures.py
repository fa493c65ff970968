"""The figures of accuracy by a column of the facts, at the end of training and over it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any

from entailed.reporting.drawing import Picture, legend, lines_by_group, panel
from entailed.studies.facts.results import ArmResult
from entailed.studies.facts.trial import Trial
from kg.columns import cells_of
from probes.summaries.analyses import numbered
from probes.summaries.grouping import labels_of


def pictures(arms: Sequence[ArmResult], colours: Mapping[str, str]) -> Iterator[Picture]:
    for column in dict.fromkeys(column for arm in arms for column in arm.columns):
        yield from _at_the_end([arm for arm in arms if column in arm.columns], column, colours)
    for arm in arms:
        for column in arm.trials[0].settings.get("probe.by", ()):
            if rows := _over_training(arm, column):
                title = f"{arm.name}: training facts by {column}, over training"
                yield Picture.of(title, lines_by_group(rows, "step"), "Means over seeds.")
    logs = {arm.name: [trial.log("probes.jsonl") for trial in arm.trials] for arm in arms}
    if logs := {name: own for name, own in logs.items() if own[0] and "train_bits" in own[0][0]}:
        caption = (
            "Means over seeds. While the loss stays at the baseline, the model knows which answers "
            "are common, and not whose they are."
        )
        yield Picture.of("Loss on the training facts", _losses(logs, colours), caption)


def _at_the_end(
    arms: Sequence[ArmResult], column: str, colours: Mapping[str, str]
) -> Iterator[Picture]:
    """Arms share a figure only if they share its bins."""
    by_bins: dict[tuple[str, ...], list[dict[str, Any]]] = defaultdict(list)
    for arm in arms:
        groups = arm.by_column(column)
        by_bins[tuple(groups)] += [
            {"group": arm.name, column: label, "accuracy": each["accuracy"]}
            | dict(zip(("low", "high"), each["interval"] or (None, None), strict=True))
            for label, each in groups.items()
        ]
    for rows in by_bins.values():
        title = f"Accuracy by {column}"
        if len(by_bins) > 1:
            title += f" in {', '.join(dict.fromkeys(row['group'] for row in rows))}"
        caption = "Means over seeds, with their 95% intervals."
        yield Picture.of(title, lines_by_group(rows, column, colours), caption)


def _over_training(arm: ArmResult, column: str) -> list[dict[str, Any]]:
    """A budget of tokens ends at another step in each seed, so probes are matched by order."""
    curves = defaultdict(list)
    for trial in arm.trials:
        for label, curve in _shares(trial, column).items():
            curves[label].append(curve)
    return [
        {
            "group": f"{column} {label}",
            "step": points[0][0],
            "accuracy": fmean(share for _, share in points),
        }
        for label, own in curves.items()
        for points in zip(*own, strict=False)
    ]


def _shares(trial: Trial, column: str) -> dict[str, list[tuple[int, float]]]:
    """Each group's steps and accuracies, from the probes during training."""
    log, split = trial.log("probes.jsonl"), trial.split()
    if not log or not split or column == "exposures":
        return {}
    cells = cells_of(column, split.facts, split.columns, split.entities, "probe.by")
    facts, labels = numbered(split), labels_of([cells.get(fact, "") for fact in split.train])
    rights: dict[str, dict[int, list[bool]]] = {each: defaultdict(list) for each in labels.values()}
    for line in log:
        for key in ("right", "wrong"):
            for fact in (facts[n] for n in line[key] if facts[n] not in split.held_out):
                rights[labels[cells.get(fact, "")]][line["step"]].append(key == "right")
    return {
        label: [(step, fmean(own[step])) for step in own] for label, own in rights.items() if own
    }


def _losses(logs: Mapping[str, list[list[dict[str, Any]]]], colours: Mapping[str, str]) -> Any:
    figure, axes = panel()
    for name, seeds in logs.items():
        steps = list(zip(*seeds, strict=False))
        losses = [fmean(line["train_bits"] for line in lines) for lines in steps]
        axes.plot([lines[0]["step"] for lines in steps], losses, color=colours[name], label=name)
    baseline = fmean(log[0]["baseline_bits"] for log in seeds)
    axes.axhline(baseline, color="k", ls="--", lw=1, label="frequencies alone")
    axes.set(xlabel="step", ylabel="bits an answer", xlim=0, ylim=(0, 2 * baseline))
    legend(figure, axes)
    return figure
