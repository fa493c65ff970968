"""The metric of a run: the base model's curvature, and the inputs that this run must leave alone.

A step changes a matrix's output little for any input that weighs much in A. So the anchors' inputs
are added to A once, and every step avoids them at no cost.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from finetune.gauss_newton.curvature import Curvature
from finetune.gauss_newton.guards import Guard, make_guards
from finetune.gauss_newton.matrices import Matrices, Text, plan, trace
from finetune.gauss_newton.regularisation import Regularisation
from finetune.gauss_newton.step import Metric
from finetune.models.passes.runner import Runner, max_positions
from finetune.models.passes.sampling import Sampler
from phrasing.corpora.curriculum import Curriculum
from phrasing.tokens.anchors import about_others, ordinary
from phrasing.tokens.encoder import Encoder

_FAMOUS_SHARE = 0.2
"""Of the anchors, the share that ask the graph's questions about famous subjects."""
ANSWER_WEIGHT, ORDINARY_WEIGHT = 40.0, 8.0
"""What the places that predict the anchors' answers weigh in A, and a token of each ordinary
question, before `anchor_weight`. The base model's own text weighs 1 in all."""
REPLY_TOKENS = 8
"""How much of an anchor's reply is kept, where taught replies are whole sentences."""
OUTPUT_DAMPING = 0.1
"""The share of S's mean diagonal that is added to its diagonal."""


def choose_guards(
    model: Any,
    curriculum: Curriculum,
    sampler: Sampler,
    encoder: Encoder,
    counts: tuple[int, int],
    seed: int,
) -> list[Guard]:
    """The graph's questions about other subjects, and ordinary questions.

    `counts` has the number of anchors, and of further ones about subjects like the graph's.
    """
    count, similar = counts
    famous, write = round(_FAMOUS_SHARE * count), partial(sampler.names, seed)
    anchors = about_others(curriculum, encoder, write, famous, similar, seed)
    anchors += ordinary(curriculum, encoder, count - famous, seed)
    # A taught sentence opens as an ordinary reply does, so one token would keep too little.
    length = REPLY_TOKENS if any(row.recalled for row in curriculum.sample.rows) else 1
    most = max_positions(model.config) - length + 1
    return make_guards(sampler, [each for each in anchors if len(each.prompt) <= most], length)


def weighted_texts(guards: Sequence[Guard], how: Regularisation) -> list[tuple[Text, list[float]]]:
    """Each text that joins A, with the weight of each of its positions."""
    found = []
    for guard in guards:
        anchor, last = guard.anchor, len(guard.anchor.prompt) - 1
        weights = [how.word_weight if anchor.subject else ORDINARY_WEIGHT] * last
        weights += [ANSWER_WEIGHT, *[ORDINARY_WEIGHT] * (len(guard.tokens) - 1)]
        for position in (each for each in anchor.subject if each < last):
            weights[position] = how.subject_weight
        found.append((guard.text, [how.anchor_weight * each / len(guards) for each in weights]))
    return found


def make_metrics(
    runner: Runner,
    matrices: Matrices,
    curvature: Curvature,
    weighted: Sequence[tuple[Text, list[float]]],
    damping: float,
    progress: Callable[[int, int, str], None],
) -> list[Metric]:
    """The curvature is used up, since a large model has no room for a copy."""
    dampings = [damping * each.mean_diagonal() for each in curvature.inputs]
    for moment in curvature.inputs:
        moment.move_to(runner.device)
    texts = [text for text, _ in weighted]
    work = plan(runner, texts)
    total = len(work) + len(matrices)
    for done, each in enumerate(work):
        progress(done, total, "")
        tokens, activations = trace(runner, matrices, texts, each, None)
        weights = [sum(weighted[number][1][at] for number, at in uses) for uses in tokens]
        roots = torch.tensor(weights, device=runner.device).sqrt()
        for moment, own in zip(curvature.inputs, activations, strict=True):
            moment.add(own.inputs * roots[:, None])
    metrics = []
    for added in dampings:
        inputs, outputs = curvature.inputs.pop(0), curvature.outputs.pop(0)
        of_inputs = inputs.inverse(added).to(runner.dtype)
        of_outputs = outputs.inverse(OUTPUT_DAMPING * outputs.mean_diagonal()).to(runner.dtype)
        metrics.append(Metric(of_inputs.cpu(), of_outputs.cpu()))
        progress(len(work) + len(metrics), total, "")
    return metrics
