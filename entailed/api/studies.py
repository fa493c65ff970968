"""The public functions that run a recipe and report on results."""

import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from entailed.api.arguments import listed, on_device
from entailed.display import p_value, points, progress_bars
from entailed.runs import launch, recipe, run_dir
from entailed.runs.job import Job, is_done, job_folder
from entailed.studies.kinds import kind_of
from finetune.output_dir import AGAIN
from kg.common import files, outputs
from kg.common.errors import InputError, log, unknown
from kg.common.settings import defaults_of, flatten
from kg.graph import Graph
from probes.result import ProbeResult, as_frame

_COST_NOTHING = {"lr", "weight_decay", "beta1", "beta2", "clip", "warmup", "decay", "cosine_to"}


@dataclass(frozen=True)
class RunResult:
    """A finished study.

    It has `folder`, `report`, `rows` (one for each arm and seed), `differences` (one for each pair
    of arms) and `to_pandas()`.
    """

    folder: Path
    rows: list[dict[str, Any]]
    """As in `results.csv`: a row per arm and seed. After a dry run, each job's estimate."""
    differences: list[dict[str, Any]] = field(default_factory=list)
    """As in `differences.csv`: each pair of arms, with an interval and a p-value."""

    @property
    def report(self) -> Path:
        return self.folder / "report.html"

    def to_pandas(self) -> Any:
        """A DataFrame with a row for each query of each arm and seed."""
        return as_frame(load_results(self.folder).records())


@on_device
def run(
    name: files.PathLike | Mapping[str, Any],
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
    device: str | None = None,
    force: bool = False,
) -> RunResult:
    """Run every arm and seed of a recipe, and write its report. Repeat the call to resume.

    Args:
        name: One of `entailed recipes`, a TOML file, or a run's folder to resume. In Python also a
            dict with a recipe's tables.
        out: The folder to write: runs/NAME unless given.
        graph: Your graph, in place of the recipe's.
        only: Run only this arm.
        set: Change a setting of the recipe.
        jobs: How many arms and seeds run at once.
        devices_per_job: The GPUs, or CPU processes, of each job.
        slurm: Submit to Slurm, with an option such as partition=gpu.
        dry_run: Only estimate each job's size, memory and time.
        max_jobs: The most arms times seeds.

    Returns:
        The run's folder, its report and its rows.

    Example:
        result = entailed.run("quickstart", set={"steps": 200})
        print(result.rows[0])
    """
    if devices_per_job < 1 or (jobs is not None and jobs < 1):
        raise InputError("--jobs and --devices-per-job must be at least 1")
    table = None
    if isinstance(name, Mapping):
        table, name = dict(name), "recipe.toml"
    resumed = not table and str(name) not in recipe.shipped() and Path(name, "run.json").is_file()
    if resumed and (set or graph or Path(out or name).resolve() != Path(name).resolve()):
        raise InputError(f"{name}: a run resumes as it was, and takes no --set, --graph or --out")
    with ExitStack() as stack:
        out = Path(name if resumed else out or Path("runs", Path(name).stem))
        if isinstance(graph, Graph):
            # Beside the run, where the jobs of a cluster can read it too.
            out.absolute().parent.mkdir(parents=True, exist_ok=True)
            scratch = tempfile.TemporaryDirectory(".partial", ".graph", out.absolute().parent)
            graph.save(path := stack.enter_context(scratch))
            graph = path
        given = None if graph is None else Path(graph)
        shared: dict[object, Any] = {}
        scraps = Path(stack.enter_context(tempfile.TemporaryDirectory())) if dry_run else None

        if resumed:
            study = run_dir.stored_recipe(out, kind_of)
        else:
            defaults = {} if force else run_dir.defaults_begun_with(out)
            study = recipe.Study(name, kind_of, table).resolve(given, set or {}, max_jobs, defaults)
        stack.enter_context(recipe.naming_keys(study.kind))
        planned = [
            study.kind.job(
                arm, seed, settings, job_folder(out, arm, seed), trust_remote_code, shared
            )
            for seed in study.seeds
            for arm, settings in study.arms
        ]
        planned = [job.offline(scraps) for job in planned] if scraps else planned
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
            inputs: list[object] = [path for job in planned for path in job.inputs]
            inputs += [] if resumed or table else [recipe.locate(name)]
            work = run_dir.place(out, study, identities, force, inputs)
            stack.enter_context(outputs.locked(out))
            if force:
                files.remove(out / AGAIN)
            run_dir.claim(work, study)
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
                run_dir.tidy_after_error(work, todo)
            raise
        if work != out:
            processes.on_main(lambda: run_dir.replace_with(out, work))
        return processes.on_main(lambda: _conclude(out))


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


def _conclude(out: Path) -> RunResult:
    from entailed.reporting.page import write_csv

    study = load_results(out)
    write_csv(rows := study.rows(), out / "results.csv")
    if differences := list(study.differences()):
        write_csv(differences, out / "differences.csv")
    _write_report([(out, study)], out / "report.html")
    return RunResult(out, rows, differences)


Reported = files.PathLike | RunResult | ProbeResult


def report(
    folders: Reported | Sequence[Reported],
    *,
    out: files.PathLike | None = None,
    force: bool = False,
) -> Path:
    """Write one self-contained HTML report from stored records. Several results are compared.

    An earlier report is replaced. No other file is, even with `force`.

    Args:
        folders: Folders from `run`, `probe` or `teach`. In Python also their results.
        out: The file to write: report.html, in the folder if there is just one, unless given.

    Returns:
        The report's path.

    Example:
        entailed.probe("paintings", model="EleutherAI/pythia-14m", out="scores")
        entailed.report("scores")
    """
    given = list(folders) if isinstance(folders, list | tuple) else [folders]
    with tempfile.TemporaryDirectory() as scratch:
        paths = [_folder_of(each, Path(scratch, str(at))) for at, each in enumerate(given, 1)]
        is_stored = len(paths) == 1 and not isinstance(given[0], ProbeResult)
        target = Path(out or (paths[0] if is_stored else Path()) / "report.html")
        _report_on(list(dict.fromkeys(paths)), target)
    return target


def _folder_of(result: Any, scratch: Path) -> Path:
    if isinstance(result, ProbeResult):
        result.save(scratch)
        return scratch
    return result.folder if isinstance(result, RunResult) else Path(result)


def _report_on(paths: list[Path], target: Path) -> None:
    from entailed.reporting import page, taught
    from entailed.reporting.taught_models import TaughtModels
    from entailed.studies.facts.report import FactsReport
    from entailed.studies.facts.results import compare

    outputs.check_file(target, True, page.MARK)
    are_taught = [(path / taught.MARKER).exists() for path in paths]
    if any(are_taught) and not all(are_taught):
        raise InputError(
            f"{paths[are_taught.index(True)]}: is a taught model, which is compared only with "
            "other taught models; to compare it with a probe, probe it too"
        )
    if are_taught == [True]:
        taught.write_page(paths[0], target)
    elif any(are_taught):
        models = TaughtModels([replace(taught.Taught.load(p), name=str(p)) for p in paths])
        _write_report([(None, models)], target, list(models.comparisons()))
    else:
        probes = [path for path in paths if (path / "metrics.json").exists()]
        studies: list[Any] = [(None, study) for study in FactsReport.of_probes(probes)]
        studies += [(path, load_results(path)) for path in paths if path not in probes]
        of_facts = [(str(path), each) for path, each in studies if isinstance(each, FactsReport)]
        are_several = len(probes) + sum(bool(each.about) for _, each in of_facts) > 1
        _write_report(studies, target, list(compare(of_facts)) if are_several else None)


def load_results(folder: Path) -> Any:
    about = files.read_json(folder / "run.json") if (folder / "run.json").exists() else {}
    return kind_of(about, folder).load(folder)


def _write_report(
    studies: Sequence[tuple[Path | None, Any]], target: Path, comparisons: list[Any] | None = None
) -> None:
    """`studies` are results, each with its run's folder if it is of a run."""
    from entailed.reporting import page

    parts = []
    for (run, study), sections in zip(studies, page.draw([s for _, s in studies]), strict=True):
        missing = run_dir.unfinished(run) if run else ""
        if missing:
            log.warning(f"{run}: not finished, and so left out: {missing}.")
        defaults = flatten(defaults_of(kind_of(study.about, run).settings))
        parts.append(page.Part(study, sections, [*page.changed_settings(study, defaults)], missing))
    comparisons = comparisons and [each for each in comparisons if each.by_seed]
    page.write_page(parts, target, comparisons)
    for each in comparisons or ():
        difference = each.difference
        log.info(
            f"{each.title}: {points(difference)} on {len(each.pairs)} queries; "
            f"p-value {p_value(difference.p_value)}"
        )
    if comparisons == []:
        log.warning(
            "These folders share no query that was asked alike on one split, so nothing is "
            "paired. Ask each model with the same --templates, --chat and --score."
        )
