"""The settings that `teach` trains with: its defaults, under those that the user gave."""

import math
from pathlib import Path
from typing import Any

from finetune.output_dir import TrainingFolder
from finetune.settings import TrainSettings, for_adamw
from kg.common.settings import validate

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
DEFAULTS: dict[str, Any] = {
    "optimizer": "gauss-newton",
    "batch_size": 16,
    "loss": "answers",
    "precision": "fastest",
    "train_layers": "20%::2",
}
WITH_ADAMW: dict[str, Any] = {
    "optimizer": "adamw",
    "batch_size": 16,
    "relative_lr": 0.07,
    "weight_decay": 0.0,
    "warmup": 15,
    "decay": 0.6,
    "damp": 48,
    "loss": "answers",
    "precision": "fastest",
    "kl": 2.0,
    "kl_batch": 2,
    "kl_facts": 6,
    "kl_neighbours": 8,
    "train_layers": "60%:",
}
EXPOSURES, MIN_STEPS = 33, 150
"""With AdamW: how often training meets a lesson of weight 1, and the fewest steps."""


def uses_adamw(given: dict[str, Any], out: Path, force: bool) -> bool:
    """Whether it was asked for, or a setting needs it, or the work in `out` was begun with it."""
    if "optimizer" in given:
        return given["optimizer"] == "adamw"
    if for_adamw(given):
        return True
    begun = {} if force else TrainingFolder(out).begun_with()
    return bool(begun) and begun.get("optimizer", "adamw") == "adamw"


def train_settings(given: dict[str, Any], adamw: bool, weight: float) -> TrainSettings:
    """AdamW needs its budget in advance, which follows the `weight` of all the lessons."""
    if not adamw:
        return validate(TrainSettings, DEFAULTS | given, "teach")
    chosen = WITH_ADAMW | given
    if "lr" in given and "relative_lr" not in given:
        del chosen["relative_lr"]
    if chosen.get("steps") is None and chosen.get("tokens") is None:
        sentences = max(EXPOSURES * weight, MIN_STEPS * WITH_ADAMW["batch_size"])
        chosen["steps"] = math.ceil(sentences / chosen["batch_size"])
    return validate(TrainSettings, chosen, "teach")
