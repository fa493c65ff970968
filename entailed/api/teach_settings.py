"""The settings that `teach` trains with: those of its recipe, under those that the user gave."""

from pathlib import Path
from typing import Any

from entailed.runs import recipe
from entailed.studies.facts.settings import ArmSettings
from entailed.studies.kinds import kind_of
from finetune.output_dir import TrainingFolder
from finetune.settings import for_adamw
from kg.common import files

_RECIPE = recipe.locate("teach")
DEFAULT_MODEL: str = files.read_toml(_RECIPE)["model"]["name"]


def uses_adamw(given: dict[str, Any], out: Path, force: bool) -> bool:
    """Whether it was asked for, or a setting needs it, or the work in `out` was begun with it."""
    if "optimizer" in given:
        return given["optimizer"] == "adamw"
    if for_adamw(given):
        return True
    begun = {} if force else TrainingFolder(out).begun_with()
    return bool(begun) and begun.get("optimizer", "adamw") == "adamw"


def arm_settings(given: dict[str, Any], adamw: bool) -> ArmSettings:
    """`given` has keys of the table `train`. The graph is the caller's to supply."""
    study = recipe.Study(_RECIPE.parent / "parts/teach-adamw.toml" if adamw else _RECIPE, kind_of)
    own = {f"train.{key}": value for key, value in given.items()}
    return study.settings(study.kind.overlay(study.base, {**own, "graph.path": "given"}), "teach")
