"""The report's figures, as SVG images that carry no script and need no font."""

import base64
import io
from collections.abc import Sequence

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from entailed.reporting.trials import ArmResult

_COLOURS = ("#D55E00", "#0072B2", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#6A3D9A", "#333333")
_STYLE = {
    "text.parse_math": False,
    "svg.hashsalt": "entailed",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 10,
}


def draw(arms: Sequence[ArmResult]) -> dict[str, str]:
    trained = [arm for arm in arms if arm.trials[0].training]
    colours = {arm.name: _COLOURS[at % len(_COLOURS)] for at, arm in enumerate(trained)}
    with rc_context(_STYLE):  # type: ignore[arg-type, unused-ignore]
        figures = {"accuracy": _accuracy(arms, colours)}
        if trained:
            figures["curves"] = _curves(trained, colours)
        return {name: _data_url(figure) for name, figure in figures.items()}


def _data_url(figure: Figure) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()


def _accuracy(arms: Sequence[ArmResult], colours: dict[str, str]) -> Figure:
    figure = Figure((9, 1.1 + 0.5 * len(arms)), layout="constrained")
    axes = figure.subplots()
    for at, arm in enumerate(arms):
        seeds = [trial.result.accuracy for trial in arm.trials]
        axes.barh(at, np.mean(seeds), 0.62, color=colours.get(arm.name, "#999999"), alpha=0.8)
        marks = {
            "95% interval": axes.plot(arm.interval, [at, at], "k-", lw=1.2),
            "one seed": axes.plot(seeds, [at] * len(seeds), "ko", mfc="w", ms=5, clip_on=False),
            "chance": axes.plot([arm.mean("chance") or 0] * 2, [at - 0.5, at + 0.5], "k--", lw=1),
            "best guess": axes.plot([arm.best_guess] * 2, [at - 0.5, at + 0.5], "k:", lw=1.2),
        }
        if (train := arm.train_accuracy) is not None:
            marks["training facts"] = axes.plot(train, at, "kD", ms=5, clip_on=False)
    axes.set_yticks(range(len(arms)), [arm.name for arm in arms])
    axes.set(xlim=(0, 1), ylim=(len(arms) - 0.5, -0.5), xlabel="filtered accuracy")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    lines = [found[0] for found in marks.values()]
    figure.legend(lines, list(marks), loc="outside upper center", ncols=5, frameon=False)
    return figure


def _curves(arms: Sequence[ArmResult], colours: dict[str, str]) -> Figure:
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
                _plot(axes, points, colours[arm.name], arm.name, key != "loss")
        axes.set(title=title, xlabel="step")
        axes.set_xlim(left=0)
        if key != "loss":
            axes.set_ylim(-0.03, 1.03)
            axes.yaxis.set_major_formatter(PercentFormatter(1))
    handles, labels = row[0].get_legend_handles_labels()
    unique = dict(zip(labels, handles, strict=True))
    figure.legend(unique.values(), unique, loc="outside upper center", ncols=3, frameon=False)
    return figure


def _plot(axes: Axes, points: np.ndarray, colour: str, label: str, marked: bool) -> None:
    if len(points):
        # Means of neighbours keep a long run's curve readable, and the page small.
        means = np.array([part.mean(0) for part in np.array_split(points, min(len(points), 100))])
        marker = "." if marked or len(points) == 1 else ""
        axes.plot(*means.T, color=colour, label=label, lw=1.2, alpha=0.85, marker=marker)
