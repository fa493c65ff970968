"""The settings of one arm of a study. docs/recipes.md describes each key."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from finetune.models.shape import Shape
from finetune.models.source import Source
from finetune.settings import TrainSettings
from kg.settings import Settings
from phrasing.paths import MAX_LENGTH, MAX_PATHS
from probes.settings import ProbeSettings


def _as_list(value: object) -> object:
    """`--set keep=[a,b]` arrives as text, since a shell strips the quotes that TOML needs."""
    if isinstance(value, str):
        return [part.strip() for part in value.strip("[]").split(",")]
    return value


Texts = Annotated[list[str], BeforeValidator(_as_list)]


class GraphSettings(Settings):
    path: str | None = None
    world: str | None = None
    children: float | None = None
    period: int | None = None
    beta: float | None = None
    wikidata: Literal["succession", "family"] | None = None
    room: str | None = None
    side: int | None = None
    scene: str | None = None
    pixels: int = 64
    root: str | None = None
    offices: Texts = Field(default_factory=list)
    endpoint: str | None = None
    entities: int | None = Field(default=None, ge=2)
    rename: bool = False
    one_token_names: bool = True

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if sum(map(bool, (self.path, self.world, self.wikidata, self.room))) != 1:
            raise ValueError("the graph needs one of graph.path, .world, .wikidata or .room")
        return self


class SplitSettings(Settings):
    constraints: Texts = Field(default_factory=list)
    relations: Texts = Field(default_factory=list)
    keep: Texts = Field(default_factory=list)
    held_out: float | None = None
    derived: bool = False
    max_depth: int | None = None
    per_depth: int | None = None
    by_law: bool = False


class PhraseSettings(Settings):
    style: Literal["next-state", "compositional"] | None = None
    function: str | None = None
    corpus: str | None = None
    templates: str | None = None
    length: int = Field(default=2, ge=1)
    no_shortcuts: bool = False
    max_paths: int = Field(default=MAX_PATHS, ge=1)
    max_length: int = Field(default=MAX_LENGTH, ge=1)
    on_the_fly: bool | None = None


class ModelSettings(Shape):
    name: str = "HuggingFaceTB/SmolLM2-360M"
    revision: str | None = None

    @property
    def shape(self) -> Shape:
        return Shape(**self.model_dump(include=set(Shape.model_fields)))

    def source(self, trust_remote_code: bool) -> Source:
        return Source(self.name, self.revision, trust_remote_code)


class StudyProbeSettings(ProbeSettings):
    train_limit: int | None = Field(default=512, ge=1)


class ArmSettings(Settings):
    graph: GraphSettings
    split: SplitSettings = SplitSettings()
    phrase: PhraseSettings = PhraseSettings()
    model: ModelSettings = ModelSettings()
    train: TrainSettings = TrainSettings()
    probe: StudyProbeSettings = StudyProbeSettings()

    @model_validator(mode="after")
    def _fitting(self) -> Self:
        if self.model.sees == "pixel-shift" and self.trains:
            raise ValueError("a pixel shift is fitted, not trained: it needs train.steps = 0")
        if self.model.sees == "frames" and self.trains and self.train.loss != "answers":
            raise ValueError('a model that sees frames needs train.loss = "answers"')
        return self

    @property
    def trains(self) -> bool:
        return self.train.steps != 0


class StudySettings(Settings):
    description: str = ""
    seeds: list[Annotated[int, Field(ge=0)]] = Field(default=[0, 1, 2], min_length=1)
