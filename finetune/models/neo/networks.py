"""The programmer proposes a code from a state and a goal. The executor runs it."""

from typing import Any

import torch
from torch import Tensor, nn

from finetune.models.neo.codecs import mlp
from finetune.models.neo.settings import NeoShape
from kg.common.errors import InputError


def transformer(width: int, layers: int) -> nn.Sequential:
    options = {"dropout": 0.0, "batch_first": True, "norm_first": True}
    blocks = (nn.TransformerEncoderLayer(width, 4, 4 * width, **options) for _ in range(layers))  # type: ignore[arg-type]
    return nn.Sequential(*blocks, nn.LayerNorm(width))


def positions(count: int, width: int) -> nn.Parameter:
    return nn.Parameter(0.1 * torch.randn(count, width))


def build(shape: NeoShape, size: int, tokens: int, outputs: int) -> tuple[nn.Module, nn.Module]:
    """A state has `size` values. The transformers read it as `tokens` equal pieces."""
    if size % tokens and "transformer" in (shape.programmer, shape.executor):
        raise InputError(f"a state of {size} values cannot be cut into {tokens} tokens")
    if shape.programmer == "mlp":
        hidden = [shape.programmer_width] * shape.programmer_layers
        programmer: nn.Module = mlp(2 * size, *hidden, outputs)
    else:
        programmer = _Reader(shape, size // tokens, 2 * tokens, outputs)
    executor = _Film(shape, size) if shape.executor == "film" else _Attender(shape, size, tokens)
    return programmer, executor


class _Reader(nn.Module):
    def __init__(self, shape: NeoShape, piece: int, tokens: int, outputs: int) -> None:
        super().__init__()
        width = shape.programmer_width
        self.entry, self.places = nn.Linear(piece, width), positions(tokens + 1, width)
        self.body, self.exit = (
            transformer(width, shape.programmer_layers),
            nn.Linear(width, outputs),
        )

    def forward(self, both: Tensor) -> Tensor:
        tokens = self.entry(both.unflatten(1, (len(self.places) - 1, -1)))
        # The last token is blank, and is the one read out.
        return self.exit(self.body(nn.functional.pad(tokens, (0, 0, 0, 1)) + self.places)[:, -1])


class _Film(nn.Module):
    """A residual MLP whose hidden units the code scales and shifts."""

    def __init__(self, shape: NeoShape, size: int) -> None:
        super().__init__()
        width, blocks = shape.executor_width, shape.executor_layers
        self.entry, self.code = nn.Linear(size, width), nn.Linear(shape.code_size, width)
        self.hidden = nn.ModuleList(nn.Linear(width, width) for _ in range(blocks))
        self.modulation = nn.Linear(width, 2 * blocks * width)
        self.exit = mlp(width, width, width, size)
        with torch.no_grad():
            gain_and_shift = torch.cat([torch.eye(width), torch.zeros(width, width)])
            self.modulation.weight.copy_(gain_and_shift.repeat(blocks, 1))
            self.modulation.bias.zero_()

    def forward(self, states: Tensor, codes: Tensor) -> Tensor:
        # The two linear maps of a code are multiplied first: a code is far narrower than a layer.
        outer, inner = self.modulation, self.code
        parts = nn.functional.linear(codes, outer.weight @ inner.weight, outer(inner.bias))
        parts = iter(parts.chunk(2 * len(self.hidden), 1))  # type: ignore[assignment]
        hidden = self.entry(states).relu()
        for layer, gain, shift in zip(self.hidden, parts, parts, strict=False):
            hidden = torch.addcmul(shift, gain, layer(hidden).relu())
        return states + self.exit(hidden)


class _Attender(nn.Module):
    """A post-norm transformer decoder: the state's pieces attend to the code."""

    def __init__(self, shape: NeoShape, size: int, tokens: int) -> None:
        super().__init__()
        width, piece = shape.executor_width, size // tokens
        self.entry, self.places = nn.Linear(piece, width), positions(tokens, width)
        self.code, self.exit = nn.Linear(shape.code_size, width), nn.Linear(width, piece)
        self.layers = nn.ModuleList(
            nn.TransformerDecoderLayer(width, 2, 4 * width, 0.0, batch_first=True)
            for _ in range(shape.executor_layers)
        )

    def forward(self, states: Tensor, codes: Tensor) -> Tensor:
        hidden = self.entry(states.unflatten(1, (len(self.places), -1))) + self.places
        memory = self.code(codes)[:, None]
        for layer in self.layers:
            hidden = attend(layer, hidden, memory)
        return self.exit(hidden).flatten(1)


def attend(layer: Any, hidden: Tensor, memory: Tensor) -> Tensor:
    """As the decoder layer's own forward, but faster: one token of memory gets all attention."""
    own, cross, width = layer.self_attn, layer.multihead_attn, hidden.shape[2]
    packed = nn.functional.linear(hidden, own.in_proj_weight, own.in_proj_bias)
    heads = packed.unflatten(2, (3, own.num_heads, -1)).permute(2, 0, 3, 1, 4).contiguous()
    mixed = nn.functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)
    hidden = layer.norm1(hidden + own.out_proj(mixed))
    value = nn.functional.linear(memory, cross.in_proj_weight[-width:], cross.in_proj_bias[-width:])
    hidden = layer.norm2(hidden + cross.out_proj(value))
    return layer.norm3(hidden + layer.linear2(layer.linear1(hidden).relu()))
