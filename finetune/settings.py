"""Training settings. Importing this does not load torch."""

import math
import re
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from kg.common import settings
from kg.common.errors import InputError
from kg.common.settings import option

DEFAULT_STEPS = 1000
OPERATIONAL = {
    "save_every",
    "keep_every",
    "token_budget",
    "gradient_checkpointing",
    "shard",
    "compile",
    "trackers",
}
"""Keys that change a result by rounding at most, and so may change when a run resumes."""
_SHARED = {
    *("steps", "batch_size", "train_layers", "start_token", "precision", "layout"),
    *("token_budget", "probe_every", "save_every", "trackers"),
}
"""The keys that both optimizers take."""
_SLICE = re.compile(r"(-?\d{1,6}|\d{1,3}%)?:(-?\d{1,6}|\d{1,3}%)?(:[1-9]\d{0,2})?")
_Trackers = Annotated[list[Literal["tensorboard", "wandb"]], BeforeValidator(settings.as_list)]


class LoopSettings(settings.Settings):
    """What any model's training takes. docs/training.md describes each key."""

    steps: int | None = option(None, f"How many steps: {DEFAULT_STEPS:,} unless given.", ge=0)
    batch_size: int = option(32, "Sentences a step, over all processes.", ge=1)
    lr: float = option(1e-4, "The peak learning rate.", gt=0)
    weight_decay: float = Field(default=0.01, ge=0)
    beta1: float = Field(default=0.9, ge=0, lt=1)
    beta2: float = Field(default=0.98, ge=0, lt=1)
    clip: float = Field(default=1.0, gt=0)
    warmup: int = Field(default=100, ge=0)
    decay: float = Field(default=0.2, ge=0, le=1)
    cosine_to: float | None = Field(default=None, ge=0, le=1)
    precision: Literal["auto", "fastest", "fp32", "bf16"] = "auto"
    probe_every: int = option(0, "Steps between probes of the split.", ge=0)
    save_every: int | None = option(
        None, "Steps between checkpoints: five minutes' worth unless given.", ge=1
    )
    trackers: _Trackers = Field(default_factory=list)

    @property
    def length(self) -> int:
        return DEFAULT_STEPS if self.steps is None else self.steps

    def rate_factor(self, step: int, steps: int) -> float:
        """Linear warm-up over at most a fifth of the run; then a plateau and decay, or a cosine."""
        if step < (warmup := min(self.warmup, steps // 5)) and self.cosine_to is not None:
            return step / warmup
        if self.cosine_to is not None:
            fallen = (1 - math.cos(math.pi * (step - warmup) / (steps - warmup + 1))) / 2
            return 1 - fallen * (1 - self.cosine_to)
        return min(1.0, step / max(1, warmup), (steps - step + 1) / max(1, self.decay * steps))


class GaussNewtonSettings(settings.Settings):
    """What training by Gauss-Newton steps takes. docs/gauss-newton.md describes each key."""

    steps: int | None = Field(default=None, ge=0)
    batch_size: int = Field(default=32, ge=1)
    train_layers: str | None = None
    start_token: bool = True
    precision: Literal["auto", "fastest", "fp32", "bf16"] = "auto"
    layout: Literal["trie", "rows"] = "trie"
    token_budget: int | None = Field(default=None, ge=1)
    probe_every: int = Field(default=0, ge=0)
    save_every: int | None = Field(default=None, ge=1)
    trackers: _Trackers = Field(default_factory=list)
    open_size: int = Field(default=320, ge=1)
    first_review: float = Field(default=16.0, gt=0)
    review_growth: float = Field(default=3.0, ge=1)
    review_share: float = Field(default=0.6, ge=0, le=1)
    known_level: int = Field(default=3, ge=1)
    enough: float = Field(default=0.97, ge=0, le=1)
    settling: int = Field(default=24, ge=0)
    settling_rate: float = Field(default=0.4, gt=0, le=1)
    skill_exposures: int = Field(default=16, ge=0)
    familiar: bool | None = None
    margin: float | None = Field(default=None, ge=0)
    largest_decrease: float | None = Field(default=None, gt=0)
    damping: float | None = Field(default=None, gt=0)
    ridge: float | None = Field(default=None, gt=0)
    own_weight: float | None = Field(default=None, ge=0)
    anchor_weight: float | None = Field(default=None, ge=0)
    anchors: int = Field(default=100, ge=0)
    guards: int | None = Field(default=None, ge=0)


class TrainSettings(LoopSettings, GaussNewtonSettings):
    """All that a language model's training takes."""

    optimizer: Literal["adamw", "gauss-newton"] = "adamw"
    tokens: int | None = option(None, "Train on this many tokens instead of steps.", ge=1)
    keep_every: int = option(0, "Keep a model in OUT/checkpoints every so many steps.", ge=0)
    group: int = Field(default=1, ge=1)
    embedding_lr: float | None = option(None, "The embeddings' own rate.", ge=0)
    loss: Literal["all", "answers"] = option("all", "Train on `all` tokens or on `answers`.")
    kl: float = Field(default=0.0, ge=0)
    kl_batch: int = Field(default=3, ge=1)
    kl_samples: int = Field(default=768, ge=1, le=1_000_000)
    kl_length: int = Field(default=24, ge=1, le=4096)
    lora: int = option(0, "Train a LoRA adapter of this rank.", metavar="RANK", ge=0)
    untie: bool = option(False, "Give the output layer its own weights.")
    tie: bool = False
    trim_vocabulary: bool = option(False, "Keep only the corpus's tokens, for a study.")
    dropout: bool = False
    gradient_checkpointing: bool = False
    shard: bool = False
    compile: bool = False
    retired: str | None = None
    """Of a stored record: what it was trained with, if this version no longer has that."""

    @model_validator(mode="after")
    def _one_length(self) -> Self:
        if self.steps is not None and self.tokens is not None:
            raise ValueError("give steps or tokens, not both")
        own = set(GaussNewtonSettings.model_fields)
        if self.optimizer == "adamw":
            own = set(TrainSettings.model_fields) - (own - _SHARED)
        if (
            unused := self.model_dump(exclude_defaults=True).keys()
            - own
            - {"optimizer", "loss", "retired"}
        ):
            raise ValueError(f"{min(unused)} is not a setting of the optimizer {self.optimizer}")
        if self.tie and self.untie:
            raise ValueError("give tie or untie, not both")
        if self.kl and self.trim_vocabulary:
            raise ValueError("kl keeps a model whole, so it cannot go with trim_vocabulary")
        if self.train_layers is not None and not _SLICE.fullmatch(self.train_layers):
            raise ValueError(
                f"train_layers = {self.train_layers!r}: expected START:STOP, as in 18:30, -12: "
                "or 60%:, and then :STRIDE if not every layer is meant"
            )
        return self

    def layers_of(self, count: int) -> range:
        """The layers that `train_layers` names in a model with `count` of them."""

        def bound(text: str) -> int | None:
            if text.endswith("%"):
                return int(text[:-1]) * count // 100
            return int(text) if text else None

        start, stop, stride = [*map(bound, (self.train_layers or ":").split(":")), None][:3]
        # Counted from the top, so that a stride never leaves out the last layer.
        chosen = range(count)[start:stop][:: -(stride or 1)][::-1]
        if not chosen or max(abs(start or 0), abs(stop or 0)) > count:
            raise InputError(
                f"train_layers = {self.train_layers!r} does not fit the model's {count} layers, "
                "which are numbered from 0"
            )
        return chosen
