"""The settings of one arm of a study of programs. docs/neo.md describes each key."""

from typing import Literal, Self

from pydantic import Field, model_validator

from finetune.models.neo.settings import CodecShape, NeoShape
from finetune.settings import LoopSettings
from kg.common.settings import Settings


class TaskSettings(Settings):
    family: Literal["grid", "arithmetic", "image", "monoid"] = "grid"
    alpha: float = Field(default=0.33, ge=0, le=1)
    episodes: int = Field(default=50_000, ge=1)
    tests: int = Field(default=5000, ge=1)
    shapes: int = Field(default=1000, ge=1, le=100_000)
    colours: int = Field(default=8, ge=1, le=8)
    digits: int = Field(default=6, ge=3, le=7)
    pictures: str = "cifar10"
    side: int = Field(default=32, ge=2)
    world: Literal["inverse", "commutativity", "composition", "periodicity"] = "commutativity"
    states: int = Field(default=81, ge=10)


class CodecSettings(CodecShape):
    pretrain_steps: int = Field(default=2000, ge=1)
    pretrain_lr: float = Field(default=2.5e-3, gt=0)
    pretrain_batch: int = Field(default=512, ge=2)

    @property
    def training(self) -> LoopSettings:
        steps, lr, size = self.pretrain_steps, self.pretrain_lr, self.pretrain_batch
        return LoopSettings(steps=steps, lr=lr, batch_size=size, cosine_to=0.005)


class SolveSettings(Settings):
    hard: bool = True
    validate_hard: bool = False
    longest_test: int = Field(default=10, ge=1)
    samples: int = Field(default=0, ge=0)
    temperature: float = Field(default=0.3, gt=0)
    refine_steps: int = Field(default=0, ge=0)
    refine_lr: float = Field(default=0.1, gt=0)


class ProgramSettings(Settings):
    task: TaskSettings = TaskSettings()
    codec: CodecSettings = CodecSettings()
    model: NeoShape = NeoShape()
    train: LoopSettings = LoopSettings()
    probe: SolveSettings = SolveSettings()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.probe.samples and self.model.kind != "neo":
            raise ValueError('probe.samples is for model.kind = "neo"')
        if self.probe.refine_steps and self.model.kind != "cont-mono":
            raise ValueError('probe.refine_steps is for model.kind = "cont-mono"')
        if self.train.steps == 0:
            raise ValueError("train.steps must be at least 1")
        return self
