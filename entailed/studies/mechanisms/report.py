"""The report of a study of mechanisms. Its pictures show the first arms."""

from collections.abc import Iterator, Mapping

import numpy as np
from matplotlib.axis import Axis
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import FuncFormatter, NullFormatter

from entailed.display import number
from entailed.reporting.drawing import Picture, legend, panel
from entailed.reporting.scores import Arms, Scored, Table, table
from probes.summaries.intervals import mean_ratio

_DRAWN = 3
_BASE = "factorized"
_FEWEST_SEEDS = 6
"""With fewer, even the range of the seeds holds the true median under 95% of the time."""
_ERRORS = {
    "rollout_mse": "held out: rollout",
    "one_step_mse": "held out: one step",
    "seen_rollout_mse": "seen: rollout",
    "seen_one_step_mse": "seen: one step",
    "parameters": "parameters",
}
_ANALYSES = {
    "slope_error": "error of the slope",
    "beyond_training": "share of states beyond training",
    "noise_floor": "rollout error of the true dynamics",
    "regret": "regret in planning",
    "head_error": "error of a head",
    "head_difference_error": "error of differences between variants",
}


def sections(arms: Arms, colours: Mapping[str, str]) -> Iterator[Table | Picture]:
    caption = "Mean squared errors, in held-out worlds and in those seen in training."
    yield table("Errors", arms, _ERRORS, caption)
    if rows := list(_ratios(arms)):
        yield Table(
            f"Held-out rollout error, as a multiple of {_BASE}'s",
            ["arm", "geometric mean", "95% interval", "seeds with a higher error"],
            rows,
            "Paired by seed, among arms with the same dynamics. The interval is Student's.",
        )
    system = next(iter(arms.values()))[0].metrics["system"]
    alike = {arm: trials for arm, trials in arms.items() if trials[0].metrics["system"] == system}
    drawn = dict([*alike.items()][:_DRAWN])
    if system["mechanisms"] == 2:
        caption = f"Seed {next(iter(drawn.values()))[0].seed}. Held-out worlds are framed."
        yield Picture.of("Rollout error in each world", _heat_maps(drawn), caption)
    caption = "The first seed's first rollout in one held-out world, on a symmetric log axis."
    yield Picture.of("A held-out trajectory", _trajectory(drawn, colours), caption)
    caption = "In held-out worlds: the median over seeds, and their quartiles."
    yield Picture.of("Error by horizon", _horizon(drawn, colours), caption)
    yield table("Stability, planning and identifiability", arms, _ANALYSES, "")
    adapting = {a: t for a, t in arms.items() if any("adapted" in k for k in t[0].metrics["row"])}
    if adapting:
        row = next(iter(adapting.values()))[0].metrics["row"]
        keys = {key: ", ".join(key.split("_")[1:]) for key in row if "adapted" in key}
        caption = (
            "Rollout error after training the embedding, or all weights, on this many transitions "
            "of each held-out world."
        )
        yield table("Few-shot adaptation", adapting, keys, caption)


def _ratios(arms: Arms) -> Iterator[list[str]]:
    base = {trial.seed: trial.metrics for trial in arms.get(_BASE, ())}
    for arm, trials in arms.items():
        pairs = [
            (trial.metrics["row"]["rollout_mse"], base[trial.seed]["row"]["rollout_mse"])
            for trial in trials
            if trial.seed in base and trial.metrics["system"] == base[trial.seed]["system"]
        ]
        if pairs and arm != _BASE:
            middle, low, high = map(number, mean_ratio(pairs))
            yield [
                arm,
                middle,
                f"{low} to {high}"
                if len(pairs) >= _FEWEST_SEEDS
                else f"needs {_FEWEST_SEEDS} seeds",
                f"{sum(a > b for a, b in pairs)} of {len(pairs)}",
            ]


def _plain(axis: Axis) -> None:
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_formatter(NullFormatter())


def _grid(trial: Scored) -> np.ndarray:
    grid = np.full((3, 3), np.nan)
    for record in trial.metrics["worlds"]:
        grid[tuple(record["world"])] = record["rollout_mse"]
    return grid


def _heat_maps(arms: Arms) -> Figure:
    figure = Figure((9, 3.2), layout="constrained")
    grids = np.array([_grid(trials[0]) for trials in arms.values()])
    scale = LogNorm(np.nanmin(grids), np.nanmax(grids))
    row = figure.subplots(1, len(arms), squeeze=False)[0]
    for axes, (arm, trials), grid in zip(row, arms.items(), grids, strict=True):
        axes.imshow(grid, norm=scale, cmap="YlOrRd", alpha=0.75)
        for record in trials[0].metrics["worlds"]:
            i, j = record["world"]
            axes.text(j, i, number(record["rollout_mse"]), ha="center", va="center")
            if record["held_out"]:
                axes.add_patch(Rectangle((j - 0.47, i - 0.47), 0.94, 0.94, fill=False, lw=2))
        axes.set(title=arm, xlabel="variant of B", ylabel="variant of A")
        axes.set(xticks=range(3), yticks=range(3))
    return figure


def _trajectory(arms: Arms, colours: Mapping[str, str]) -> Figure:
    figure, axes = panel()
    first = next(iter(arms.values()))[0].metrics["trajectory"]
    axes.plot(first["true"], "k", lw=2.5, label=f"world {tuple(first['world'])}")
    for arm, trials in arms.items():
        if (shown := trials[0].metrics["trajectory"])["true"] == first["true"]:
            axes.plot(shown["predicted"], color=colours[arm], lw=1.2, label=arm)
    axes.set(yscale="symlog", xlabel="step", ylabel="state")
    _plain(axes.yaxis)
    legend(figure, axes)
    return figure


def _horizon(arms: Arms, colours: Mapping[str, str]) -> Figure:
    figure, axes = panel()
    for arm, trials in arms.items():
        curves = [trial.metrics["by_horizon"] for trial in trials]
        low, middle, high = np.quantile(curves, [0.25, 0.5, 0.75], axis=0)
        steps = np.arange(len(middle)) + 1
        axes.plot(steps, middle, color=colours[arm], label=arm)
        axes.fill_between(steps, low, high, color=colours[arm], alpha=0.2, lw=0)
    axes.set(yscale="log", xlabel="steps ahead", ylabel="squared error")
    _plain(axes.yaxis)
    legend(figure, axes)
    return figure
