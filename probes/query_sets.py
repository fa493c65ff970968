"""What is asked of a model and what counts as right, as data that needs no model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from kg.graph import Fact
from kg.split import Split
from phrasing.corpora.chat import Messages
from phrasing.sentences.templates import Templates
from probes.replies.judge import AnswerKey
from probes.settings import ProbeSettings

Record = dict[str, Any]
"""The result of one query. docs/formats.md lists its fields."""


@dataclass(frozen=True, eq=False)
class Ranking:
    """How a fact's answer is ranked among the other names of a split."""

    split: Split
    templates: Templates
    settings: ProbeSettings
    score: str = "answer"
    verbatim: bool = False
    """Whether the wording is a benchmark's own, so that names are spelt as it has them."""
    normalize: bool = False
    """Whether to also rank by length, and by the answer's prior."""
    wrong_relation: bool = False
    """Whether the prompt names another relation, as a baseline."""
    any_rival: bool = False
    """Whether any better rival may end a search, and not only the likeliest."""
    own_prompts: Mapping[tuple[str, str], str] = field(default_factory=dict)
    """By subject and relation, texts that take the place of the templates' prompts."""
    own_openings: Mapping[tuple[str, str], str] = field(default_factory=dict)
    """Likewise, for the openings of replies."""
    probers: dict[int, Any] = field(default_factory=dict, init=False, repr=False)
    """Its tokenized names by the tokenizer's id, kept for the next time that it is asked."""


class Query(NamedTuple):
    """A fact to rank, a reply to judge, or both; or else a text to score."""

    about: Mapping[str, Any] = {}
    """What its record says besides the results."""
    fact: Fact | None = None
    ranking: Ranking | None = None
    key: AnswerKey | None = None
    """What a right reply holds. With none, no reply is generated."""
    prompt: str | Messages | None = None
    """Plain text or a conversation to reply to. With none, it is the ranked fact's prompt."""
    text: str | None = None
    draft: str = ""
    """A likely reply. It changes no result, but checking it is quicker than writing it."""


class QuerySet(NamedTuple):
    """Queries that are summed up together, as one row of a report."""

    name: str
    queries: Sequence[Query]
    max_tokens: int | None = None
    """The longest reply. Unless it is given, it follows the longest answer."""

    @classmethod
    def ranked(cls, name: str, ranking: Ranking, facts: Sequence[Fact]) -> "QuerySet":
        return cls(name, [Query(fact=fact, ranking=ranking) for fact in facts])
