"""The commands that question a model."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option, Typer

import entailed
from entailed.cli import options
from entailed.display import say, show_table
from entailed.reporting.curve import ProbeCurve
from entailed.reporting.terminal import show_curve, show_probe
from probes.settings import ProbeSettings

app = Typer()


@app.command()
@options.of(entailed.probe, options.SOURCES, without=["out"])
def probe(
    out: Annotated[Path, Option(metavar="DIR", help="The folder to write.")],
    overrides: options.Overrides = None,
    **given: Any,
) -> None:
    given = options.with_overrides(given, overrides, ProbeSettings, "probe.")
    options.prepare_libraries()
    result = entailed.probe(out=out, **given)
    if isinstance(result, ProbeCurve):
        show_curve(result)
        say(f"The table is {out / 'curve.csv'}, and the figure {out / 'curve.svg'}")
        return
    show_probe(result)
    if "by_column" in result.metrics:
        say(f"For a figure by each column, run: entailed report {out}")
    say(f"The records are in {out}.")


@app.command()
@options.of(entailed.ask, "FILE|GRAPH|SPLIT")
def ask(
    top: Annotated[int, Option(min=1, metavar="K", help="How many names to show.")] = 10,
    **given: Any,
) -> None:
    options.prepare_libraries()
    answers = entailed.ask(**given)
    show_table(
        ["", "name", "true", "log-probability"],
        (
            [str(place), each.name, _mark(each.truth), f"{each.log_prob:.2f}"]
            for place, each in enumerate(answers, 1)
            if place <= top or each.truth
        ),
        left=3,
    )


def _mark(truth: str | None) -> str:
    """Only a split has kinds of true answer to tell apart."""
    return "" if not truth else "✓" if truth == "graph" else f"✓ {truth}"
