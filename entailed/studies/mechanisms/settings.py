"""The settings of one arm of a study of mechanisms. docs/mechanisms.md describes each key."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from finetune.settings import LoopSettings
from kg.common.settings import Settings


class SystemSettings(Settings):
    mechanisms: int = Field(default=2, ge=2, le=10)
    interaction: float = Field(default=0, ge=0, le=1)
    split: Annotated[int, Field(ge=0, le=5)] | Literal["by-seed"] = 0
    trajectories: int = Field(default=48, ge=1)
    length: int = Field(default=100, ge=1)
    spread: float = Field(default=1, gt=0)


class WorldModelSettings(Settings):
    kind: Literal["monolithic", "factorized", "both-factors"] = "factorized"
    width: int = Field(default=64, ge=1)
    embedding: int = Field(default=8, ge=1)
    residual: bool = False
    unroll: int = Field(default=1, ge=1)


class RolloutSettings(Settings):
    horizon: int = Field(default=120, ge=1)
    rollouts: int = Field(default=20, ge=1)
    mean_embedding: bool = False
    shots: list[Annotated[int, Field(ge=1)]] = Field(default_factory=list)


class MechanismSettings(Settings):
    system: SystemSettings = SystemSettings()
    model: WorldModelSettings = WorldModelSettings()
    train: LoopSettings = LoopSettings()
    probe: RolloutSettings = RolloutSettings()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.probe.mean_embedding and self.model.kind != "monolithic":
            raise ValueError('probe.mean_embedding is for model.kind = "monolithic"')
        if self.model.unroll > self.system.length:
            raise ValueError("model.unroll cannot exceed system.length")
        if self.train.steps == 0:
            raise ValueError("train.steps must be at least 1")
        return self
