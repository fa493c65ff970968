"""World models for a grid of mechanisms: one head for each world, or one for each mechanism."""

from itertools import pairwise

import torch
from torch import Tensor, nn

_VARIANTS = 3


class _Heads(nn.Module):
    """Separate MLPs of one size, run side by side: [heads, B, inputs] to [heads, B]."""

    def __init__(self, heads: int, inputs: int, width: int) -> None:
        super().__init__()
        sizes = list(pairwise((inputs, width, width, 1)))

        def drawn(fan_in: int, *shape: int) -> nn.Parameter:
            return nn.Parameter(torch.empty(heads, *shape).uniform_(-(fan_in**-0.5), fan_in**-0.5))

        self.first, self.second, self.last = (drawn(a, a, b) for a, b in sizes)
        self.first_bias, self.second_bias, self.last_bias = (drawn(a, 1, b) for a, b in sizes)

    def forward(self, values: Tensor) -> Tensor:
        values = torch.baddbmm(self.first_bias, values, self.first).relu_()
        values = torch.baddbmm(self.second_bias, values, self.second).relu_()
        return torch.baddbmm(self.last_bias, values, self.last).squeeze(2)


class WorldModel(nn.Module):
    """`monolithic` embeds a world's number, `factorized` sums a head for each mechanism, and
    `both-factors` gives one head the embeddings of all of a world's variants.
    """

    def __init__(self, kind: str, mechanisms: int, width: int, size: int, residual: bool) -> None:
        super().__init__()
        self.kind, self._residual, order = kind, residual, torch.arange(mechanisms)
        rows = _VARIANTS**mechanisms if kind == "monolithic" else _VARIANTS * mechanisms
        self.embedding = nn.Embedding(rows, size)
        inputs = 2 + size * (mechanisms if kind == "both-factors" else 1)
        self.heads = _Heads(mechanisms if kind == "factorized" else 1, inputs, width)
        places = _VARIANTS ** order.flip(0) if kind == "monolithic" else _VARIANTS * order
        self.places: Tensor = nn.Buffer(places, persistent=False)

    def rows(self, worlds: Tensor) -> Tensor:
        """[B, embeddings]: the rows of the table that describe each world."""
        if self.kind == "monolithic":
            return (worlds * self.places).sum(1, keepdim=True)
        return worlds + self.places

    def parts(self, x: Tensor, u: Tensor, worlds: Tensor) -> Tensor:
        """[heads, B]"""
        told = self.embedding(self.rows(worlds))
        told = told.transpose(0, 1) if self.kind == "factorized" else told.flatten(1)[None]
        return self.heads(torch.cat([torch.stack([x, u], 1).expand(len(told), -1, -1), told], 2))

    def step(self, x: Tensor, u: Tensor, worlds: Tensor) -> Tensor:
        change = self.parts(x, u, worlds).sum(0)
        return x + change if self._residual else change

    def forward(self, worlds: Tensor, actions: Tensor, states: Tensor) -> dict[str, Tensor]:
        """The squared error over stretches of trajectory, with predictions fed back."""
        path = [states[:, 0]]
        for u in actions.T:
            path.append(self.step(path[-1], u, worlds))
        error = nn.functional.mse_loss(torch.stack(path[1:], 1), states[:, 1:], reduction="sum")
        return {"loss": error / actions.shape[1]}

    @torch.no_grad()
    def use_mean_embedding(self, trained: Tensor, others: Tensor) -> None:
        table = self.embedding.weight
        table[self.rows(others)[:, 0]] = table[self.rows(trained)[:, 0]].mean(0)
