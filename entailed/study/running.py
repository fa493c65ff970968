"""Running a recipe: check everything, do each job that is not done, then write the results."""

import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from entailed.display import progress_bars
from entailed.graphs import listed
from entailed.reporting.arms import write_results
from entailed.study import folder as run_folder
from entailed.study import launch, recipe
from entailed.study.job import Job, is_done, job_folder
from finetune.folder import AGAIN
from kg import files, outputs
from kg.errors import InputError, log, unknown
from kg.graph import Graph

_COST_NOTHING = {"lr", "weight_decay", "beta1", "beta2", "clip", "warmup", "decay", "cosine_to"}


@dataclass(frozen=True)
class RunResult:
    folder: Path
    rows: list[dict[str, Any]]
    """As in `results.csv`: a row per arm and seed. After a dry run, each job's estimate."""

    @property
    def report(self) -> Path:
        return self.folder / "report.html"


def run(
    name: files.PathLike,
    /,
    *,
    out: files.PathLike | None = None,
    graph: Graph | files.PathLike | None = None,
    only: str | Sequence[str] = (),
    set: Mapping[str, Any] | None = None,
    jobs: int | None = None,
    devices_per_job: int = 1,
    slurm: Mapping[str, Any] | None = None,
    dry_run: bool = False,
    max_jobs: int = recipe.MAX_JOBS,
    trust_remote_code: bool = False,
    force: bool = False,
) -> RunResult:
    """Run a shipped recipe or a TOML file into `out` (`runs/NAME`). Running it again resumes."""
    if devices_per_job < 1 or (jobs is not None and jobs < 1):
        raise InputError("--jobs and --devices-per-job must be at least 1")
    with ExitStack() as stack:
        out = Path(out or Path("runs", recipe.locate(name).stem))
        if isinstance(graph, Graph):
            # Beside the run, where the jobs of a cluster can read it too.
            out.absolute().parent.mkdir(parents=True, exist_ok=True)
            scratch = tempfile.TemporaryDirectory(".partial", ".graph", out.absolute().parent)
            graph.save(path := stack.enter_context(scratch))
            graph = path
        study = recipe.load(name, None if graph is None else Path(graph), set, max_jobs)
        planned = [
            study.kind.job(arm, seed, settings, job_folder(out, arm, seed), trust_remote_code)
            for seed in study.seeds
            for arm, settings in study.arms
        ]
        if dry_run:
            scraps = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            planned = [job.offline(scraps) for job in planned]
        chosen = _choose(planned, listed(only))
        identities = study.kind.job.preflight(planned, chosen, study.usual_size)
        if dry_run:
            return RunResult(out, _estimates(chosen, devices_per_job))

        from finetune.models.devices import Processes

        processes = Processes()
        apart = slurm is not None or (jobs or 1) > 1 or devices_per_job > 1
        if apart and processes.count > 1:
            raise InputError("--jobs, --devices-per-job and --slurm start their own processes")

        def place() -> Path:
            inputs = [recipe.locate(name), *(path for job in planned for path in job.inputs)]
            work = run_folder.place(out, study, identities, force, inputs)
            stack.enter_context(outputs.locked(out))
            if force:
                files.remove(out / AGAIN)
            run_folder.claim(work, study)
            return work

        def begin() -> list[Path]:
            for job in chosen:
                if not is_done(job.folder):
                    job.save(identities[job.arm, job.seed])
            return [job.folder for job in chosen if not is_done(job.folder)]

        work = processes.on_main(place)
        chosen = [replace(job, folder=job_folder(work, job.arm, job.seed)) for job in chosen]
        undone = processes.on_main(begin)
        todo = [job for job in chosen if job.folder in undone]
        try:
            with progress_bars() as make_bar:
                overall, count = make_bar("jobs"), len(chosen) - len(todo)
                overall(count, len(chosen), "")

                def finished(job: Job) -> None:
                    nonlocal count
                    overall(count := count + 1, len(chosen), "")
                    log.info(f"[{count}/{len(chosen)}] {job}: {job.outcome()}")

                if todo and slurm is not None:
                    launch.run_on_slurm(todo, jobs, devices_per_job, slurm, out / "slurm", finished)
                elif todo and apart:
                    launch.run_locally(todo, jobs or 1, devices_per_job, make_bar, finished)
                else:
                    for job in todo:
                        try:
                            job.run(make_bar)
                        except InputError as error:
                            raise InputError(f"{job}: {error}") from error
                        finished(job)
        except InputError:
            if processes.is_main:
                run_folder.tidy_after_error(work, todo)
            raise
        if work != out:
            processes.on_main(lambda: run_folder.replace_with(out, work))
        return RunResult(out, processes.on_main(lambda: _conclude(out)))


def _estimates(jobs: Sequence[Job], devices: int) -> list[dict[str, Any]]:
    """Jobs that differ only in what costs nothing, such as a rate, are counted once."""
    counted: dict[str, dict[str, Any]] = {}
    rows = []
    for job in jobs:
        free: Any = {"train": _COST_NOTHING}
        if (key := repr((job.seed, job.settings.model_dump(exclude=free)))) not in counted:
            counted[key] = job.estimate(devices)
        rows.append({"arm": job.arm, "seed": job.seed, **counted[key]})
    return rows


def _choose(jobs: list[Job], only: Sequence[str]) -> list[Job]:
    """`only` names arms; a swept arm answers to its name with or without its values."""
    names = [{job.arm, job.arm.partition(",")[0]} for job in jobs]
    for arm in only:
        if not any(arm in each for each in names):
            raise unknown("arm", arm, (name for each in names for name in each), "--only")
    return [job for job, each in zip(jobs, names, strict=True) if not only or each & {*only}]


def _conclude(out: Path) -> list[dict[str, Any]]:
    from entailed.reporting.page import load_study, write_page

    study = load_study(out)
    write_results(rows := study.rows(), out / "results.csv")
    write_page([study], out / "report.html")
    return rows
