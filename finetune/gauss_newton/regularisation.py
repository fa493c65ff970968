"""How carefully facts are tied to their subjects, which depends on what the model has to lose.

A model that could have given a graph's answers by itself knows of other subjects like the graph's,
and a fact spreads to those most easily. Preventing that makes learning about half as fast, so it is
not done for a graph of private people or products.
"""

from typing import Any, NamedTuple

from finetune.models.runner import max_positions
from finetune.models.selfcheck import checked_runner
from finetune.objectives.locality import TRIED, is_familiar
from phrasing.sentences.templates import BACK
from phrasing.tokens.encoder import Example
from phrasing.tokens.locality import sample_examples
from phrasing.tokens.qa_pairs import TokenizedPairs

_FAMILIAR_SHARE = 0.5


class Regularisation(NamedTuple):
    margin: float
    """How far, in nats, an answer's token is pushed beyond winning, so that other wordings win."""
    first_fall: float
    """The most that a step asks of the place that predicts an answer's first token. Similar
    subjects look alike there, so a low limit leaves the work to the subject's own tokens."""
    similar: int
    """How many anchors ask about subjects that the model names as being like the graph's."""
    subject_weight: float
    """What a token of an anchor's subject weighs in A, where the base's own text weighs 1."""
    word_weight: float
    """What any other token of its question weighs."""
    damping: float
    """The share of the mean diagonal of the base's A that is added to A's diagonal."""


PRIVATE = Regularisation(
    margin=3.0, first_fall=10.0, similar=0, subject_weight=0.2, word_weight=0.2, damping=0.1
)
FAMILIAR = Regularisation(
    margin=2.0, first_fall=0.25, similar=96, subject_weight=8.0, word_weight=1.6, damping=0.04
)


def _sample_of(pairs: TokenizedPairs, positions: int) -> list[Example]:
    """A sample, as plain text. Only the style `varied` says what a row's subject is."""
    if all(
        not row.is_plain_question or row.subject[1].startswith(BACK) for row in pairs.corpus.rows
    ):
        return []
    sample = sample_examples(pairs.corpus, pairs.encoder, TRIED)
    return [example for example in sample if len(example.ids) <= positions]


def choose_regularisation(model: Any, pairs: TokenizedPairs) -> Regularisation:
    if not (sample := _sample_of(pairs, max_positions(model.config))):
        return PRIVATE
    runner = checked_runner(model, "trie", max(len(example.ids) for example in sample))
    return FAMILIAR if is_familiar(runner, sample, _FAMILIAR_SHARE) else PRIVATE
