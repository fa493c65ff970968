"""Batches for NEO, its codec and its baselines. Their noise is part of them, and so is seeded."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from finetune.models.neo.codecs import Codec
from finetune.models.neo.in_context import InContext
from finetune.models.neo.model import Neo
from finetune.objectives.own_loss import Arrays
from finetune.small_trainer import Draw


def codec_batches(codec: Codec, observations: Callable[[int, np.random.Generator], Tensor]) -> Draw:
    def draw(rng: np.random.Generator, size: int, progress: float) -> Arrays:
        noise = rng.standard_normal((size, codec.size), np.float32)
        return Arrays({"observed": observations(size, rng), "noise": noise}, size)

    return draw


def model_batches(
    model: Any, support_x: Tensor, support_y: Tensor, query_x: Tensor, query_y: Tensor
) -> Draw:
    """The transformer is shown whole episodes. The others get unrelated pairs."""
    episodes = {"support_x": support_x, "support_y": support_y}
    episodes |= {"query_x": query_x, "query_y": query_y}
    columns = episodes
    if not isinstance(model, InContext):
        x, y = torch.cat([support_x, query_x]), torch.cat([support_y, query_y])
        columns = {"start": _states(model.codec, x), "goal": _states(model.codec, y), "y": y}
    count = len(next(iter(columns.values())))

    def draw(rng: np.random.Generator, size: int, progress: float) -> Arrays:
        chosen = torch.from_numpy(rng.integers(count, size=size))
        rows: dict[str, Any] = {
            name: each.index_select(0, chosen) for name, each in columns.items()
        }
        if columns is episodes:
            return Arrays(rows, size)
        noise = rng.gumbel if isinstance(model, Neo) else rng.normal
        rows["noise"] = noise(size=(size, *model.noise_shape)).astype(np.float32)
        return Arrays(rows, size, model.schedule(progress) if isinstance(model, Neo) else {})

    return draw


@torch.no_grad()
def _states(codec: Codec, observed: Tensor) -> Tensor:
    device = next(codec.parameters()).device
    return torch.cat([codec.encode(part.to(device)).cpu() for part in observed.split(1024)])
