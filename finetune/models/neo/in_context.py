"""A plain transformer that sees the support pair and the query's input, and gives its output."""

import math

import torch
from torch import Tensor, nn

from finetune.models.neo.codecs import Space
from finetune.models.neo.networks import positions, transformer
from finetune.models.neo.settings import NeoShape


class InContext(nn.Module):
    """A token is one row of an observation. It has the programmer's width and layers."""

    def __init__(self, shape: NeoShape, space: Space) -> None:
        super().__init__()
        self.space, width, rows = space, shape.programmer_width, space.shape[0]
        piece = math.prod(space.decoded) // rows
        self.entry, self.places = nn.Linear(piece, width), positions(3 * rows, width)
        self.body, self.exit = transformer(width, shape.programmer_layers), nn.Linear(width, piece)

    def answer(self, support_x: Tensor, support_y: Tensor, query_x: Tensor) -> Tensor:
        space, rows = self.space, self.space.shape[0]
        seen = [space.features(each) for each in (support_x, support_y, query_x)]
        seen = [(each.transpose(1, 2) if space.symbols else each).flatten(2) for each in seen]
        out = self.exit(self.body(self.entry(torch.cat(seen, 1)) + self.places)[:, -rows:])
        if space.symbols:
            return out.unflatten(2, (space.symbols, -1)).transpose(1, 2)
        return out.unflatten(2, space.shape[1:]).sigmoid()

    def forward(
        self, support_x: Tensor, support_y: Tensor, query_x: Tensor, query_y: Tensor
    ) -> dict[str, Tensor]:
        answer = self.answer(support_x, support_y, query_x)
        return {"loss": self.space.distance(answer, query_y).sum()}
