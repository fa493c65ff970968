"""The settings of one arm of a study. docs/recipes.md describes each key."""

from typing import Literal, Self

from pydantic import Field, model_validator

from finetune.models.scratch.shape import Shape
from finetune.models.sources.model_ref import ModelRef
from finetune.settings import TrainSettings
from kg.common.settings import Settings, Texts
from kg.holdout import SplitSettings
from phrasing.content.augmentation import check_parts
from phrasing.content.remedies import check_remedies
from phrasing.corpora.styles import PathSettings
from probes.settings import ProbeSettings

TRAINING_TABLES = ("train.", "phrase.", "rounds.")
"""The prefixes of the keys that say how a model is trained."""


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
    headless: bool = False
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


class PhraseSettings(PathSettings):
    style: Literal["next-state", "compositional", "best", "varied"] | None = None
    function: str | None = None
    corpus: str | None = None
    templates: str | None = None
    english: Literal["natural", "possessive"] = "natural"
    on_the_fly: bool | None = None
    without: Texts = Field(default_factory=list)
    oracle: bool = False

    @model_validator(mode="after")
    def _usable(self) -> Self:
        check_remedies(self.remedies)
        check_parts(self.without)
        if self.without and self.style != "varied":
            raise ValueError('phrase.without needs phrase.style = "varied"')
        if self.remedies and (self.function or self.corpus):
            raise ValueError("phrase.remedies needs a built-in phrase.style")
        if self.corpus and self.oracle:
            raise ValueError("phrase.oracle cannot add to a ready phrase.corpus")
        return self


class RoundSettings(Settings):
    count: int = Field(default=1, ge=1)
    curriculum: bool = False
    self_training: bool = False
    confidence: float = Field(default=0.9, gt=0, le=1)
    keep_shape: bool = True

    @model_validator(mode="after")
    def _several(self) -> Self:
        if self.count == 1 and (self.curriculum or self.self_training):
            raise ValueError("a curriculum and self-training need rounds.count of 2 or more")
        return self


class ModelSettings(Shape):
    name: str = "HuggingFaceTB/SmolLM2-360M"
    revision: str | None = None

    @property
    def shape(self) -> Shape:
        return Shape(**self.model_dump(include=set(Shape.model_fields)))

    def source(self, trust_remote_code: bool) -> ModelRef:
        return ModelRef(self.name, self.revision, trust_remote_code)


class StudyProbeSettings(ProbeSettings):
    train_limit: int | None = Field(default=512, ge=1)
    reworded: str | None = None


class ArmSettings(Settings):
    graph: GraphSettings
    split: SplitSettings = SplitSettings()
    phrase: PhraseSettings = PhraseSettings()
    model: ModelSettings = ModelSettings()
    train: TrainSettings = TrainSettings()
    rounds: RoundSettings = RoundSettings()
    probe: StudyProbeSettings = StudyProbeSettings()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.model.sees == "pixel-shift" and self.trains:
            raise ValueError("a pixel shift is fitted, not trained: it needs train.steps = 0")
        if self.model.sees == "frames" and self.trains and self.train.loss != "answers":
            raise ValueError('a model that sees frames needs train.loss = "answers"')
        if self.trains and self.rounds.count > (self.train.tokens or self.train.length):
            raise ValueError("there are more rounds than steps")
        if self.trains and self.rounds.count > 1 and self.phrase.corpus:
            raise ValueError("each round writes its own corpus, so rounds cannot use phrase.corpus")
        if self.trains and self.rounds.count > 1 and self.phrase.counts_exposures:
            raise ValueError("rounds cannot go with phrase.weight_column or phrase.schedule")
        if self.trains and self.probe.chat and self.phrase.style != "varied":
            raise ValueError('probe.chat needs train.steps = 0 or phrase.style = "varied"')
        if self.model.architecture and (self.probe.general_text or self.probe.reworded):
            raise ValueError("probe.general_text and probe.reworded need a pretrained model")
        return self

    @property
    def trains(self) -> bool:
        return self.train.steps != 0
