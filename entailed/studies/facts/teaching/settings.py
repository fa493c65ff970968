"""The settings of `teach`, with its defaults. docs/teaching.md describes each key."""

from typing import Literal, Self

from pydantic import Field, model_validator

from finetune.settings import GaussNewtonSettings, TrainSettings
from kg.common.settings import Settings
from kg.holdout import SplitSettings
from phrasing.content.settings import CurriculumSettings, Skills

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_CPU_BATCH, _GPU_BATCH, _LARGEST_BATCH = 64, 192, 768


class TaughtGraph(Settings):
    path: str | None = None
    """A file or a sample that `import` reads, or a graph's folder."""
    world: str | None = None
    entities: int | None = Field(default=None, ge=2)
    rename: bool = False


class TaughtModel(Settings):
    name: str = DEFAULT_MODEL
    revision: str | None = None
    chat: bool | None = None


class TaughtWording(CurriculumSettings):
    templates: str | None = None
    whole_corpus: bool = False


class TaughtTraining(GaussNewtonSettings):
    batch_size: int | None = Field(default=None, ge=1)  # type: ignore[assignment]
    train_layers: str | None = "20%::2"
    precision: Literal["auto", "fastest", "fp32", "bf16"] = "fastest"

    @model_validator(mode="after")
    def _trainable(self) -> Self:
        self.for_training(0)
        return self

    def for_training(self, gpus: int, begun_with: int | None = None) -> TrainSettings:
        """A GPU gets larger steps, unless the work was begun with another size."""
        usual = min(_GPU_BATCH * gpus, _LARGEST_BATCH) or _CPU_BATCH
        own = self.model_dump(
            exclude=None if "start_token" in self.model_fields_set else {"start_token"}
        )
        own["batch_size"] = self.batch_size or begun_with or usual
        return TrainSettings(**own, optimizer="gauss-newton", loss="answers")


class TaughtProbe(Settings):
    check: str | None = None
    questions: str | None = None


class TeachSettings(Settings):
    graph: TaughtGraph = TaughtGraph()
    split: SplitSettings = SplitSettings()
    model: TaughtModel = TaughtModel()
    phrase: TaughtWording = TaughtWording()
    skills: Skills = Skills()
    train: TaughtTraining = TaughtTraining()
    probe: TaughtProbe = TaughtProbe()
