"""Training settings. Importing this does not load torch."""

from typing import Literal, Self

from pydantic import Field, model_validator

from phrasing.support import settings

DEFAULT_STEPS = 1000
OPERATIONAL = {"save_every", "token_budget", "gradient_checkpointing", "shard", "compile"}
"""Keys that change a result by rounding at most, and so may change when a run resumes."""


class TrainSettings(settings.Settings):
    """docs/training.md describes each key."""

    steps: int | None = Field(default=None, ge=0)
    tokens: int | None = Field(default=None, ge=1)
    batch_size: int = Field(default=32, ge=1)
    group: int = Field(default=1, ge=1)
    lr: float = Field(default=1e-4, gt=0)
    embedding_lr: float | None = Field(default=None, ge=0)
    weight_decay: float = Field(default=0.01, ge=0)
    beta1: float = Field(default=0.9, ge=0, lt=1)
    beta2: float = Field(default=0.98, ge=0, lt=1)
    clip: float = Field(default=1.0, gt=0)
    warmup: int = Field(default=100, ge=0)
    decay: float = Field(default=0.2, ge=0, le=1)
    loss: Literal["all", "answers"] = "all"
    lora: int = Field(default=0, ge=0)
    untie: bool = False
    tie: bool = False
    trim_vocabulary: bool = False
    dropout: bool = False
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    layout: Literal["trie", "rows"] = "trie"
    probe_every: int = Field(default=0, ge=0)
    save_every: int | None = Field(default=None, ge=1)
    token_budget: int | None = Field(default=None, ge=1)
    gradient_checkpointing: bool = False
    shard: bool = False
    compile: bool = False

    @model_validator(mode="after")
    def _one_length(self) -> Self:
        if self.steps is not None and self.tokens is not None:
            raise ValueError("give steps or tokens, not both")
        if self.tie and self.untie:
            raise ValueError("give tie or untie, not both")
        return self

    def rate_factor(self, step: int, steps: int) -> float:
        """Linear warm-up over at most a fifth of the run, a plateau, and linear decay."""
        rising = step / max(1, min(self.warmup, steps // 5))
        falling = (steps - step + 1) / max(1, self.decay * steps)
        return min(1.0, rising, falling)
