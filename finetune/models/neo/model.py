"""NEO, and the two baselines that are NEO with programs of one step.

Shapes: B pairs, K steps, S values of a state, M codes, C values of a code.
"""

import math
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from finetune.models.neo import networks
from finetune.models.neo.codecs import Codec
from finetune.models.neo.quantizer import Quantizer
from finetune.models.neo.settings import NeoShape


class Reading(NamedTuple):
    """The states of a rollout, decoded and compared with the observation that it aims at."""

    snapped: Tensor
    """[B, K, ...]"""
    distances: Tensor
    """[B, K]"""
    exact: Tensor
    """[B, K]; never true of pictures."""


class Explainer(nn.Module):
    """A programmer and an executor, in the states of a frozen codec."""

    def __init__(self, shape: NeoShape, codec: Codec, outputs: int) -> None:
        super().__init__()
        self.shape, self.space = shape, codec.space
        self.codec = codec.requires_grad_(False).eval()
        tokens = codec.space.shape[0]
        self.programmer, self.executor = networks.build(shape, codec.size, tokens, outputs)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.codec.eval()
        return self

    def rate_scales(self) -> list[tuple[nn.Module, float]]:
        shape = self.shape
        return [(self.programmer, shape.programmer_rate), (self.executor, shape.executor_rate)]

    def ground(self, states: Tensor) -> Tensor:
        """The states of the observations that these decode to."""
        return self.codec.encode(self.space.snap(self.codec.decode(states)))

    def miss(self, states: Tensor, y: Tensor, goal: Tensor) -> Tensor:
        """[B]: the loss of ending at these states."""
        distance = self.space.distance(self.codec.decode(states), y)
        return distance + self.shape.goal * (states - goal).square().mean(1)


class Neo(Explainer):
    def __init__(self, shape: NeoShape, codec: Codec) -> None:
        super().__init__(shape, codec, shape.code_size)
        self.quantizer = Quantizer(shape.codes, shape.code_size, shape.ema)
        self.longest = shape.longest if shape.kind == "neo" else 1
        self.noise_shape = (self.longest, shape.codes)

    def propose(self, states: Tensor, goal: Tensor) -> Tensor:
        return functional.normalize(self.programmer(torch.cat([states.detach(), goal], 1)), dim=1)

    @torch.no_grad()
    def read(self, states: Tensor, y: Tensor) -> Reading:
        count, steps = states.shape[:2]
        decoded = self.codec.decode(states.flatten(0, 1))
        targets, snapped = y.repeat_interleave(steps, 0), self.space.snap(decoded)
        exact = (snapped == targets).flatten(1).all(1) & bool(self.space.symbols)
        parts = snapped, self.space.distance(decoded, targets), exact
        return Reading(*(part.unflatten(0, (count, steps)) for part in parts))

    def schedule(self, progress: float) -> dict[str, float]:
        """The temperature and the length penalty once this share of training is done."""
        shape = self.shape
        cooled = (1 - math.cos(math.pi * min(1, progress / shape.tau_share))) / 2
        way = min(1, progress / shape.penalty_share)
        return {
            "tau": shape.tau + cooled * (shape.tau_end - shape.tau),
            "penalty": shape.penalty + way * ((shape.penalty_end or shape.penalty) - shape.penalty),
        }

    def description(self, reading: Reading, penalty: float | None = None) -> Tensor:
        """[B, K]: the cost of stopping after each step, by default at the final penalty."""
        distances = reading.distances
        lengths = torch.arange(1, distances.shape[1] + 1, device=distances.device).to(distances)
        return distances * (self.schedule(1)["penalty"] if penalty is None else penalty) ** lengths

    def last_steps(self, reading: Reading, penalty: float | None = None) -> Tensor:
        """[B], from 0: the first exact step or, failing that, the shortest description's."""
        reached, first = reading.exact.max(1)
        return torch.where(reached, first, self.description(reading, penalty).argmin(1))

    def forward(
        self, start: Tensor, goal: Tensor, y: Tensor, noise: Tensor, tau: float, penalty: float
    ) -> dict[str, Tensor]:
        """`noise` is Gumbel, [B, K, M]."""
        shape, quantizer = self.shape, self.quantizer
        state, codes, trace = start, quantizer.codes.detach(), []
        for step in range(self.longest):
            proposal = self.propose(state, goal)
            choice = quantizer.choose(proposal, codes, tau, noise[:, step])
            state = self.executor(state, proposal + (codes[choice] - proposal).detach())
            trace.append((state, proposal, choice))
        states, proposals, chosen = (torch.stack(each, 1) for each in zip(*trace, strict=True))

        rows = torch.arange(len(start), device=start.device)
        last, loss = torch.zeros_like(rows), start.new_zeros(())
        if shape.kind == "neo":
            last = self.last_steps(reading := self.read(states, y), penalty)
            if shape.grounding:
                loss = shape.grounding * self._ungrounded(states, reading.snapped, last)
        miss = self.miss(states[rows, last], y, goal).sum()
        vq = quantizer.loss(proposals[rows, last], chosen[rows, last]).sum()
        if shape.entropy:
            odds = (-quantizer.distances(proposals[rows, last], codes)).softmax(1)
            each, pooled = torch.special.entr(odds).sum(), torch.special.entr(odds.mean(0)).sum()
            vq = vq + shape.entropy * (each - len(rows) * pooled)
        used = torch.arange(self.longest, device=last.device) <= last[:, None]
        if self.training and shape.ema:
            quantizer.follow(proposals.flatten(0, 1), chosen.flatten(), used.flatten())
        return {"loss": loss + miss + shape.vq * vq, "miss": miss, "length": used.sum()}

    def _ungrounded(self, states: Tensor, snapped: Tensor, last: Tensor) -> Tensor:
        with torch.no_grad():
            grounded = self.codec.encode(snapped.flatten(0, 1)).view_as(states)
        gaps = (states - grounded).square().mean(2)
        if self.shape.grounding_over == "all":
            return gaps.sum()
        if self.shape.grounding_over == "all-by-length":
            return (gaps.sum(1) / (last + 1)).sum()
        used = torch.arange(self.longest, device=last.device) <= last[:, None]
        return (gaps * used).sum() / used.sum() * len(gaps)


class ContMono(Explainer):
    """One Gaussian code for the whole change."""

    def __init__(self, shape: NeoShape, codec: Codec) -> None:
        super().__init__(shape, codec, 2 * shape.code_size)
        self.noise_shape = (shape.code_size,)

    def posterior(self, start: Tensor, goal: Tensor) -> tuple[Tensor, ...]:
        return self.programmer(torch.cat([start, goal], 1)).chunk(2, 1)

    def forward(self, start: Tensor, goal: Tensor, y: Tensor, noise: Tensor) -> dict[str, Tensor]:
        mean, log_variance = self.posterior(start, goal)
        miss = self.miss(self.executor(start, mean + (log_variance / 2).exp() * noise), y, goal)
        kl = (mean.square() + log_variance.exp() - 1 - log_variance).mean(1).sum() / 2
        return {"loss": miss.sum() + self.shape.code_kl * kl, "miss": miss.sum()}
