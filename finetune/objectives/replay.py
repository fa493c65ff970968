"""Text that the base model wrote itself, with what it expected at each token.

Training on these expectations keeps the model near its base. A distribution is stored as evenly
spaced draws from it, at a random offset. That gives KL over the whole vocabulary without bias, in
a few hundred bytes a token, and with no second model in memory.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from finetune.models.devices import Processes
from finetune.models.passes import precision
from finetune.models.passes.decoding import decode
from finetune.models.passes.runner import Runner
from finetune.models.passes.sampling import Sampler, draw_tokens
from finetune.settings import TrainSettings
from phrasing.tokens.encoder import Encoder, Ids
from phrasing.tokens.prompts import replay_prompts

DRAWS = 1024
"""A power of two, so that shares add exactly."""
# Prompts go to processes in fixed chunks, so that the number of processes changes no sample.
CHUNK = 128


@dataclass(frozen=True, eq=False)
class Sample:
    ids: Ids
    targets: tuple[bool, ...]
    """Which tokens the model wrote. The others are its prompt."""
    sizes: np.ndarray
    """For each written token, how many of `tokens` and `shares` stand for its distribution."""
    tokens: np.ndarray
    shares: np.ndarray
    entropy: float
    """The base model's own loss on those."""


class _Drawn(NamedTuple):
    tokens: np.ndarray
    shares: np.ndarray
    entropy: float


def count_samples(settings: TrainSettings, steps: int) -> int:
    return min(settings.kl_samples, settings.kl_batch * steps)


class Replay:
    """The samples of any step, from the base model and the seed alone."""

    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        settings: TrainSettings,
        steps: int,
        processes: Processes,
        seed: int,
    ) -> None:
        self._settings, self._seed = settings, seed
        model, encoder = model.to(processes.device).eval(), Encoder(tokenizer)
        sampler = Sampler(model, encoder, precision.chosen(settings.precision, processes.device))
        prompts, length = (
            replay_prompts(encoder, count_samples(settings, steps), seed),
            settings.kl_length,
        )
        runner = sampler.runner(prompts, length)

        def chunk(at: int) -> list[Sample]:
            return self._sample(runner, prompts[at : at + CHUNK], sampler.ends, at)

        chunks = processes.share(range(0, len(prompts), CHUNK), chunk)
        self.samples = [sample for samples in chunks for sample in samples]
        self.longest = max(len(each.ids) for each in self.samples)

    def _sample(
        self, runner: Runner, prompts: list[Ids], ends: set[int], first: int
    ) -> list[Sample]:
        limit, rng = self._settings.kl_length, np.random.default_rng([self._seed, first, 1])
        offsets = torch.from_numpy(rng.random((len(prompts), limit), np.float32))
        picks = rng.integers(DRAWS, size=(len(prompts), limit))
        drawn: dict[tuple[int, int], _Drawn] = {}

        def choose(log_probs: torch.Tensor, numbers: list[int], count: int) -> list[int]:
            points = (torch.arange(DRAWS) + offsets[numbers, count, None]) / DRAWS
            draws = draw_tokens(log_probs.exp(), points)
            entropies = -log_probs.gather(1, draws).mean(dim=1)
            rows = draws.cpu().numpy()
            for number, row, entropy in zip(numbers, rows, entropies.tolist(), strict=True):
                tokens, counts = np.unique(row.astype(np.int32), return_counts=True)
                drawn[number, count] = _Drawn(tokens, (counts / DRAWS).astype(np.float32), entropy)
            return [int(row[pick]) for row, pick in zip(rows, picks[numbers, count], strict=True)]

        runner.forget()
        written = decode(runner, prompts, limit, lambda _, ids: ids[-1] in ends, choose)
        samples = []
        for number, (prompt, own) in enumerate(zip(prompts, written, strict=True)):
            tokens, shares, entropies = zip(
                *(drawn[number, n] for n in range(len(own))), strict=True
            )
            targets = (False,) * len(prompt) + (True,) * len(own)
            sizes = np.array(list(map(len, tokens)))
            arrays = sizes, np.concatenate(tokens), np.concatenate(shares)
            samples.append(Sample(prompt + own, targets, *arrays, sum(entropies)))
        return samples

    def __getitem__(self, step: int) -> list[Sample]:
        """The samples in turn, in a new order each time round."""
        samples, size = self.samples, min(self._settings.kl_batch, len(self.samples))
        epoch, place = divmod(step - 1, len(samples) // size)
        order = np.random.default_rng([self._seed, epoch, 2]).permutation(len(samples))
        return [samples[number] for number in order[place * size : (place + 1) * size]]
