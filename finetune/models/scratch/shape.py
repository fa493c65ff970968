"""The size of a model that is trained from scratch. Importing this does not load torch."""

from typing import Literal, Self

from pydantic import Field, model_validator

from finetune.models.sources.model_ref import MODEL_FILES
from kg.common import outputs, settings

UNTRAINED = outputs.Folder("scratch.json", MODEL_FILES)


class Shape(settings.Settings):
    """docs/scratch.md describes each key."""

    architecture: Literal["transformer", "gru", "lstm", "mamba"] | None = None
    width: int = settings.option(32, "The units of a layer.", ge=1)
    layers: int = settings.option(2, "How many layers.", ge=1)
    heads: int = Field(default=4, ge=1)
    expand: int = Field(default=4, ge=1)
    state_size: int = Field(default=4, ge=1)
    sees: Literal["names", "frames", "pixel-shift"] = "names"
    resolution: int = Field(default=16, ge=4)
    frame_loss: Literal["pixels", "room"] = "pixels"

    @model_validator(mode="after")
    def _whole_heads(self) -> Self:
        if self.architecture == "transformer" and self.width % self.heads:
            raise ValueError(f"a width of {self.width} cannot be shared by {self.heads} heads")
        if self.sees != "names" and self.architecture != "transformer":
            raise ValueError(f'sees = "{self.sees}" needs architecture = "transformer"')
        return self

    def __str__(self) -> str:
        if self.sees == "pixel-shift":
            return "the best pixel shift"
        over = " over frames" * (self.sees == "frames")
        return f"{self.architecture}{over} from scratch, {self.layers} x {self.width}"
