"""The metric of a run: the base model's curvature, and the inputs that this run must leave alone.

A step changes a matrix's output little for any input that weighs much in A. So the anchors' inputs
are added to A once, and every step avoids them at no cost.
"""

import random
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from finetune.gauss_newton.curvature import Curvature
from finetune.gauss_newton.goals import text_of
from finetune.gauss_newton.guards import text_of_anchor
from finetune.gauss_newton.matrices import Matrices, plan, trace
from finetune.gauss_newton.regularisation import Regularisation
from finetune.gauss_newton.step import Metric
from finetune.models.decoding import decode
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
REPLY_TOKENS = 8
"""How much of an anchor's reply is kept, where taught replies are whole sentences."""
OUTPUT_DAMPING = 0.1
"""The share of S's mean diagonal that is added to its diagonal."""


def choose_anchors(
    model: Any, pairs: TokenizedPairs, regularisation: Regularisation, seed: int, precision: str
) -> list[Anchor]:
    """The corpus's questions about other subjects, and ordinary questions."""
    size, encoder = _size(pairs), pairs.encoder
    sampler = Sampler(model, encoder, precision)
    write = partial(sampler.names, seed)
    famous, similar = round(size * FAMOUS), round(size * regularisation.similar)
    anchors = about_others(pairs.corpus, encoder, write, famous, similar, seed)
    anchors += ordinary(pairs.corpus, encoder, round(size * ORDINARY), seed)
    length = REPLY_TOKENS if any(pairs.drills) else 0
    anchors = [each for each in anchors if len(each.prompt) + length <= max_positions(model.config)]
    if not length or not anchors:
        return anchors
    # A taught reply opens as an ordinary one does, so the first token alone would keep too little.
    prompts = [anchor.prompt for anchor in anchors]
    replies = decode(
        sampler.runner(prompts, length), prompts, length, lambda _, ids: ids[-1] in sampler.ends
    )
    return [
        anchor._replace(reply=tuple(token for token in reply if token not in sampler.ends))
        for anchor, reply in zip(anchors, replies, strict=True)
    ]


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
    """The run's own sentences join A too, so that steps use what tells them apart.

    The curvature is used up, since a large model has no room for a copy.
    """
    rng = random.Random(f"own sentences {seed}")
    rows = map(rng.choice, rng.choices(pairs.rows, k=round(_size(pairs) * OWN)))
    own = [text_of(pairs.wording(row)) for row in rows]
    share = 1 / max(1, sum(len(text.ids) - text.start for text in own))
    each_anchor = 1 / (_size(pairs) * (FAMOUS + regularisation.similar + ORDINARY))
    texts = list(map(text_of_anchor, anchors)) + own

    def weight(number: int, position: int) -> float:
        if number >= len(anchors):
            return share
        prompt, subject, _ = anchors[number]
        if position == len(prompt) - 1:
            return ANSWER_WEIGHT * each_anchor
        if position >= len(prompt):
            return ORDINARY_WEIGHT * each_anchor
        if position in subject:
            return regularisation.subject_weight * each_anchor
        return (regularisation.word_weight if subject else ORDINARY_WEIGHT) * each_anchor

    dampings = [regularisation.damping * each.mean_diagonal() for each in curvature.inputs]
    for moment in curvature.inputs:
        moment.move_to(runner.device)
    work = plan(runner, texts)
    total = len(work) + len(matrices)
    for done, each in enumerate(work):
        progress(done, total, "")
        tokens, flows = trace(runner, matrices, texts, each, None)
        roots = torch.tensor([weight(*token) for token in tokens], device=runner.device).sqrt()
        for moment, flow in zip(curvature.inputs, flows, strict=True):
            moment.add(flow.inputs * roots[:, None])
    metrics = []
    for damping in dampings:
        inputs, outputs = curvature.inputs.pop(0), curvature.outputs.pop(0)
        of_inputs = inputs.inverse(damping).to(runner.dtype)
        of_outputs = outputs.inverse(OUTPUT_DAMPING * outputs.mean_diagonal()).to(runner.dtype)
        metrics.append(Metric(of_inputs.cpu(), of_outputs.cpu()))
        progress(len(work) + len(metrics), total, "")
    return metrics


def _size(pairs: TokenizedPairs) -> float:
    return min(max(len(pairs) / PAIRS_A_SIZE, 1), LARGEST_SIZE)
