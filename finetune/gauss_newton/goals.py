"""What a step asks of the model: a fall in loss for each part of each sentence.

One goal for a whole sentence would be met through its easiest token, so each token of the answer
has its own, which is to be met at the place that predicts it. The subject's tokens have a goal too,
for the whole answer. That ties a fact to its subject, and carries it into other wordings. A guard
has one goal, which is to win back the odds that its first token has lost.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from finetune.gauss_newton.guards import Guard
from finetune.gauss_newton.log_odds import log_odds
from finetune.gauss_newton.matrices import Flow, Matrices, Text, plan, trace
from finetune.gauss_newton.regularisation import Regularisation
from finetune.models.runner import Runner
from phrasing.tokens.packing import Row
from phrasing.tokens.qa_pairs import Paraphrase

LARGEST_FALL = 10.0
"""The most that one step asks of a goal. Beyond that, the linear model of the loss is poor."""
CLEARLY = 0.5
"""The share of the margin by which an answer must win to count as right. One that barely wins
loses in wordings that are further from the corpus's."""
_EASY = 0.3


class Goals(NamedTuple):
    """Shapes: N goals, T tokens."""

    falls: torch.Tensor
    """[N]: how far each goal's loss should fall."""
    owners: torch.Tensor
    """[T]: the goal that each token works for."""
    flows: list[Flow]
    losses: list[float]
    """For each token of each answer."""
    rights: list[bool]
    """For each wording: whether each token of its answer, clearly, beats all that are not true."""
    drifts: list[float]
    """For each guard: the log-odds that its first token has lost."""

    def to(self, device: torch.device) -> "Goals":
        flows = [Flow(flow.inputs.to(device), flow.gradients.to(device)) for flow in self.flows]
        return self._replace(owners=self.owners.to(device), flows=flows)


def text_of(wording: Paraphrase) -> Text:
    asked = [at - 1 for at, on in enumerate(wording.example.targets) if on]
    return Text(wording.example.ids[: asked[-1] + 1], wording.subject.start, asked)


def find_goals(
    runner: Runner,
    matrices: Matrices,
    wordings: Sequence[Paraphrase],
    guards: Sequence[Guard],
    regularisation: Regularisation,
) -> Goals:
    texts = [*map(text_of, wordings), *(guard.text for guard in guards)]
    guard_of = dict(enumerate(guards, len(wordings)))
    tokens = [*(wording.example.answer for wording in wordings), *(each.tokens for each in guards)]
    also_true = [wording.also_true for wording in wordings]
    also_true += [((),) * len(guard.tokens) for guard in guards]
    losses: dict[int, list[float]] = {}
    rights: dict[int, bool] = {}

    def summed_loss(numbers: list[int], rows: Sequence[Row], places: Any) -> torch.Tensor:
        odds, leads = log_odds(
            runner.logits(rows, places),
            [token for number in numbers for token in tokens[number]],
            [true for number in numbers for true in also_true[number]],
        )
        sizes, total = [len(tokens[number]) for number in numbers], []
        for number, own, lead in zip(numbers, odds.split(sizes), leads.split(sizes), strict=True):
            if guard := guard_of.get(number):
                loss = guard.loss(own)[None]
            else:
                # This is cross-entropy with a margin.
                loss = torch.nn.functional.softplus(regularisation.margin - own)
                rights[number] = bool(lead.min() > CLEARLY * regularisation.margin)
            losses[number] = loss.tolist()
            total.append(loss.sum())
        return torch.stack(total).sum()

    traces = [trace(runner, matrices, texts, rows, summed_loss) for rows in plan(runner, texts)]
    falls: list[float] = []
    goal_of = {}
    drifts = {number: min(max(losses[number][0], 0.0), LARGEST_FALL) for number in guard_of}
    for number, text in enumerate(texts):
        if number in guard_of:
            wanted = [(list(range(text.start, len(text.ids))), drifts[number])]
        else:
            wanted = parts(wordings[number], losses[number], regularisation.first_fall)
        for positions, fall in wanted:
            goal_of.update({(number, position): len(falls) for position in positions})
            falls.append(fall)
    owners = [goal_of[token] for each in traces for token in each.tokens]
    return Goals(
        torch.tensor(falls),
        torch.tensor(owners, dtype=torch.long, device=runner.device),
        _joined_flows([each.flows for each in traces]),
        [loss for number in range(len(wordings)) for loss in losses[number]],
        [rights[number] for number in range(len(wordings))],
        list(drifts.values()),
    )


def parts(
    wording: Paraphrase, losses: Sequence[float], first_fall: float
) -> list[tuple[list[int], float]]:
    """The positions that work for each goal, and its fall. The words between are held still."""
    text = text_of(wording)
    others = [at for at in range(text.start, len(text.ids)) if at not in text.asked]
    subject = [at for at in others if at in wording.subject]
    falls = [min(loss, LARGEST_FALL) for loss in losses]
    if subject:
        falls[wording.opening] = min(falls[wording.opening], first_fall)
    own = dict(zip(text.asked, falls, strict=True))
    # Where a reply restates the subject with ease, those tokens are the subject's too.
    subject += [at for at in text.asked[1 : wording.opening] if own[at] < _EASY]
    found = [
        *(([at], fall) for at, fall in own.items() if at >= text.start and at not in subject),
        (subject, min(sum(losses), LARGEST_FALL)),
        ([at for at in others if at not in wording.subject], 0.0),
    ]
    return [(positions, fall) for positions, fall in found if positions]


def joined(shares: Sequence[Goals]) -> Goals:
    """The goals that several processes found, as those of one step."""
    owners, first = [], 0
    for share in shares:
        owners.append(share.owners + first)
        first += len(share.falls)
    return Goals(
        torch.cat([share.falls for share in shares]),
        torch.cat(owners),
        _joined_flows([share.flows for share in shares]),
        [loss for share in shares for loss in share.losses],
        [right for share in shares for right in share.rights],
        [drift for share in shares for drift in share.drifts],
    )


def _joined_flows(passes: Sequence[list[Flow]]) -> list[Flow]:
    if len(passes) == 1:
        return passes[0]
    return [
        Flow(torch.cat([f.inputs for f in each]), torch.cat([f.gradients for f in each]))
        for each in zip(*passes, strict=True)
    ]
