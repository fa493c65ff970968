"""The models that one `probe` is given, as the steps of a training."""

import re
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from finetune.models.sources.model_ref import ModelRef
from kg.common.errors import InputError

_STEP = re.compile(r"(?:step|checkpoint)[-_]?(\d{1,12})")


def series(models: Any, revisions: str | Sequence[str] | None) -> list[tuple[Any, str | None]]:
    """Each model with its revision. A folder of checkpoints stands for all that it holds."""
    models = list(models) if isinstance(models, list | tuple) else [models]
    wanted: Sequence[str | None] = (
        [revisions] if isinstance(revisions, str) else revisions or [None]
    )
    if not models or (models[1:] and wanted[1:]):
        raise InputError("give one model with several revisions, or several models")
    return [(each, revision) for model in models for each in _within(model) for revision in wanted]


def _within(model: Any) -> list[Any]:
    if not isinstance(model, str | PathLike) or not Path(model).is_dir():
        return [model]
    is_model = any(Path(model, name).exists() for name in ("config.json", "adapter_config.json"))
    kept = [each for each in sorted(Path(model).iterdir()) if _STEP.fullmatch(each.name)]
    return [model] if is_model or not kept else kept


def by_step(sources: Sequence[ModelRef]) -> dict[int | str, ModelRef]:
    """In order. If a step is not known, or is repeated, they keep their order and their names."""
    steps = [step for source in sources if (step := _step_of(source)) is not None]
    if len(set(steps)) == len(sources):
        return {step: sources[steps.index(step)] for step in sorted(steps)}
    return {source.revision or source.name: source for source in sources}


def _step_of(source: ModelRef) -> int | None:
    if named := _STEP.search(source.revision or Path(source.name).name):
        return int(named[1])
    return source.training_record().get("steps")
