"""The figures of `analyses.py`, and of accuracy along a sweep. Each appears if it has data."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from entailed.reporting.drawing import Picture, as_share, dashes_of, legend, panel
from entailed.studies.facts.results import ArmResult
from probes.summaries.analyses import FITTED, GENERALISED, half_steps

Arms = Sequence[ArmResult]
Colours = Mapping[str, str]
Series = Mapping[str, Mapping[float, list[float]]]
"""By label and then by x: each seed's value."""


def pictures(arms: Arms, colours: Colours) -> Iterator[Picture]:
    of_scratch = [arm for arm in arms if arm.trials[0].settings.get("model.architecture")]
    for title, figure, caption in (
        ("Along the sweep", _sweep(arms, colours), "Lines join means; dots are seeds."),
        (
            "Accuracy by proof depth",
            _depths(arms, colours),
            "A fact's depth is the round of the rules that first derives it. Dots are seeds.",
        ),
        (
            "When each depth is learned",
            _half_steps(arms, colours),
            "The first probe with half of the depth's final accuracy. A depth that ends at 0 is "
            "left out, and one that ends near chance says little.",
        ),
        (
            "The delay between fitting and generalising",
            _marks(arms, {"fit_step": "fitted", "generalise_step": "generalised"}, "step"),
            f"The first probe with {FITTED:.0%} of the training facts, and the first with "
            f"{GENERALISED:.0%} of the held-out ones. A mark for each seed that got there.",
        ),
        (
            "Copy errors",
            _marks(of_scratch, {"copy_errors": "copy errors"}, "share of wrong answers"),
            "Wrong answers that a training fact gives for the same subject and another relation.",
        ),
        (
            "Constraint evidence",
            _evidence(arms, colours),
            "Evidence is the number of training facts that follow from other training facts.",
        ),
        (
            "The cascade test",
            _marks(
                [arm for arm in arms if len(arm.trials[0].result.metrics["by_depth"]) > 1],
                {"cascade": "measured", "cascade_shuffled": "shuffled within each depth"},
                "share of right answers whose premises are not answered rightly",
            ),
            "Over all probes during training. A share below the shuffled one means that facts "
            "are learned after their premises.",
        ),
    ):
        if figure:
            yield Picture.of(title, figure, caption)


def _series() -> dict[str, dict[float, list[float]]]:
    return defaultdict(lambda: defaultdict(list))


def _lines(series: Series, colours: Colours, across: str, up: str = "") -> Figure | None:
    if all(len(points) < 2 for points in series.values()):
        return None
    figure, axes = panel(max(3, 0.25 * len(series)))
    for label, points in series.items():
        xs = sorted(points)
        style: Any = {"color": colours[label], "ls": dashes_of(label, series), "marker": "_"}
        axes.plot(xs, [fmean(points[x]) for x in xs], label=label, **style)
        dots = [(x, y) for x in xs for y in points[x]]
        axes.plot(*zip(*dots, strict=True), "o", ms=3.5, color=colours[label], alpha=0.6)
    axes.set(xlabel=across, ylabel=up or "held-out accuracy")
    if all(float(x).is_integer() for points in series.values() for x in points):
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    if not up:
        as_share(axes)
    legend(figure, axes)
    return figure


def _sweep(arms: Arms, colours: Colours) -> Figure | None:
    """Along the last swept key, if its values are numbers."""
    series, tints, key = _series(), dict[str, str](), ""
    for arm in arms:
        label, _, last = arm.name.rpartition(",")
        try:
            value = float(last.partition("=")[2])
        except ValueError:
            continue
        if (key := key or last.partition("=")[0]) == last.partition("=")[0]:
            series[label][value] += [trial.result.accuracy for trial in arm.trials]
            tints[label] = colours[arm.name]
    return _lines(series, tints, key)


def _depths(arms: Arms, colours: Colours) -> Figure | None:
    series = _series()
    for arm in arms:
        for trial in arm.trials:
            for depth, figures in trial.result.metrics["by_depth"].items():
                series[arm.name][int(depth)].append(figures["accuracy"])
    return _lines(series, colours, "proof depth")


def _half_steps(arms: Arms, colours: Colours) -> Figure | None:
    series = _series()
    for arm in arms:
        for trial in arm.trials:
            for depth, step in half_steps(trial.log("probes.jsonl")).items():
                if step is not None:
                    series[arm.name][depth].append(step)
    return _lines(series, colours, "proof depth", "step")


def _evidence(arms: Arms, colours: Colours) -> Figure | None:
    if len({arm.trials[0].analyses.get("evidence") for arm in arms}) < 2:
        return None
    figure, axes = panel(max(2.6, 0.25 * len(arms)))
    for arm in arms:
        if points := [
            (t.analyses["evidence"], t.result.accuracy) for t in arm.trials if t.analyses
        ]:
            axes.scatter(*zip(*points, strict=True), color=colours[arm.name], label=arm.name)
    axes.set(xlabel="training facts that show a constraint", ylabel="held-out accuracy")
    axes.set_xlim(left=0)
    as_share(axes)
    legend(figure, axes)
    return figure if axes.collections else None


def _marks(arms: Arms, labels: Mapping[str, str], across: str) -> Figure | None:
    """A row for each arm, with a mark for each seed and figure."""
    if not any(trial.analyses.get(key) for arm in arms for trial in arm.trials for key in labels):
        return None
    figure, axes = panel(1 + 0.3 * len(arms))
    marks: list[dict[str, Any]] = [{"marker": "o"}, {"marker": "D", "mfc": "none", "ms": 8}]
    for (key, label), mark in zip(labels.items(), marks, strict=False):
        for at, arm in enumerate(arms):
            values = [v for trial in arm.trials if (v := trial.analyses.get(key)) is not None]
            if values:
                axes.plot(
                    values, [at] * len(values), "k", ls="", label=label, clip_on=False, **mark
                )
    axes.set_yticks(range(len(arms)), [arm.name for arm in arms])
    axes.set(xlabel=across, ylim=(len(arms) - 0.5, -0.5))
    axes.set_xlim(left=0)
    if across.startswith("share"):
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    legend(figure, axes, "outside upper center", ncols=2)
    return figure
