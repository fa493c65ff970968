"""The report of a study of programs. Figures of one model show each arm's first seed."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from entailed.reporting.drawing import Picture, legend, plot_curve
from entailed.reporting.scores import Arms, Table, table

_SETS = {"id": "trained programs", "comp": "held-out programs", "len": "longer programs"}
_PALETTE = np.vstack([[0.92, 0.92, 0.92, 1], colormaps["Set1"](range(8))])


def sections(arms: Arms, colours: Mapping[str, str]) -> Iterator[Table | Picture]:
    first = next(iter(arms.values()))[0].metrics
    unit = "The share of outputs that match exactly."
    if first["pictures"]:
        used = sorted({trial.metrics["pictures"] for trials in arms.values() for trial in trials})
        unit = f"Mean L1 error from 0 to 1, so lower is better. Pictures: {' and '.join(used)}."
    sets = "Trained programs are asked on new inputs. The three sets are also id, comp and len."
    yield table("Transfer to the query", arms, _keys("transfer"), f"{unit} {sets}")
    yield table("Self-explanation", arms, _keys("explain"), "The same, on the support pair.")
    yield table("Copying the input", dict([*arms.items()][:1]), _keys("copy"), "With no model.")
    for mode, caption in (
        ("hard", "Each step's state is decoded and encoded again."),
        ("soft", "Each step's state is used as it is."),
    ):
        yield table(f"Transfer with {mode} grounding", arms, _keys("transfer", f"_{mode}"), caption)
    about = {key: key for key in ("primitiveness", "parameters", "steps")}
    caption = "Primitiveness is the share of pairs one primitive apart that a single code explains."
    yield table("The models", arms, about | {"chosen_step": "step kept"}, caption)
    yield Picture.of(
        "Over training",
        _curves(arms, colours),
        "The step kept is the best on validation episodes, which use training programs only.",
    )
    for arm, trials in arms.items():
        metrics = trials[0].metrics
        if metrics["budget"]["id"]:
            curves = [trial.metrics["budget"] for trial in trials]
            yield Picture.of(f"{arm}: the sampling budget", _budget(curves), "Seeds' mean.")
        if "matrix" in metrics:
            yield Picture.of(
                f"{arm}: codes",
                _codes(metrics),
                f"Seed {trials[0].seed}. A cell is the share of a primitive's pairs that one step "
                "of the code reproduces.",
            )
            yield Picture.of(
                f"{arm}: queries, step by step",
                _examples(metrics),
                "Evenly spaced episodes. Each row ends with the true output.",
            )
        if "read_back" in metrics:
            yield _read_back(arm, [(trial.seed, trial.metrics["read_back"]) for trial in trials])


def _keys(figure: str, suffix: str = "") -> dict[str, str]:
    return {f"{figure}_{name}{suffix}": heading for name, heading in _SETS.items()}


def _read_back(arm: str, seeds: Sequence[tuple[int, dict[str, Any]]]) -> Table:
    rows = [
        [
            str(seed),
            "yes" if found["found_constraints"] else "no",
            f"{found['moves_recovered']:.0%}",
            "; ".join(f"{m['constraint']} ({m['share']:.0%})" for m in found["mined"][:6])
            or "none",
        ]
        for seed, found in seeds
    ]
    columns = ["seed", "found the world's", "moves recovered", "best constraints mined"]
    wanted = "; ".join(seeds[0][1]["wanted"])
    return Table(f"{arm}: the graph of its codes", columns, rows, f"The world obeys {wanted}.")


def _curves(arms: Arms, colours: Mapping[str, str]) -> Figure:
    figure = Figure((9, 3), layout="constrained")
    panels = (("train.jsonl", "loss"), ("train.jsonl", "length"), ("probes.jsonl", "validation"))
    row = figure.subplots(1, 3)
    for arm, trials in arms.items():
        for trial in trials:
            logs = {name: trial.log(name) for name in dict(panels)}
            for axes, (log, key) in zip(row, panels, strict=True):
                points = [(line["step"], abs(line[key])) for line in logs[log] if key in line]
                plot_curve(axes, np.array(points), colours, arm, log == "probes.jsonl")
                axes.set(title=key.replace("length", "mean program length"), xlabel="step")
    legend(figure, row[0], "outside upper center", ncols=4)
    return figure


def _budget(curves: Sequence[dict[str, dict[str, float]]]) -> Figure:
    figure = Figure((9, 2.6), layout="constrained")
    axes = figure.subplots()
    for name, points in curves[0].items():
        means = [fmean(curve[name][budget] for curve in curves) for budget in points]
        axes.plot(list(points), means, "o-", label=name)
    axes.set(xlabel="samples", ylabel="transfer")
    legend(figure, axes)
    return figure


def _codes(metrics: dict[str, Any]) -> Figure:
    figure = Figure((9, 2.8), layout="constrained")
    grid, usage, lengths = figure.subplots(1, 3)
    matrix = np.array(metrics["matrix"])
    figure.colorbar(grid.imshow(matrix.T, vmin=0, vmax=1, cmap="Blues", aspect="auto"))
    grid.set_yticks(range(matrix.shape[1]), metrics["primitives"])
    grid.set(xlabel="code", title="code to primitive")
    counts = [metrics["usage"].get(str(code), 0) for code in range(len(matrix))]
    usage.bar(range(len(matrix)), counts, color="#0072B2")
    usage.set(xlabel="code", title="code usage (id)")
    for at, (name, found) in enumerate(metrics["lengths"].items()):
        shares = np.array(list(found.values())) / sum(found.values())
        lengths.bar([int(n) + 0.27 * (at - 1) for n in found], shares, 0.27, label=name)
    lengths.set(xlabel="steps", title="program lengths")
    lengths.legend(frameon=False)
    for axes in (grid, usage, lengths):
        axes.locator_params("x", integer=True, min_n_ticks=1)
    return figure


def _examples(metrics: dict[str, Any]) -> Figure:
    shown, drawn = metrics["examples"], metrics["family"] in ("grid", "image")
    width = max(8, *(len(example["views"]) for example in shown)) + 2
    figure = Figure((9, (1.2 * 9 / width if drawn else 0.45) * len(shown)))
    # One pair of axes for all: a cell is a unit square.
    axes = figure.add_axes((0, 0, 1, 1))
    for row, example in enumerate(shown):
        axes.text(0, row + 0.7, f"{example['set']}: {example['program']}", size=8)
        labels = ["input", *(f"code {code}" for code in example["codes"]), "true"]
        for at, (label, view) in enumerate(zip(labels, example["views"], strict=True), 2):
            axes.text(at, row + (0.18 if drawn else 0.35), label, size=7, color="gray")
            if drawn:
                place = (at, at + 0.9, row + 0.97, row + 0.22)
                axes.imshow(_coloured(view), extent=place, aspect="auto", interpolation="none")
            else:
                text = "".join(metrics["symbols"][symbol] for (symbol,) in view)
                axes.text(at, row + 0.75, text, family="monospace")
    axes.set(xlim=(0, width), ylim=(len(shown), 0))
    axes.set_axis_off()
    return figure


def _coloured(view: list[Any]) -> np.ndarray:
    values = np.array(view, np.uint8)
    return values if values.ndim == 3 else _PALETTE[values]
