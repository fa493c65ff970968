"""The metric of a run: the base model's curvature, and the inputs that this run must leave alone.

A step changes a matrix's output little for any input that weighs much in A. So the anchors' inputs
are added to A once, and every step avoids them at no cost.
"""

import random
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from finetune.gauss_newton.curvature import Curvature, Moments
from finetune.gauss_newton.goals import text_of
from finetune.gauss_newton.matrices import Matrices, Text, plan, trace
from finetune.gauss_newton.regularisation import Regularisation
from finetune.gauss_newton.step import Metric, inverse
from finetune.models.runner import Runner, max_positions
from finetune.models.sampling import Sampler
from phrasing.tokens.anchors import Anchor, about_others, ordinary
from phrasing.tokens.qa_pairs import TokenizedPairs

FAMOUS, ORDINARY, OWN = 48, 192, 48
"""How many anchors of each kind there are, and how many of the run's own sentences are read."""
PAIRS_A_SIZE, LARGEST_SIZE = 100, 4
"""A graph gets those numbers again for each so many pairs, up to this many times."""
ANSWER_WEIGHT, ORDINARY_WEIGHT = 40.0, 8.0
"""What the places that predict the anchors' answers weigh in A, and a token of each ordinary
question. The base model's own text weighs 1 in all, and so do the run's own sentences."""
OUTPUT_DAMPING = 0.1
"""The share of S's mean diagonal that is added to its diagonal."""


def choose_anchors(
    model: Any, pairs: TokenizedPairs, regularisation: Regularisation, seed: int
) -> list[Anchor]:
    """The corpus's questions about other subjects, and ordinary questions."""
    size, encoder = _size(pairs), pairs.encoder
    write = partial(Sampler(model, encoder).names, seed)
    famous, similar = round(size * FAMOUS), round(size * regularisation.similar)
    anchors = about_others(pairs.corpus, encoder, write, famous, similar, seed)
    anchors += ordinary(pairs.corpus, encoder, round(size * ORDINARY), seed)
    return [each for each in anchors if len(each.prompt) <= max_positions(model.config)]


def make_metrics(
    runner: Runner,
    matrices: Matrices,
    curvature: Curvature,
    anchors: Sequence[Anchor],
    pairs: TokenizedPairs,
    regularisation: Regularisation,
    seed: int,
    progress: Callable[[int, int, str], None],
) -> list[Metric]:
    """The run's own sentences join A too, so that steps use what tells them apart."""
    rng = random.Random(f"own sentences {seed}")
    rows = map(rng.choice, rng.choices(pairs.rows, k=round(_size(pairs) * OWN)))
    own = [text_of(pairs.wording(row)) for row in rows]
    share = 1 / max(1, sum(len(text.ids) - text.start for text in own))
    each_anchor = 1 / (_size(pairs) * (FAMOUS + regularisation.similar + ORDINARY))
    texts = [Text(each.prompt, each.subject.start, ()) for each in anchors] + own

    def weight(number: int, position: int) -> float:
        if number >= len(anchors):
            return share
        prompt, subject = anchors[number]
        if position == len(prompt) - 1:
            return ANSWER_WEIGHT * each_anchor
        if position in subject:
            return regularisation.subject_weight * each_anchor
        return (regularisation.word_weight if subject else ORDINARY_WEIGHT) * each_anchor

    moments, work = Moments(), plan(runner, texts)
    total = len(work) + len(matrices)
    for done, each in enumerate(work):
        progress(done, total, "")
        tokens, flows = trace(runner, matrices, texts, each, None)
        roots = torch.tensor([weight(*token) for token in tokens], device=runner.device).sqrt()
        moments.add([flow.inputs * roots[:, None] for flow in flows])
    metrics = []
    for added, inputs, outputs in zip(moments.sums, *curvature, strict=True):
        metrics.append(
            Metric(
                inverse(
                    added.cpu().add_(inputs), regularisation.damping * inputs.diagonal().mean()
                ),
                inverse(outputs, OUTPUT_DAMPING * outputs.diagonal().mean()),
            )
        )
        progress(len(work) + len(metrics), total, "")
    return metrics


def _size(pairs: TokenizedPairs) -> float:
    return min(max(len(pairs) / PAIRS_A_SIZE, 1), LARGEST_SIZE)
