"""Explaining a support pair, and replaying the explanation on a query.

Nothing here is given the query's target. Shapes: B episodes, K steps, N samples.
"""

from collections import Counter
from typing import Any, NamedTuple

import torch
from torch import Tensor

from finetune.models.neo.in_context import InContext
from finetune.models.neo.model import ContMono, Neo, Reading

NO_CODE = -1


class Answer(NamedTuple):
    explained: Tensor
    """The support's output, as the model reproduces it."""
    predicted: Tensor
    """The query's output."""
    found: Tensor
    """[B]: false where sampling found no program, which counts as a failure."""
    codes: Tensor | None = None
    """[B, K], with NO_CODE after a program's end."""


def rollout(
    model: Neo,
    x: Tensor,
    y: Tensor,
    steps: int,
    hard: bool,
    temperature: float = 0,
    generator: torch.Generator | None = None,
) -> tuple[Tensor, Reading]:
    """The codes [B, K] on the way from x to y: the nearest, or drawn at a temperature."""
    state, goal, book = model.codec.encode(x), model.codec.encode(y), model.quantizer.codes
    chosen, readings = [], []
    for _ in range(steps):
        noise = None
        if temperature:
            noise = -torch.empty(len(x), len(book)).exponential_(generator=generator).log().to(book)
        chosen.append(model.quantizer.choose(model.propose(state, goal), book, temperature, noise))
        state = model.executor(state, book[chosen[-1]])
        readings.append(model.read(state[:, None], y))
        if hard:
            state = model.codec.encode(readings[-1].snapped[:, 0])
    parts = (torch.cat(each, 1) for each in zip(*readings, strict=True))
    return torch.stack(chosen, 1), Reading(*parts)


def replay(model: Neo, x: Tensor, codes: Tensor, hard: bool) -> Tensor:
    """[B, K, ...]: the observation after each step. It stays as it is after a program's end."""
    state, book, seen = model.codec.encode(x), model.quantizer.codes, list[Tensor]()
    for column in codes.T:
        state = model.executor(state, book[column])
        snapped = model.space.snap(model.codec.decode(state))
        if hard:
            state = model.codec.encode(snapped)
        if seen:
            snapped[column == NO_CODE] = seen[-1][column == NO_CODE]
        seen.append(snapped)
    return torch.stack(seen, 1)


def _cut(codes: Tensor, last: Tensor) -> Tensor:
    after = torch.arange(codes.shape[1], device=codes.device) > last[:, None]
    return codes.masked_fill(after, NO_CODE)


def _replayed(model: Neo, x: Tensor, query: Tensor, codes: Tensor, hard: bool) -> Answer:
    ends = (replay(model, start, codes, hard)[:, -1] for start in (x, query))
    return Answer(next(ends), next(ends), torch.ones(len(x), dtype=torch.bool).to(x.device), codes)


@torch.no_grad()
def solve(
    model: Any,
    x: Tensor,
    y: Tensor,
    query: Tensor,
    steps: int,
    hard: bool,
    refine: tuple[int, float] = (0, 0),
) -> Answer:
    """`refine` is the steps and rate of gradient descent on a continuous code."""
    if isinstance(model, Neo):
        codes, reading = rollout(model, x, y, steps if model.shape.kind == "neo" else 1, hard)
        return _replayed(model, x, query, _cut(codes, model.last_steps(reading)), hard)
    if isinstance(model, InContext):
        decoded = [model.answer(x, y, start) for start in (x, query)]
    else:
        code, codec = _continuous(model, x, y, *refine), model.codec
        decoded = [codec.decode(model.executor(codec.encode(start), code)) for start in (x, query)]
    explained, predicted = map(model.space.snap, decoded)
    return Answer(explained, predicted, torch.ones(len(x), dtype=torch.bool).to(x.device))


def _continuous(model: ContMono, x: Tensor, y: Tensor, steps: int, rate: float) -> Tensor:
    start, goal = model.codec.encode(x), model.codec.encode(y)
    code = model.posterior(start, goal)[0].clone().requires_grad_()
    optimizer = torch.optim.Adam([code], rate)
    for _ in range(steps):
        with torch.enable_grad():
            miss = model.miss(model.executor(start, code), y, goal).sum()
            (code.grad,) = torch.autograd.grad(miss, code)
        optimizer.step()
    return code.detach()


def budgets(samples: int) -> list[int]:
    return sorted(
        {samples, *(4**power for power in range(samples.bit_length()) if 4**power < samples)}
    )


@torch.no_grad()
def sample(
    model: Neo,
    x: Tensor,
    y: Tensor,
    query: Tensor,
    steps: int,
    hard: bool,
    samples: int,
    temperature: float,
    generator: torch.Generator,
) -> dict[int, Answer]:
    """By budget, the commonest sampled program among those that reproduce the support.

    A picture is never reproduced exactly, so there it is the sample of the shortest description.
    """
    many = (each.repeat_interleave(samples, 0) for each in (x, y))
    codes, reading = rollout(model, next(many), next(many), steps, hard, temperature, generator)
    programs = _cut(codes, model.last_steps(reading)).unflatten(0, (len(x), samples))
    reached = reading.exact.any(1).view(len(x), samples)
    costs = model.description(reading).amin(1).view(len(x), samples)
    answers = {}
    for budget in budgets(samples):
        best = programs[torch.arange(len(x)), costs[:, :budget].argmin(1)]
        for row in reached[:, :budget].any(1).nonzero().flatten().tolist():
            votes = Counter(map(tuple, programs[row, :budget][reached[row, :budget]].tolist()))
            best[row] = torch.tensor(votes.most_common(1)[0][0])
        answer = _replayed(model, x, query, best, hard)
        found = reached[:, :budget].any(1) if model.space.symbols else answer.found
        answers[budget] = answer._replace(found=found)
    return answers
