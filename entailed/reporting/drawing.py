"""What every figure shares. Figures are images that carry no script and need no font."""

import base64
import io
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

_COLOURS = ["#D55E00", "#0072B2", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#6A3D9A"]
_COLOURS += ["#333333", "#8C564B", "#BCBD22", "#17BECF", "#F781BF"]
_STYLE: Any = {
    "text.parse_math": False,
    "svg.hashsalt": "entailed",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.use_mathtext": False,
    "font.size": 10,
    "pdf.fonttype": 42,  # Journals refuse Type 3 fonts.
}


_USUAL = ("next-state", "compositional")
_DASHES = ["-", "--", ":", "-."]
_MARKS = {
    "chance": ("k--", [-0.5, 0.5]),
    "best heuristic": ("k:", [-0.5, 0.5]),
    "training facts": ("kD", [0.0]),
}


class Picture(NamedTuple):
    title: str
    caption: str
    svg: bytes
    pdf: bytes

    @classmethod
    def of(cls, title: str, figure: Figure, caption: str) -> "Picture":
        svg, pdf = io.BytesIO(), io.BytesIO()
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
        return cls(title, caption, svg.getvalue(), pdf.getvalue())

    @property
    def url(self) -> str:
        return "data:image/svg+xml;base64," + base64.b64encode(self.svg).decode()


def styled() -> AbstractContextManager[None]:
    return rc_context(_STYLE)


def colours_of(names: Iterable[str]) -> dict[str, str]:
    """The arms of one sweep share a colour, and the two styles have the same in every report."""
    stems = {name: name.partition(",")[0] for name in names}
    order = list(dict.fromkeys([*_USUAL, *stems.values()]))
    return {name: _COLOURS[order.index(stem) % len(_COLOURS)] for name, stem in stems.items()}


def dashes_of(name: str, names: Iterable[str]) -> str:
    """What tells the arms of one sweep apart."""
    alike = [other for other in names if other.partition(",")[0] == name.partition(",")[0]]
    return _DASHES[alike.index(name) % len(_DASHES)]


def panel(height: float = 3.0) -> tuple[Figure, Axes]:
    figure = Figure((9, height), layout="constrained")
    return figure, figure.subplots()


def as_share(axes: Axes) -> None:
    axes.set_ylim(-0.03, 1.03)
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def legend(figure: Figure, axes: Axes, place: Any = "outside right upper", **options: Any) -> None:
    """One entry for each label, however many lines have it."""
    handles, labels = axes.get_legend_handles_labels()
    if unique := dict(zip(labels, handles, strict=True)):
        figure.legend(unique.values(), unique, loc=place, frameon=False, **options)


def plot_curve(
    axes: Axes, points: np.ndarray, colours: Mapping[str, str], label: str, marked: bool
) -> None:
    if len(points):
        # Means of neighbours keep a long run's curve readable, and the page small.
        means = np.array([part.mean(0) for part in np.array_split(points, min(len(points), 100))])
        marker = "." if marked or len(points) == 1 else ""
        axes.plot(
            *means.T,
            color=colours[label],
            ls=dashes_of(label, colours),
            label=label,
            lw=1.2,
            alpha=0.85,
            marker=marker,
        )


class Bar(NamedTuple):
    label: str
    colour: str
    seeds: Sequence[float]
    interval: Sequence[float] | None
    marks: Mapping[str, float | None] = {}
    """Figures to read it against, by their names in `_MARKS`."""


def accuracy_bars(bars: Sequence[Bar], across: str) -> Figure:
    figure, axes = panel(1.1 + (0.5 if len(bars) < 8 else 0.3) * len(bars))
    for at, (_, colour, seeds, interval, marks) in enumerate(bars):
        axes.barh(at, np.mean(seeds), 0.62, color=colour, alpha=0.8)
        if interval:
            axes.plot(interval, [at, at], "k-", lw=1.2, label="95% interval")
        axes.plot(seeds, [at] * len(seeds), "ko", mfc="w", ms=5, clip_on=False, label="one seed")
        for name, value in marks.items():
            style, heights = _MARKS[name]
            if value is not None:
                points = [value] * len(heights), np.add(at, heights)
                axes.plot(*points, style, lw=1.2, ms=5, clip_on=False, label=name)
    axes.set_yticks(range(len(bars)), [bar.label for bar in bars])
    axes.set(xlim=(0, 1), ylim=(len(bars) - 0.5, -0.5), xlabel=across)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    legend(figure, axes, "outside upper center", ncols=5)
    return figure


def lines_by_group(
    rows: Sequence[Mapping[str, Any]], across: str, colours: Mapping[str, str] | None = None
) -> Figure:
    """A line of `accuracy` for each `group`, with a band where rows have a `low` and a `high`."""
    figure, axes = panel()
    for group in dict.fromkeys(row["group"] for row in rows):
        own = [row for row in rows if row["group"] == group]
        places, colour = [row[across] for row in own], (colours or {}).get(group)
        (line,) = axes.plot(places, [r["accuracy"] for r in own], ".-", color=colour, label=group)
        low, high = (np.array([row.get(end) for row in own], float) for end in ("low", "high"))
        axes.fill_between(places, low, high, color=line.get_color(), alpha=0.15, lw=0)
    axes.set(xlabel=across, ylabel="filtered accuracy")
    as_share(axes)
    legend(figure, axes)
    return figure
