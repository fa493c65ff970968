"""A run folder: which jobs it holds, and whether a repeated command may go on in it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from entailed.runs.job import Job, is_done, job_folder
from entailed.runs.recipe import Arm, KindOf, Recipe
from finetune.models.scratch.shape import UNTRAINED
from finetune.output_dir import AGAIN, FINETUNED
from kg.common import files, outputs
from kg.common.errors import InputError
from kg.common.settings import check_unchanged, flatten, validate
from kg.common.versions import versions
from kg.graph import ROOM
from kg.split import SPLIT
from probes.result import PROBED

RUN = outputs.Folder("run.json", ("results.csv", "differences.csv", "report.html"))
_OF_JOB = (
    *(
        name
        for kind in (FINETUNED, UNTRAINED, ROOM, SPLIT, PROBED)
        for name in (kind.marker, *kind.names)
    ),
    *("job.json", "corpus.jsonl", "guesses.tsv", "records.jsonl", "log.txt", ".lock"),
)


def stored_recipe(run: Path, kind_of: KindOf) -> Recipe:
    """The recipe as the run's last command resolved it."""
    about = files.read_json(path := run / "run.json")
    kind = kind_of(about, path)
    try:
        arms = [
            Arm(name, validate(kind.settings, own, path)) for name, own in about["arms"].items()
        ]
        name, description, seeds = about["recipe"], about["description"], about["seeds"]
        return Recipe(name, kind, description, seeds, arms, about["swept"], None, about["defaults"])
    except KeyError as error:
        raise InputError(f"{path}: is damaged: it has no {error}") from None


def defaults_begun_with(run: Path) -> dict[str, Any]:
    """So that a repeated command means what it meant when the run began."""
    for path in (run / AGAIN / "run.json", run / "run.json"):
        if path.exists():
            return files.read_json(path).get("defaults", {})
    return {}


def stored_jobs(run: Path) -> list[tuple[str, int, Path]]:
    """The arm, seed and folder of each job that has been started here."""
    if not (run / "run.json").exists():
        return []
    about = files.read_json(run / "run.json")
    jobs = [(arm, s, job_folder(run, arm, s)) for arm in about["arms"] for s in about["seeds"]]
    return [job for job in jobs if (job[2] / "job.json").exists()]


def finished_jobs(run: Path) -> list[tuple[str, int, Path]]:
    if jobs := [job for job in stored_jobs(run) if is_done(job[2])]:
        return jobs
    raise InputError(f"{run}: no job has finished; repeat its `run` command to resume")


def swept_values(about: Mapping[str, Any], arm: str) -> dict[str, Any]:
    """By dotted key. An arm that a sweep passes over has none."""
    swept = [key for key in about.get("swept", ()) if f",{key.split('.')[1]}=" in arm]
    return {key: flatten(about["arms"][arm])[key] for key in swept}


def unfinished(run: Path) -> str:
    """The jobs that the run was asked for and has no result of, in words."""
    about = files.read_json(run / "run.json") if (run / "run.json").exists() else {"arms": []}
    missing = {
        arm: [str(seed) for seed in about["seeds"] if not is_done(job_folder(run, arm, seed))]
        for arm in about["arms"]
    }
    return "; ".join(f"{arm} (seed {', '.join(seeds)})" for arm, seeds in missing.items() if seeds)


def _files_of(run: Path) -> set[Path]:
    """All that runs wrote in a folder. People's own files there have other names."""
    found = (path for _, _, job in stored_jobs(run) for name in _OF_JOB for path in job.rglob(name))
    return RUN.ours(run) | set(found)


def place(
    run: Path,
    recipe: Recipe,
    identities: Mapping[tuple[str, int], Any],
    force: bool,
    inputs: Sequence[object],
) -> Path:
    """Where to work. Forced work is done aside, so that the old run survives until it is done."""
    if force or not (run / "run.json").exists():
        RUN.check(run, force, inputs)
        old = _files_of(run)
        outputs.check_inputs(old, inputs)
        for arm, seed in identities:
            job = job_folder(run, arm, seed)
            if others := {path for name in _OF_JOB for path in job.rglob(name)} - old:
                raise InputError(f"{min(others)}: is not from a run; choose another --out")
        return run / AGAIN if old else run
    if (run / AGAIN / "run.json").exists():
        with suppress(InputError):
            _check_same(run / AGAIN, recipe, identities)
            return run / AGAIN
    _check_same(run, recipe, identities)
    return run


def replace_with(run: Path, work: Path) -> None:
    old = _files_of(run)
    with files.staged_folder(run, "run.json", old) as stage:
        for entry in list(work.iterdir()):
            entry.rename(stage / entry.name)
    work.rmdir()
    for folder in sorted({each for path in old for each in path.parents}, reverse=True):
        if run in folder.parents and folder.exists() and not any(folder.iterdir()):
            folder.rmdir()


def _check_same(run: Path, recipe: Recipe, identities: Mapping[tuple[str, int], Any]) -> None:
    """Arms and seeds may be added to a run, but nothing that it has begun may change."""
    if files.read_json(run / "run.json")["study"] != recipe.kind.job.study:
        raise InputError(f"{run}: holds another kind of study; choose another --out")
    for arm, seed, folder in stored_jobs(run):
        if (arm, seed) not in identities:
            key = "seeds" if any(arm == other for other, _ in identities) else "arms"
            raise InputError(
                f"{run}: holds {arm}, seed {seed}, which `{key}` no longer includes; "
                "choose another --out, or pass --force to start again"
            )
        begun = files.read_json(folder / "job.json")["identity"]
        advice = f"go on with its stored settings (`entailed run {run}`), "
        check_unchanged(begun, identities[arm, seed], recipe.kind.settings, run, advice)


def claim(run: Path, recipe: Recipe) -> None:
    about = {
        "recipe": recipe.name,
        "study": recipe.kind.job.study,
        "description": recipe.description,
        "seeds": recipe.seeds,
        "swept": recipe.swept,
        "defaults": recipe.defaults,
        "arms": {arm.name: arm.settings.model_dump() for arm in recipe.arms},
        "versions": versions(),
    }
    files.write_json(run / "run.json", about)


def _discard(folder: Path) -> None:
    files.remove(folder)
    if not any(folder.parent.iterdir()):
        folder.parent.rmdir()


def tidy_after_error(run: Path, jobs: Sequence[Job]) -> None:
    """Drop the jobs that have nothing worth resuming, so that mended settings are accepted."""
    from filelock import FileLock, Timeout

    for job in jobs:
        trained = any(
            path
            for stage in ("model", "codec", "rounds/*/model")
            for path in job.folder.glob(f"{stage}/*.safetensors")
        )
        if job.folder.exists() and not trained and not is_done(job.folder):
            try:
                FileLock(job.folder / ".lock", timeout=0).acquire().lock.release()
            except Timeout:  # Still at work on a cluster.
                continue
            _discard(job.folder)
    if not stored_jobs(run):
        for name in ("run.json", ".lock"):
            files.remove(run / name)
        if not any(run.iterdir()):
            run.rmdir()
