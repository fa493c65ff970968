"""Encoders and decoders between observations and flat states.

An observation is symbols [rows, columns] or a picture's bytes [side, side, 3]. A decoded one is
logits [symbols, rows, columns], or values from 0 to 1. Each has the batch's dimension first.
"""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from finetune.models.neo.settings import CodecShape
from kg.common.errors import InputError


def mlp(*sizes: int) -> nn.Sequential:
    layers = [part for a, b in pairwise(sizes) for part in (nn.Linear(a, b), nn.ReLU(inplace=True))]
    return nn.Sequential(*layers[:-1])


class Space:
    """How observations of one shape are fed in, compared, and read back from a decoder."""

    def __init__(self, shape: tuple[int, ...], symbols: int) -> None:
        self.shape, self.symbols = shape, symbols
        self.decoded = (symbols, *shape) if symbols else shape

    def features(self, observed: Tensor) -> Tensor:
        if not self.symbols:
            return observed / 255
        blank = torch.zeros(len(observed), *self.decoded, device=observed.device)
        return blank.scatter_(1, observed.long()[:, None], 1.0)

    def distance(self, decoded: Tensor, observed: Tensor) -> Tensor:
        """[B]: mean cross-entropy, or mean L1."""
        if self.symbols:
            each = -decoded.log_softmax(1).gather(1, observed.long()[:, None])
        else:
            each = (decoded - observed / 255).abs()
        return each.flatten(1).mean(1)

    def snap(self, decoded: Tensor) -> Tensor:
        if self.symbols:
            return decoded.max(1).indices
        return (decoded * 255).round().clamp(0, 255).to(torch.uint8)


class Codec(nn.Module):
    """A variational autoencoder. Once it is pretrained, a state is the posterior's mean."""

    def __init__(self, shape: CodecShape, space: Space) -> None:
        super().__init__()
        self.space, self._kl, self._noise = space, shape.kl, shape.noise
        needs_symbols = {"conv": True, "embedding": True, "resnet": False}.get(shape.network)
        if needs_symbols not in (None, bool(space.symbols)):
            raise InputError(f"codec.network = {shape.network!r} cannot read this task")
        build = {"conv": _conv, "resnet": _resnet, "mlp": _mlp, "embedding": _embedding}
        self.encoder, self.decoder = build[shape.network](shape, space)
        self.size = shape.state * (math.prod(space.shape) if shape.network == "embedding" else 1)

    def encode(self, observed: Tensor) -> Tensor:
        return self.encoder(self.space.features(observed))[:, : self.size]

    def decode(self, states: Tensor) -> Tensor:
        decoded = self.decoder(states).reshape(len(states), *self.space.decoded)
        return decoded if self.space.symbols else decoded.sigmoid()

    def forward(self, observed: Tensor, noise: Tensor) -> dict[str, Tensor]:
        both = self.encoder(self.space.features(observed))
        mean, log_variance = both[:, : self.size], both[:, self.size :]
        if not log_variance.numel():
            log_variance, spread = torch.zeros_like(mean), torch.zeros_like(mean)
        else:
            spread = (log_variance / 2).exp()
        decoded = self.decode(mean + (spread + self._noise) * noise)
        kl = (mean.square() + log_variance.exp() - 1 - log_variance).sum() / 2
        sums = {"loss": self.space.distance(decoded, observed).sum() + self._kl * kl}
        if self.space.symbols:
            sums["exact"] = (self.space.snap(decoded) == observed).flatten(1).all(1).sum()
        return sums


class _Permute(nn.Module):
    def __init__(self, *order: int) -> None:
        super().__init__()
        self._order = order

    def forward(self, values: Tensor) -> Tensor:
        return values.permute(0, *self._order)


def _mlp(shape: CodecShape, space: Space) -> tuple[nn.Module, nn.Module]:
    size = math.prod(space.decoded)
    encoder = nn.Sequential(nn.Flatten(), mlp(size, shape.channels, 2 * shape.state))
    return encoder, mlp(shape.state, shape.channels, size)


def _embedding(shape: CodecShape, space: Space) -> tuple[nn.Module, nn.Module]:
    """A vector for each symbol, wherever it stands."""
    table = nn.Linear(space.symbols, shape.state, bias=False)
    nn.init.normal_(table.weight)
    encoder = nn.Sequential(_Permute(2, 3, 1), table, nn.Flatten())
    pieces = nn.Unflatten(1, (*space.shape, shape.state))
    return encoder, nn.Sequential(pieces, nn.Linear(shape.state, space.symbols), _Permute(3, 1, 2))


def _block(before: int, after: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(before, after, 3, stride, 1), nn.BatchNorm2d(after), nn.ReLU())


def _conv(shape: CodecShape, space: Space) -> tuple[nn.Module, nn.Module]:
    narrow, middle, wide = (shape.channels // part for part in (4, 2, 1))
    rows, columns = space.shape
    half, quarter = ((-(-rows // part), -(-columns // part)) for part in (2, 4))
    encoder = nn.Sequential(
        nn.Conv2d(space.symbols, 16, 1, bias=False),
        *(_block(16, narrow), _block(narrow, middle, 2), _block(middle, wide, 2)),
        *(nn.Flatten(), nn.Linear(wide * math.prod(quarter), 2 * shape.state)),
    )
    decoder = nn.Sequential(
        *(nn.Linear(shape.state, wide * math.prod(quarter)), nn.Unflatten(1, (wide, *quarter))),
        *(nn.Upsample(half), _block(wide, middle), nn.Upsample((rows, columns))),
        *(_block(middle, narrow), nn.Conv2d(narrow, space.symbols, 3, 1, 1)),
    )
    return encoder, decoder


class _Residual(nn.Module):
    def __init__(self, before: int, after: int, stride: int = 1) -> None:
        super().__init__()
        self.main = nn.Sequential(_block(before, after, stride), _block(after, after)[:2])
        self.skip = nn.Conv2d(before, after, 1, stride)

    def forward(self, values: Tensor) -> Tensor:
        return functional.relu(self.main(values) + self.skip(values))


def _resnet(shape: CodecShape, space: Space) -> tuple[nn.Module, nn.Module]:
    if (side := space.shape[0]) % 8:
        raise InputError(f"the resnet codec needs a side that is a multiple of 8, not {side}")
    widths, last = [shape.channels // part for part in (8, 4, 2, 1)], (side // 8,) * 2
    flat = shape.channels * math.prod(last)
    down = [_Residual(before, after, 2) for before, after in pairwise(widths)]
    up = [
        layer
        for before, after in pairwise(reversed(widths))
        for layer in (nn.Upsample(scale_factor=2), _Residual(before, after))
    ]
    encoder = nn.Sequential(
        _Permute(3, 1, 2),
        _block(3, widths[0]),
        *down,
        nn.Flatten(),
        nn.Linear(flat, 2 * shape.state),
    )
    decoder = nn.Sequential(
        *(nn.Linear(shape.state, flat), nn.Unflatten(1, (shape.channels, *last)), *up),
        *(nn.Conv2d(widths[0], 3, 3, 1, 1), _Permute(2, 3, 1)),
    )
    return encoder, decoder
