"""How carefully facts are tied to their subjects, which depends on what the model has to lose.

A model that could have given a graph's answers by itself knows of other subjects like the graph's,
and a fact spreads to those most easily. Preventing that makes learning about half as fast, so it is
not done for a graph of private people or products.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from finetune.models.passes.runner import max_positions
from finetune.models.passes.selfcheck import checked_runner
from phrasing.tokens.encoder import Example

TRIED = 64
"""How many answers show whether the model knows of such things."""
_PLAUSIBLE, _FAMILIAR_SHARE = math.log(1e-6), 0.75


class Regularisation(NamedTuple):
    margin: float
    """How far, in nats, an answer's token is pushed beyond winning, so that other wordings win."""
    largest_decrease: float
    """The most that a step asks of a target. Beyond that, the linear model of the loss is poor."""
    first_decrease: float
    """The most that a step asks of the place that predicts an answer's first token. Similar
    subjects look alike there, so a low limit leaves the work to the subject's own tokens."""
    similar: int
    """How many anchors ask about subjects that the model names as being like the graph's."""
    anchor_weight: float
    """What every weight of an anchor is multiplied by. Anchors are few, so if they outweigh the
    base's own text, a step goes wherever they happen to leave a gap, and harms other text."""
    subject_weight: float
    """What a token of an anchor's subject weighs in A."""
    word_weight: float
    """What any other token of its question weighs."""
    damping: float
    """The share of the mean diagonal of the base's A that is added to A's diagonal."""
    own_weight: float
    ridge: float
    """This and `own_weight` are as in `take_step`."""
    guards: int
    """How many anchors a step checks."""


PRIVATE = Regularisation(
    margin=3.0,
    largest_decrease=10.0,
    first_decrease=14.0,
    similar=0,
    anchor_weight=0.005,
    subject_weight=0.2,
    word_weight=0.2,
    damping=0.01,
    own_weight=0.15,
    ridge=0.25,
    guards=3,
)
FAMILIAR = Regularisation(
    margin=2.0,
    largest_decrease=10.0,
    first_decrease=0.25,
    similar=96,
    anchor_weight=1.0,
    subject_weight=8.0,
    word_weight=1.6,
    damping=0.04,
    own_weight=4.0,
    ridge=0.1,
    guards=3,
)


def for_private(answers: int) -> Regularisation:
    """In a large graph, facts and anchors must outlast many more facts that follow them."""

    def grown(usual: float, most: float) -> float:
        return float(np.interp(math.log10(max(answers, 1)), (2, 3), (usual, most)))

    return PRIVATE._replace(
        margin=grown(PRIVATE.margin, 7),
        largest_decrease=grown(PRIVATE.largest_decrease, 14),
        guards=round(grown(PRIVATE.guards, 8)),
    )


def is_familiar(model: Any, answers: Sequence[Example]) -> bool:
    """Whether the model might give such answers by itself."""
    answers = [each for each in answers if len(each.ids) <= max_positions(model.config)]
    if not answers:
        return False
    runner = checked_runner(model, "trie", max(len(each.ids) for each in answers))
    asked = [(n, at) for n, each in enumerate(answers) for at, on in enumerate(each.targets) if on]
    contexts = [answers[n].ids[:at] for n, at in asked]
    found = runner.next_log_probs(contexts, [np.array([answers[n].ids[at]]) for n, at in asked])
    scores = np.bincount([n for n, _ in asked], np.concatenate(found))
    return bool((scores > _PLAUSIBLE).mean() >= _FAMILIAR_SHARE)
