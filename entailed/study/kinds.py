"""The kinds of study that a recipe can name, each with its own tables of keys and its own job."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from entailed.study.config import ArmSettings
from entailed.study.facts import FactJob
from entailed.study.job import Job
from entailed.study.mechanisms import MechanismJob
from entailed.study.mechanisms_config import MechanismSettings
from entailed.study.programs import ProgramJob
from entailed.study.programs_config import ProgramSettings
from kg import files
from kg.errors import unknown
from kg.settings import Settings, validate


class Kind(NamedTuple):
    settings: type[Settings]
    job: type[Job[Any]]
    short: Mapping[str, str] = {}
    """Keys that stand for a longer one."""


KINDS = {
    "facts": Kind(ArmSettings, FactJob, {"model": "model.name", "graph": "graph.path"}),
    "programs": Kind(ProgramSettings, ProgramJob),
    "mechanisms": Kind(MechanismSettings, MechanismJob),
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
