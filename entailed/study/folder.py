"""A run folder: which jobs it holds, and whether a repeated command may go on in it."""

import platform
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import entailed
from entailed.study.job import Job, is_done, job_folder
from entailed.study.kinds import kind_of
from entailed.study.recipe import Recipe
from kg import files
from kg.errors import InputError
from kg.settings import check_unchanged

_PACKAGES = ("torch", "transformers", "tokenizers", "accelerate", "peft", "datasets", "faker")


def stored_jobs(run: Path) -> list[tuple[str, int, Path]]:
    """The arm, seed and folder of each job that has been started here."""
    if not (run / "run.json").exists():
        return []
    about = files.read_json(run / "run.json")
    jobs = [(arm, s, job_folder(run, arm, s)) for arm in about["arms"] for s in about["seeds"]]
    return [job for job in jobs if (job[2] / "job.json").exists()]


def check(
    run: Path, recipe: Recipe, identities: Mapping[tuple[str, int], Any], force: bool
) -> None:
    """Arms and seeds may be added to a run, but nothing that it has begun may change."""
    if force or not (run / "run.json").exists():
        files.check_free(run, force)
        return
    if kind_of(files.read_json(run / "run.json"), run) != recipe.kind:
        raise InputError(f"{run}: holds another kind of study; choose another --out")
    for arm, seed, folder in stored_jobs(run):
        if (arm, seed) not in identities:
            key = "seeds" if any(arm == other for other, _ in identities) else "arms"
            raise InputError(
                f"{run}: holds {arm}, seed {seed}, which `{key}` no longer includes; "
                "choose another --out, or pass --force to start again"
            )
        begun = files.read_json(folder / "job.json")["identity"]
        check_unchanged(begun, identities[arm, seed], recipe.kind.settings, run)


def claim(run: Path, recipe: Recipe, force: bool) -> None:
    if force:
        for name in ("results.csv", "report.html"):
            files.remove(run / name)
        for _, _, folder in stored_jobs(run):
            _discard(folder)
    versions = {"entailed": entailed.__version__, "python": platform.python_version()}
    about = {
        "recipe": recipe.name,
        "study": recipe.kind.job.study,
        "description": recipe.description,
        "seeds": recipe.seeds,
        "arms": {arm.name: arm.settings.model_dump() for arm in recipe.arms},
        "versions": versions | {name: version(name) for name in _PACKAGES},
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
