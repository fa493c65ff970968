"""Judging a model's whole reply to a question, as a person who asked it would read it."""

from collections.abc import Collection, Sequence, Set
from typing import Any, NamedTuple

from finetune.models.runner import Runner, max_positions
from kg.graph import Fact
from phrasing.tokens.encoder import Encoder, Ids
from probes.generation import write_replies
from probes.mentions import names_given
from probes.prober import Prober

SENTENCE_TOKENS = 40
"""How much longer than the longest answer a reply may be."""


class Key(NamedTuple):
    """What makes a reply right. All are names."""

    subject: str
    options: Set[str]
    """What could be an answer. Naming one that is not true makes a reply wrong."""
    true: Set[str]
    wanted: Set[str]
    """The reply must name one of these or, for a list, all."""
    is_list: bool = False

    def accepts(self, given: Set[str]) -> bool:
        false = (given & self.options) - self.true - {self.subject}
        return not false and (self.wanted <= given if self.is_list else bool(self.wanted & given))


class Query(NamedTuple):
    about: dict[str, Any]
    """What its record says besides the results."""
    prompt: Ids
    answer_tokens: int
    key: Key
    prober: Prober | None = None
    """What ranks its `fact`. A list is not ranked."""
    fact: Fact | None = None


def judged_replies(
    runner: Runner, encoder: Encoder, names: Collection[str], chat: bool, queries: Sequence[Query]
) -> list[dict[str, Any]]:
    """A reply that does not stop is wrong, whatever it holds. `names` are all the graph's."""
    prompts = sorted({query.prompt for query in queries})
    room = max_positions(runner.model.config) - max(map(len, prompts)) + 1
    limit = min(max(query.answer_tokens for query in queries) + SENTENCE_TOKENS, max(room, 1))
    replies = dict(zip(prompts, write_replies(runner, encoder, prompts, limit, chat), strict=True))
    records = []
    for query in queries:
        text, stopped = replies[query.prompt]
        is_right = stopped and query.key.accepts(names_given(text, names))
        records.append({"generated": text, "stopped": stopped, "generated_correct": int(is_right)})
    return records
