"""The figures of a study of facts."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from entailed.reporting.drawing import Picture, as_share, legend, plot_curve
from entailed.studies.facts import analysis_figures, room_figures
from entailed.studies.facts.results import ArmResult

_GREY = "#999999"


def pictures(arms: Sequence[ArmResult], colours: Mapping[str, str]) -> Iterator[Picture]:
    yield Picture.of("Accuracy", _accuracy(arms, colours), "")
    if trained := [arm for arm in arms if arm.trials[0].training]:
        colours = {arm.name: colours.get(arm.name, _GREY) for arm in trained}
        caption = "One line per seed. Every figure above is from the last step, never the best one."
        yield Picture.of("Over training", _curves(trained, colours), caption)
        yield from analysis_figures.pictures(trained, colours)
    yield from room_figures.pictures(arms)


def _accuracy(arms: Sequence[ArmResult], colours: Mapping[str, str]) -> Figure:
    figure = Figure((9, 1.1 + (0.5 if len(arms) < 8 else 0.3) * len(arms)), layout="constrained")
    axes = figure.subplots()
    for at, arm in enumerate(arms):
        seeds = [trial.result.accuracy for trial in arm.trials]
        colour = colours.get(arm.name, _GREY)
        axes.barh(at, np.mean(seeds), 0.62, color=colour, alpha=0.8)
        marks = {
            "95% interval": axes.plot(arm.interval, [at, at], "k-", lw=1.2),
            "one seed": axes.plot(seeds, [at] * len(seeds), "ko", mfc="w", ms=5, clip_on=False),
            "chance": axes.plot([arm.mean("chance") or 0] * 2, [at - 0.5, at + 0.5], "k--", lw=1),
            "best guess": axes.plot([arm.best_guess] * 2, [at - 0.5, at + 0.5], "k:", lw=1.2),
        }
        if (train := arm.train_accuracy) is not None:
            marks["training facts"] = axes.plot(train, at, "kD", ms=5, clip_on=False)
    axes.set_yticks(range(len(arms)), [arm.name + arm.caveat for arm in arms])
    axes.set(xlim=(0, 1), ylim=(len(arms) - 0.5, -0.5), xlabel="filtered accuracy")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    lines = [found[0] for found in marks.values()]
    figure.legend(lines, list(marks), loc="outside upper center", ncols=5, frameon=False)
    return figure


def _curves(arms: Sequence[ArmResult], colours: Mapping[str, str]) -> Figure:
    panels = [("train.jsonl", "loss", "loss")]
    if any(arm.trials[0].log("probes.jsonl") for arm in arms):
        panels.append(("probes.jsonl", "train_accuracy", "training facts"))
        panels.append(("probes.jsonl", "accuracy", "held-out facts"))
    figure = Figure((9, 2.8 + 0.25 * -(-len(arms) // 3)), layout="constrained")
    row = figure.subplots(1, len(panels), squeeze=False)[0]
    for axes, (log, key, title) in zip(row, panels, strict=True):
        for arm in arms:
            for trial in arm.trials:
                lines = trial.log(log)
                points = np.array([(line["step"], line[key]) for line in lines])
                plot_curve(axes, points, colours, arm.name, key != "loss")
        axes.set(title=title, xlabel="step")
        axes.set_xlim(left=0)
        if key != "loss":
            as_share(axes)
    legend(figure, row[0], "outside upper center", ncols=3)
    return figure
