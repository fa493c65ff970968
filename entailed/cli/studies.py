"""The commands that run recipes and report on them."""

import os
import re
import threading
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

import entailed
from entailed.api.studies import load_results
from entailed.cli import options
from entailed.display import duration, progress_bars, say, show_table
from entailed.reporting.comparison import difference_table
from entailed.reporting.terminal import show_groups
from kg.common.errors import log

app = Typer()
_FIRST = (
    "quickstart injection-small teach llm-composition-small remedies-llm-small "
    "monoid-inverse-small neo-arithmetic-small mechanisms"
)
_GROUPS = {
    "Pretrained models": "llm-|injection",
    "Remedies": "remedies-",
    "From scratch": "(?!room-|neo-|mechanisms)",
    "Other studies": "",
}


@app.command()
@options.of(entailed.run, "RECIPE|FILE.toml|DIR")
def run(**given: Any) -> None:
    """Run every arm and seed of a recipe, and write its report. Repeat the command to resume."""
    options.prepare_libraries()
    result = entailed.run(given.pop("name"), **given)
    if given.get("dry_run"):
        counts = ("seed", "sentences", "steps", "tokens", "parameters")
        show_table(
            ["arm", *counts, "memory", "training"],
            (
                [
                    row["arm"],
                    *(f"{row[key]:,}" for key in counts),
                    f"{row['memory_gb']:.1f} GB",
                    duration(row["seconds"]) if row["steps"] else "-",
                ]
                for row in result.rows
            ),
        )
        tokens = sum(row["tokens"] for row in result.rows)
        seconds = sum(row["seconds"] for row in result.rows) / given.get("jobs", 1)
        say(f"{len(result.rows)} jobs and {tokens:,} tokens. Memory is an estimate, per device.")
        say(f"Training them here would take about {duration(seconds)}, and probing more.")
        return
    columns, rows, caption = (study := load_results(result.folder)).headline()
    show_table(columns, rows)
    say(caption)
    for arm in study.arms if isinstance(study.arms, list) else ():
        if "exposures" in arm.columns and arm.trials[0].settings["phrase.weight_column"]:
            show_groups(f"{arm.name}: exposures", arm.by_column("exposures"))
    if result.differences:
        show_table(*difference_table(result.differences), left=2)
    if short := [arm.name for arm in study.arms if getattr(arm, "undertrained", False)]:
        log.warning(f"Under 90% of the training facts were learned by: {'; '.join(short)}.")
    say(f"The report is {result.report}")


@app.command()
def recipes(name: Annotated[str | None, Argument(help="A recipe to print.")] = None) -> None:
    """List the recipes, or print one to copy and edit."""
    from entailed.runs.recipe import Study, shipped
    from entailed.studies.kinds import kind_of

    if name:
        print(Study(name, kind_of).as_one_file(), end="")
        return
    described = {key: Study(key, kind_of).about["description"] for key in shipped()}
    first = [[key, described.pop(key)] for key in _FIRST.split()]
    show_table(["Start here", "what it asks"], first, left=2)
    left = {key: text for key, text in described.items() if not key.endswith("-small")}
    for title, start in _GROUPS.items():
        rows = [
            [key, "yes" if f"{key}-small" in shipped() else "", left.pop(key)]
            for key in list(left)
            if re.match(start, key)
        ]
        show_table([title, "small", "what it asks"], rows, left=3)
    say("A recipe with a small size runs on two cores as NAME-small.")


@app.command()
@options.of(entailed.report, "DIR...")
def report(**given: Any) -> None:
    say(f"The report is {entailed.report(**given)}")


@app.command(hidden=True)
def job(
    folder: Path,
    trust_remote_code: Annotated[bool, Option("--trust-remote-code")] = False,
    while_stdin_open: Annotated[bool, Option("--while-stdin-open")] = False,
) -> None:
    """Do one job of a run. `run --jobs` and `run --slurm` start this."""
    from entailed.studies.kinds import load_job

    def end_with_parent() -> None:
        while os.read(0, 1):
            pass
        os._exit(1)

    if while_stdin_open:
        threading.Thread(target=end_with_parent, daemon=True).start()
    options.prepare_libraries()
    with progress_bars() as make_bar:
        load_job(folder, trust_remote_code).run(make_bar)
