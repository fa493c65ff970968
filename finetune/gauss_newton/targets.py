"""What a step asks of the model: a decrease in loss for each part of each sentence.

One target for a whole sentence would be met through its easiest token, so each token of the answer
has its own, which is to be met at the place that predicts it. The subject's tokens have a target
too, for all the answers that follow them. That ties a fact to its subject, and carries it into
other wordings. A guard has one target, which is to win back the odds that its reply has lost.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from finetune.gauss_newton.guards import Guard
from finetune.gauss_newton.log_odds import log_odds
from finetune.gauss_newton.matrices import Activations, Matrices, Text, plan, trace
from finetune.gauss_newton.regularisation import Regularisation
from finetune.models.passes.runner import Runner
from phrasing.tokens.exposures import Sentence
from phrasing.tokens.packing import Row

LEAD = 1.0
"""How many nats an answer must win by to count as right. One that barely wins loses in wordings
that are further from the corpus's."""
SMALL_MARGIN = 3.0
"""The most margin for all but a new fact's answer, which must outlast the facts that follow it."""
_EASY = 0.3
"""A token with a lower loss than this needs no target of its own."""
_LAST_WORDS = 2
"""How many tokens before the place of an answer work for it too. They name the relation."""


class Targets(NamedTuple):
    """Shapes: N targets, T tokens."""

    decreases: list[float]
    """[N]: how far each target's loss should fall."""
    owners: list[int]
    """[T]: the target that each token works for."""
    activations: list[Activations]


class Scores(NamedTuple):
    losses: list[float]
    """For each token of each answer."""
    rights: list[bool]
    """For each sentence: whether each token that it recalls clearly beats all that are not true."""
    drifts: list[float]
    """For each guard: the log-odds that it has lost."""


def text_of(sentence: Sentence, group: int | None = None) -> Text:
    asked = [at - 1 for at, on in enumerate(sentence.example.targets) if on]
    return Text(sentence.example.ids[: asked[-1] + 1], sentence.subject.start, asked, group)


def find_targets(
    runner: Runner,
    matrices: Matrices,
    exposures: Sequence[Sequence[Sentence]],
    guards: Sequence[Guard],
    regularisation: Regularisation,
) -> tuple[Targets, Scores]:
    sentences = [sentence for exposure in exposures for sentence in exposure]
    texts = [text_of(each, group) for group, own in enumerate(exposures) for each in own]
    texts += [guard.text for guard in guards]
    tokens = [*(each.example.answer for each in sentences), *(each.tokens for each in guards)]
    also_true = [sentence.also_true for sentence in sentences]
    also_true += [((),) * len(guard.tokens) for guard in guards]
    margins = [_margins(sentence, regularisation.margin) for sentence in sentences]
    margins += [[0.0] * len(guard.tokens) for guard in guards]
    measured: list[tuple[list[int], torch.Tensor]] = []

    def summed_loss(numbers: list[int], rows: Sequence[Row], places: Any) -> torch.Tensor:
        odds, leads = log_odds(
            runner.logits(rows, places),
            [token for number in numbers for token in tokens[number]],
            [true for number in numbers for true in also_true[number]],
        )
        # This is cross-entropy with a margin.
        wanted = odds.new_tensor([margin for number in numbers for margin in margins[number]])
        losses = torch.nn.functional.softplus(wanted - odds)
        sizes = [len(tokens[number]) for number in numbers]
        parts = [
            own if number < len(sentences) else guards[number - len(sentences)].losses(own_odds)
            for number, own, own_odds in zip(
                numbers, losses.split(sizes), odds.split(sizes), strict=True
            )
        ]
        losses = torch.cat(parts)
        measured.append((numbers, torch.stack([losses.detach(), leads])))
        return losses.sum()

    traces = [trace(runner, matrices, texts, rows, summed_loss) for rows in plan(runner, texts)]
    losses: dict[int, list[float]] = {}
    leads: dict[int, list[float]] = {}
    # The one place where a step waits for the device.
    all_losses, all_leads = torch.cat([both for _, both in measured], dim=1).tolist()
    at = 0
    for number in (number for numbers, _ in measured for number in numbers):
        end = at + len(tokens[number])
        losses[number], leads[number], at = all_losses[at:end], all_leads[at:end], end

    roles = [
        roles_of(each, losses[number], regularisation) for number, each in enumerate(sentences)
    ]
    largest = regularisation.largest_decrease
    drifts = [
        min(max(sum(losses[number]), 0.0), largest) for number in range(len(sentences), len(texts))
    ]
    for guard, drift in zip(guards, drifts, strict=True):
        roles.append(dict.fromkeys(range(len(guard.text.ids)), Role(_SUBJECT, 0, drift)))
    owners, decreases = _assign([uses for each in traces for uses in each.tokens], roles, largest)
    scores = Scores(
        [loss for number in range(len(sentences)) for loss in losses[number]],
        [_is_right(each, leads[number]) for number, each in enumerate(sentences)],
        drifts,
    )
    activations = joined_activations([each.activations for each in traces])
    return Targets(decreases, owners, activations), scores


def _margins(sentence: Sentence, margin: float) -> list[float]:
    small, recalled = min(margin, SMALL_MARGIN), len(sentence.also_true) - sentence.opening
    return [small] * sentence.opening + [margin if sentence.is_new else small] * recalled


def _is_right(sentence: Sentence, leads: Sequence[float]) -> bool:
    """The last word of the opening counts, since a refusal would break off there."""
    goes_on = not sentence.opening or leads[sentence.opening - 1] > 0
    return goes_on and min(leads[sentence.opening :]) > LEAD


_STILL, _WORDS, _SUBJECT, _PREDICTS = range(4)


class Role(NamedTuple):
    """What one sentence wants of one of its tokens. Of a shared token, the highest kind counts."""

    kind: int
    place: int
    """Tokens of one sentence with the same kind and place work for one target."""
    decrease: float


def roles_of(
    sentence: Sentence, losses: Sequence[float], regularisation: Regularisation
) -> dict[int, Role]:
    """By position. Words that are neither the subject nor near the answer are held still."""
    largest = regularisation.largest_decrease
    text, whole = text_of(sentence), min(sum(losses), largest)
    roles = dict.fromkeys(range(text.start, len(text.ids)), Role(_STILL, 0, 0.0))
    first = text.asked[sentence.opening]
    last_words = range(max(text.start, first - _LAST_WORDS), first)
    roles |= dict.fromkeys(last_words, Role(_WORDS, 0, whole))
    roles |= dict.fromkeys(sentence.subject, Role(_SUBJECT, 0, whole))
    for at, (position, loss) in enumerate(zip(text.asked, losses, strict=True)):
        most = regularisation.first_decrease if at == sentence.opening else largest
        # Where a reply restates the subject with ease, those tokens are the subject's too.
        if at >= sentence.opening or loss >= _EASY:
            roles[position] = Role(_PREDICTS, position, min(loss, most))
        elif at and position not in last_words:
            roles[position] = Role(_SUBJECT, 0, whole)
    return roles


def _assign(
    tokens: Sequence[Sequence[tuple[int, int]]], roles: Sequence[dict[int, Role]], largest: float
) -> tuple[list[int], list[float]]:
    """Each token's target, and each target's decrease.

    `tokens` has the sentences that share each token, each with the token's position in it.
    """
    numbers: dict[object, int] = {}
    wanted: dict[int, dict[int, float]] = defaultdict(dict)
    owners = []
    for uses in tokens:
        own = {number: roles[number][position] for number, position in uses}
        kind = max(role.kind for role in own.values())
        first = min(number for number, role in own.items() if role.kind == kind)
        owners.append(target := numbers.setdefault((first, kind, own[first].place), len(numbers)))
        wanted[target] |= {n: role.decrease for n, role in own.items() if role.kind == kind}
    # A token that several sentences share is asked for more, but not in proportion.
    return owners, [min(sum(each.values()), largest * len(each) ** 0.5) for each in wanted.values()]


def joined_activations(passes: Sequence[list[Activations]]) -> list[Activations]:
    if len(passes) == 1:
        return passes[0]
    return [
        Activations(torch.cat([a.inputs for a in each]), torch.cat([a.gradients for a in each]))
        for each in zip(*passes, strict=True)
    ]
