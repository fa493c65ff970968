"""Next-token loss on a trie: each edge counts once for every sentence that passes through it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from finetune.models.passes.runner import Runner
from finetune.objectives.replay import Sample
from phrasing.tokens.encoder import Example
from phrasing.tokens.packing import Row, passes

Batch = Mapping[Example | Sample, float]
"""How often each sentence is in a step, and the weight of each of a replayed sample's tokens."""


class Pass(NamedTuple):
    """The work of one forward and backward pass."""

    rows: Sequence[Row]
    edges: Mapping[tuple[int, int, int], int]
    """How many sentences predict each (row, column, next token)."""
    replayed: Sequence[tuple[Sample, float, list[tuple[int, int]]]] = ()
    """Each sample with its weight, and the (row, column) before each of its own tokens."""


class NextToken:
    shardable = True

    def __init__(self, runner: Runner, logs_kl: bool = False) -> None:
        self.runner, self.model, self.layout = runner, runner.model, runner.layout
        self.shrink = runner.shrink
        self.metrics: dict[str, torch.Tensor] = {}
        self._logs_kl, self._replayed_tokens = logs_kl, 0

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
    def share(batch: Batch, rank: int, count: int) -> Batch:
        examples = sorted(batch, key=lambda example: (example.ids, example.targets))
        mine = examples[len(examples) * rank // count : len(examples) * (rank + 1) // count]
        return {example: batch[example] for example in mine}

    @staticmethod
    def size(batch: Batch) -> float:
        """What the summed loss of a whole batch is divided by, however the batch is shared out."""
        return sum(sum(e.targets) * count for e, count in batch.items() if isinstance(e, Example))

    def with_replay(self, batch: Batch, samples: Sequence[Sample], kl: float) -> Batch:
        """The batch whose loss has `kl` times the samples' mean divergence added to it."""
        self._replayed_tokens = sum(sum(sample.targets) for sample in samples)
        weight = kl * self.size(batch) / self._replayed_tokens
        return {**batch, **dict.fromkeys(samples, weight)}

    def plan(self, batch: Batch) -> list[Pass]:
        if self._logs_kl:
            self.metrics = {"kl": torch.zeros((), device=self.runner.device)}
        if not batch:
            return []
        examples = list(batch)
        # Nothing from a sentence's last target onwards needs to be computed.
        contexts = [e.ids[: len(e.ids) - 1 - e.targets[::-1].index(True)] for e in examples]
        plan = []
        for rows in passes(self.runner.lay_out(contexts), self.runner.budget):
            edges: dict[tuple[int, int, int], int] = defaultdict(int)
            replayed = []
            for at, row in enumerate(rows):
                for number, columns in row.sequences:
                    example = examples[number]
                    ids, targets, count = example.ids, example.targets, batch[example]
                    wanted = [(c, ids[n]) for n, c in enumerate(columns, 1) if targets[n]]
                    if isinstance(example, Sample):
                        replayed.append((example, count, [(at, column) for column, _ in wanted]))
                    else:
                        for column, token in wanted:
                            edges[at, column, token] += int(count)
            plan.append(Pass(rows, edges, replayed))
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
        further = [place for _, _, own in work.replayed for place in own]
        logits = self.runner.logits(work.rows, [*places, *further])
        taught, kept = logits.split([len(places), len(further)]) if further else (logits, logits)
        losses = [self._divergence(kept, work)] if further else []
        if edges:
            where, tokens, counts = torch.tensor(edges, device=logits.device).unbind(1)
            losses.append(_EdgeLoss.apply(taught, where, tokens, counts.float()))
        return torch.stack(losses).sum()

    def _divergence(self, logits: torch.Tensor, work: Pass) -> torch.Tensor:
        """The weighted sum of KL(base, model) over the samples' tokens."""
        samples = [sample for sample, _, _ in work.replayed]
        sizes = np.concatenate([sample.sizes for sample in samples])
        where, tokens, shares = (
            torch.from_numpy(array).to(logits.device)
            for array in (
                np.repeat(np.arange(len(sizes)), sizes),
                np.concatenate([sample.tokens for sample in samples]).astype(np.int64),
                np.concatenate([sample.shares for sample in samples]),
            )
        )
        total = _EdgeLoss.apply(logits, where, tokens, shares) - sum(s.entropy for s in samples)
        self.metrics["kl"] += total.detach() / self._replayed_tokens
        return total * work.replayed[0][1]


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
        # Counts and shares add exactly, so the order of this sum cannot change a result.
        totals = counts.new_zeros(len(gradient)).index_add_(0, where, counts)
        gradient *= (totals * upstream[0])[:, None]
        gradient[where, tokens] -= counts * upstream[0]
        return gradient, None, None, None
