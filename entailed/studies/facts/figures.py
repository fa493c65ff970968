"""The figures of a study of facts."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from entailed.reporting.drawing import Bar, Picture, accuracy_bars, as_share, legend, plot_curve
from entailed.studies.facts import analysis_figures, injection_figures, room_figures
from entailed.studies.facts.results import ArmResult

_GREY = "#999999"


def pictures(arms: Sequence[ArmResult], colours: Mapping[str, str]) -> Iterator[Picture]:
    bars = [_bar(arm, colours.get(arm.name, _GREY)) for arm in arms]
    yield Picture.of("Accuracy", accuracy_bars(bars, "filtered accuracy"), "")
    if trained := [arm for arm in arms if arm.trials[0].training]:
        colours = {arm.name: colours.get(arm.name, _GREY) for arm in trained}
        caption = "One line per seed. Every figure above is from the last step, never the best one."
        yield Picture.of("Over training", _curves(trained, colours), caption)
        if not arms[0].parts:
            yield from analysis_figures.pictures(trained, colours)
    yield from injection_figures.pictures(arms, {a.name: colours.get(a.name, _GREY) for a in arms})
    yield from room_figures.pictures(arms)


def _bar(arm: ArmResult, colour: str) -> Bar:
    marks = {"chance": arm.mean("chance"), "best heuristic": arm.best_guess}
    marks["training facts"] = arm.train_accuracy
    seeds = [trial.result.accuracy for trial in arm.trials]
    return Bar(arm.name + arm.caveat, colour, seeds, arm.interval, marks)


def _curves(arms: Sequence[ArmResult], colours: Mapping[str, str]) -> Figure:
    panels = [("train.jsonl", "loss", "loss")]
    if any(arm.trials[0].log("probes.jsonl") for arm in arms):
        panels.append(("probes.jsonl", "train_accuracy", "training facts"))
        panels.append(
            ("probes.jsonl", "accuracy", "controls" if arms[0].parts else "held-out facts")
        )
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
