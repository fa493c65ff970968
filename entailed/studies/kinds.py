"""The kinds of study that a recipe can name."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from entailed.runs.job import Job
from entailed.runs.kind import Kind
from entailed.studies.facts.kind import Facts
from entailed.studies.facts.teaching.kind import Teaching
from entailed.studies.mechanisms.kind import Mechanisms
from entailed.studies.programs.kind import Programs
from kg.common import files
from kg.common.errors import unknown
from kg.common.settings import validate

KINDS: dict[str, Kind] = {
    kind.job.study: kind for kind in (Facts(), Teaching(), Programs(), Mechanisms())
}


def kind_of(table: Mapping[str, Any], where: object) -> Kind:
    """The kind that a recipe, a `run.json` or a `job.json` names."""
    if (name := str(table.get("study", "facts"))) not in KINDS:
        raise unknown("study", name, KINDS, where)
    return KINDS[name]


def load_job(folder: Path, trust_remote_code: bool) -> Job[Any]:
    about = files.read_json(path := folder / "job.json")
    kind = kind_of(about, path)
    settings = validate(kind.settings, about["settings"], path)
    return kind.job(about["arm"], about["seed"], settings, folder, trust_remote_code)
