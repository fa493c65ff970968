"""The sizes of NEO's parts. docs/neo.md describes each key. Importing this does not load torch."""

from typing import Literal

from pydantic import Field

from kg.common import settings


class CodecShape(settings.Settings):
    network: Literal["conv", "resnet", "mlp", "embedding"] = "mlp"
    state: int = Field(default=32, ge=1)
    channels: int = Field(default=256, ge=8)
    kl: float = Field(default=1e-5, ge=0)
    noise: float = Field(default=0, ge=0)


class NeoShape(settings.Settings):
    kind: Literal["neo", "disc-mono", "cont-mono", "transformer"] = "neo"
    programmer: Literal["mlp", "transformer"] = "mlp"
    programmer_width: int = Field(default=128, ge=4, multiple_of=4)
    programmer_layers: int = Field(default=4, ge=1)
    programmer_rate: float = Field(default=0.25, gt=0)
    executor: Literal["film", "transformer"] = "film"
    executor_width: int = Field(default=128, ge=2, multiple_of=2)
    executor_layers: int = Field(default=1, ge=1)
    executor_rate: float = Field(default=1, gt=0)
    longest: int = Field(default=4, ge=1)
    codes: int = Field(default=6, ge=2)
    code_size: int = Field(default=16, ge=1)
    ema: float | None = Field(default=None, gt=0, lt=1)
    tau: float = Field(default=0.3, ge=0)
    tau_end: float = Field(default=0.1, ge=0)
    tau_share: float = Field(default=0.5, gt=0, le=1)
    penalty: float = Field(default=0.95, gt=0)
    penalty_end: float | None = Field(default=None, gt=0)
    penalty_share: float = Field(default=1, gt=0, le=1)
    grounding: float = Field(default=0.1, ge=0)
    grounding_over: Literal["all", "all-by-length", "used"] = "all"
    vq: float = Field(default=1, ge=0)
    entropy: float = Field(default=0, ge=0)
    goal: float = Field(default=0, ge=0)
    code_kl: float = Field(default=0.01, ge=0)
