"""Text that the base model wrote itself, with what it expected at each token.

Training on these expectations keeps the model near its base. A distribution is stored as evenly
spaced draws from it, at a random offset. That gives KL over the whole vocabulary without bias, in
a few hundred bytes a token, and with no second model in memory.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from finetune.models.decoding import decode, end_tokens
from finetune.models.devices import Processes
from finetune.models.runner import Runner, finite
from finetune.models.selfcheck import checked_runner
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
        encoder = Encoder(tokenizer)
        self._ends = end_tokens(model, encoder)
        prompts = replay_prompts(encoder, count_samples(settings, steps), seed)
        longest = max(map(len, prompts)) + settings.kl_length - 1
        runner = checked_runner(model.to(processes.device).eval(), "cached-trie", longest)

        def work() -> dict[int, list[Sample]]:
            starts = range(0, len(prompts), CHUNK)[processes.rank :: processes.count]
            return {at: self._sample(runner, prompts[at : at + CHUNK], at) for at in starts}

        chunks = {at: chunk for part in processes.on_each(work) for at, chunk in part.items()}
        self.samples = [sample for at in sorted(chunks) for sample in chunks[at]]
        self.longest = max(len(sample.ids) for sample in self.samples)

    def _sample(self, runner: Runner, prompts: list[Ids], first: int) -> list[Sample]:
        length, rng = self._settings.kl_length, np.random.default_rng([self._seed, first, 1])
        offsets = torch.from_numpy(rng.random((len(prompts), length), np.float32))
        picks = rng.integers(DRAWS, size=(len(prompts), length))
        drawn: dict[tuple[int, int], _Drawn] = {}

        def choose(log_probs: torch.Tensor, numbers: list[int], count: int) -> list[int]:
            below = log_probs.exp().cumsum_(dim=1)
            points = (torch.arange(DRAWS) + offsets[numbers, count, None]) / DRAWS
            draws = torch.searchsorted(below, points.to(below.device) * finite(below[:, -1:]))
            entropies = -log_probs.gather(1, draws).mean(dim=1)
            rows = draws.cpu().numpy()
            for number, row, entropy in zip(numbers, rows, entropies.tolist(), strict=True):
                tokens, counts = np.unique(row.astype(np.int32), return_counts=True)
                drawn[number, count] = _Drawn(tokens, (counts / DRAWS).astype(np.float32), entropy)
            return rows[np.arange(len(rows)), picks[numbers, count]].tolist()

        runner.forget()
        written = decode(runner, prompts, length, lambda _, ids: ids[-1] in self._ends, choose)
        samples = []
        for number, (prompt, own) in enumerate(zip(prompts, written, strict=True)):
            tokens, shares, entropies = zip(
                *(drawn[number, n] for n in range(len(own))), strict=True
            )
            targets = (False,) * len(prompt) + (True,) * len(own)
            arrays = (
                np.array(list(map(len, tokens))),
                np.concatenate(tokens),
                np.concatenate(shares),
            )
            samples.append(Sample(prompt + own, targets, *arrays, sum(entropies)))
        return samples

    def __getitem__(self, step: int) -> list[Sample]:
        """The samples in turn, in a new order each time round."""
        total = len(self.samples)
        size = min(self._settings.kl_batch, total)
        epoch, place = divmod(step - 1, total // size)
        order = np.random.default_rng([self._seed, epoch, 2]).permutation(total)
        return [self.samples[number] for number in order[place * size : (place + 1) * size]]
