"""The commands that run recipes and report on them."""

import os
import threading
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import entailed
from entailed.cli import options
from entailed.display import percent, progress_bars, say, show_table, span
from kg import files
from kg.errors import log

app = Typer()


@app.command()
def run(
    recipe: Annotated[str, Argument(metavar="RECIPE|FILE.toml", help="See `entailed recipes`.")],
    out: Annotated[Path | None, Option(metavar="DIR", help="runs/RECIPE unless given.")] = None,
    graph: Annotated[Path | None, Option(help="Your graph, in place of the recipe's.")] = None,
    only: Annotated[list[str] | None, Option(metavar="ARM", help="Run only these arms.")] = None,
    overrides: options.Overrides = None,
    jobs: Annotated[int | None, Option(help="How many arms and seeds run at once.")] = None,
    devices_per_job: Annotated[int, Option(help="GPUs, or CPU processes, for each.")] = 1,
    slurm: Annotated[
        list[str] | None,
        Option(metavar="KEY=VALUE", help="Submit to Slurm, as in partition=gpu. Repeatable."),
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Show jobs, tokens and memory.")] = False,
    max_jobs: Annotated[int, Option(help="The most arms times seeds.")] = 1000,
    trust_remote_code: options.Trust = False,
    force: options.Force = False,
) -> None:
    """Run every arm and seed of a recipe, and write its report. Repeat the command to resume."""
    from entailed.reporting.page import load_study
    from entailed.reporting.scores import ScoredStudy
    from kg.settings import parse_pairs

    options.prepare_libraries()
    result = entailed.run(
        recipe,
        out=out,
        graph=graph,
        only=only or (),
        set=parse_pairs(overrides or ()),
        jobs=jobs,
        devices_per_job=devices_per_job,
        slurm=parse_pairs(slurm, "--slurm") if slurm else None,
        dry_run=dry_run,
        max_jobs=max_jobs,
        trust_remote_code=trust_remote_code,
        force=force,
    )
    if dry_run:
        counts = ("seed", "sentences", "steps", "tokens", "parameters")
        show_table(
            ["arm", *counts, "memory"],
            (
                [row["arm"], *(f"{row[key]:,}" for key in counts), f"{row['memory_gb']:.1f} GB"]
                for row in result.rows
            ),
        )
        tokens = sum(row["tokens"] for row in result.rows)
        say(f"{len(result.rows)} jobs and {tokens:,} tokens. Memory is an estimate, per device.")
        return
    study = load_study(result.folder)
    if isinstance(study, ScoredStudy):
        _, columns, rows, caption = study.headline()
        show_table(columns, rows)
        say(f"{caption}\nThe report is {result.report}")
        return
    arms = study.arms
    show_table(
        ["arm", "seeds", "held-out", "95% interval", "training", "chance", "best guess"],
        (
            [
                arm.name + arm.caveat,
                str(len(arm.trials)),
                percent(arm.mean("accuracy")),
                span(arm.interval),
                percent(arm.train_accuracy),
                percent(arm.mean("chance")),
                percent(arm.best_guess),
            ]
            for arm in arms
        ),
    )
    if short := [arm.name for arm in arms if arm.undertrained]:
        log.warning(f"Under 90% of the training facts were learned by: {'; '.join(short)}.")
    say(f"The report is {result.report}")


@app.command()
def recipes(name: Annotated[str | None, Argument(help="A recipe to print.")] = None) -> None:
    """List the recipes, or print one to copy and edit."""
    from entailed.study.recipe import locate, shipped

    if name:
        print(files.read_text(locate(name)), end="")
    else:
        rows = ([key, files.read_toml(path)["description"]] for key, path in shipped().items())
        show_table(["recipe", "what it asks"], rows, left=2)


@app.command()
def report(
    folders: Annotated[list[Path], Argument(metavar="DIR...", help="From `run` or `probe`.")],
    out: Annotated[Path | None, Option(metavar="FILE", help="report.html unless given.")] = None,
    force: options.Force = False,
) -> None:
    """Write one self-contained HTML report from stored records. Several folders are compared."""
    say(f"The report is {entailed.report(folders, out=out, force=force)}")


@app.command(hidden=True)
def job(
    folder: Path,
    trust_remote_code: options.Trust = False,
    while_stdin_open: Annotated[bool, Option("--while-stdin-open")] = False,
) -> None:
    """Do one job of a run. `run --jobs` and `run --slurm` start this."""
    from entailed.study.kinds import load_job

    def end_with_parent() -> None:
        while os.read(0, 1):
            pass
        os._exit(1)

    if while_stdin_open:
        threading.Thread(target=end_with_parent, daemon=True).start()
    options.prepare_libraries()
    with progress_bars() as make_bar:
        load_job(folder, trust_remote_code).run(make_bar)
