"""What `teach` says of a graph, besides its facts. docs/teaching.md describes each key."""

from pydantic import Field

from kg.common.settings import Settings


class Skills(Settings):
    """How many units each skill has. Their number does not grow with the graph."""

    restating: int = Field(default=4, ge=0)
    typed: int = Field(default=16, ge=0)
    yes_no: int = Field(default=6, ge=0)
    false_premise: int = Field(default=2, ge=0)
    paths: int = Field(default=10, ge=0)
    unknown_name: int = Field(default=8, ge=0)
    missing_column: int = Field(default=5, ge=0)
    counts: int = Field(default=1, ge=0)


class CurriculumSettings(Settings):
    typed_share: float = Field(default=0.4, ge=0, le=1)
    extra_answers: int = Field(default=200, ge=0)
    blank_cells: int = Field(default=100, ge=0)
