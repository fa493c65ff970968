"""Next-token loss on a trie: each edge counts once for every sentence that passes through it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch

from finetune.models.runner import Runner
from phrasing.layout import Row, passes
from phrasing.tokens import Example


class Pass(NamedTuple):
    """The work of one forward and backward pass."""

    rows: Sequence[Row]
    edges: Mapping[tuple[int, int, int], int]
    """How many sentences predict each (row, column, next token)."""


class NextToken:
    shardable = True

    def __init__(self, runner: Runner) -> None:
        self.runner, self.model, self.layout = runner, runner.model, runner.layout
        self.shrink = runner.shrink
        self.figures: dict[str, torch.Tensor] = {}

    @property
    def forward(self) -> Any:
        return self.runner.forward

    @forward.setter
    def forward(self, wrapped: Any) -> None:
        self.runner.forward = wrapped

    @property
    def budget(self) -> int:
        return self.runner.budget

    @staticmethod
    def share(batch: Mapping[Example, int], rank: int, count: int) -> dict[Example, int]:
        examples = sorted(batch)
        mine = examples[len(examples) * rank // count : len(examples) * (rank + 1) // count]
        return {example: batch[example] for example in mine}

    @staticmethod
    def size(batch: Mapping[Example, int]) -> int:
        """What the summed loss of a whole batch is divided by, however the batch is shared out."""
        return sum(sum(example.targets) * count for example, count in batch.items())

    def plan(self, batch: Mapping[Example, int]) -> list[Pass]:
        if not batch:
            return []
        examples = list(batch)
        # Nothing from a sentence's last target onwards needs to be computed.
        contexts = [ids[: len(ids) - 1 - targets[::-1].index(True)] for ids, targets in examples]
        plan = []
        for rows in passes(self.runner.lay_out(contexts), self.runner.budget):
            edges: Counter[tuple[int, int, int]] = Counter()
            for at, row in enumerate(rows):
                for number, columns in row.sequences:
                    ids, targets = example = examples[number]
                    count = batch[example]
                    for position, column in enumerate(columns, 1):
                        if targets[position]:
                            edges[at, column, ids[position]] += count
            plan.append(Pass(rows, edges))
        return plan

    def idle(self) -> Pass:
        """A pass with no loss, for a process that must keep step with the others."""
        return Pass(self.runner.lay_out([(0, 0)]), {(0, 1, 0): 0})

    def summed_loss(self, work: Pass) -> torch.Tensor:
        places: dict[tuple[int, int], int] = {}
        edges = [
            (places.setdefault((row, column), len(places)), token, count)
            for (row, column, token), count in work.edges.items()
        ]
        logits = self.runner.logits(work.rows, list(places))
        where, tokens, counts = torch.tensor(edges, device=logits.device).unbind(1)
        return _EdgeLoss.apply(logits, where, tokens, counts.float())


class _EdgeLoss(torch.autograd.Function):
    """Cross-entropy with several counted targets a row, in one buffer the size of the logits."""

    @staticmethod
    def forward(
        ctx: Any,
        logits: torch.Tensor,
        where: torch.Tensor,
        tokens: torch.Tensor,
        counts: torch.Tensor,
    ) -> torch.Tensor:
        ctx.log_probs = logits.log_softmax(dim=1)
        ctx.save_for_backward(where, tokens, counts)
        return -(ctx.log_probs[where, tokens] * counts).sum()

    @staticmethod
    def backward(ctx: Any, *upstream: Any) -> tuple[torch.Tensor, None, None, None]:
        where, tokens, counts = ctx.saved_tensors
        gradient, ctx.log_probs = ctx.log_probs.exp_(), None
        # Whole numbers add exactly, so the order of this sum cannot change a result.
        totals = counts.new_zeros(len(gradient)).index_add_(0, where, counts)
        gradient *= (totals * upstream[0])[:, None]
        gradient[where, tokens] -= counts * upstream[0]
        return gradient, None, None, None
