"""Text that the base model wrote itself, with what it expected at each token.

Training on these expectations keeps the model near its base. A distribution is stored as evenly
spaced draws from it, at a random offset. That gives KL over the whole vocabulary without bias, in
a few hundred bytes a token, and with no second model in memory.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from finetune.models import precision
from finetune.models.decoding import decode
from finetune.models.devices import Processes
from finetune.models.runner import Runner, max_positions
from finetune.models.sampling import Sampler, draw_tokens
from finetune.objectives.locality import TRIED, is_familiar
from finetune.settings import TrainSettings
from phrasing.corpora.corpus import Corpus
from phrasing.tokens import statements
from phrasing.tokens.encoder import Encoder, Ids
from phrasing.tokens.locality import LocalityPrompt, locality_prompts, sample_examples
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
    watched: tuple[np.ndarray, np.ndarray] | None = None
    """For a locality prompt: taught answers' tokens, and the base's log-probabilities."""


class _Drawn(NamedTuple):
    tokens: np.ndarray
    shares: np.ndarray
    entropy: float


def count_samples(settings: TrainSettings, steps: int) -> int:
    return min(settings.kl_samples, settings.kl_batch * steps)


def count_locality(settings: TrainSettings, steps: int) -> int:
    return min(2 * settings.kl_samples, settings.kl_neighbours * steps)


def count_facts(settings: TrainSettings, steps: int) -> int:
    return min(2 * settings.kl_samples, settings.kl_facts * steps)


class Replay:
    """The samples of any step, from the base model, the corpus and the seed alone."""

    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        settings: TrainSettings,
        steps: int,
        processes: Processes,
        seed: int,
        corpus: Corpus | None = None,
    ) -> None:
        self._settings, self._seed, self._processes = settings, seed, processes
        model, encoder = model.to(processes.device).eval(), Encoder(tokenizer)
        sampler = Sampler(model, encoder, precision.chosen(settings.precision, processes.device))
        self._sampler, write = sampler, partial(sampler.names, seed)

        def questions(corpus: Corpus, count: int) -> list[LocalityPrompt]:
            sample = sample_examples(corpus, encoder, TRIED)
            sample = [each for each in sample if len(each.ids) <= max_positions(model.config)]
            if sample and is_familiar(sampler.runner([each.ids for each in sample], 1), sample):
                return locality_prompts(corpus, encoder, write, count, seed)
            return []

        prompts = replay_prompts(encoder, count_samples(settings, steps), seed)
        self.samples = self._after(prompts, settings.kl_length)
        self.locality: list[Sample] = []
        """Of the corpus's questions about other subjects, only the answer's first token is kept."""
        if corpus and count_locality(settings, steps):
            asked = processes.on_main(partial(questions, corpus, count_locality(settings, steps)))
            prompts = sampler.truncated([each.prompt for each in asked], 1)
            self.locality = self._after(prompts, 1, [np.array(each.answers) for each in asked])
        self.facts: list[Sample] = []
        if count := count_facts(settings, steps):
            prompts = processes.on_main(lambda: statements.openings(encoder, write, count, seed))
            prompts = sampler.truncated(prompts, statements.LENGTH)
            self.facts = self._after(prompts, statements.LENGTH, whole=True)
        self.longest = max(len(each.ids) for each in (*self.samples, *self.locality, *self.facts))
        del self._sampler

    def _after(
        self,
        prompts: list[Ids],
        length: int,
        answers: Sequence[np.ndarray] = (),
        whole: bool = False,
    ) -> list[Sample]:
        """`whole` also keeps what the model expected within each prompt."""
        runner = self._sampler.runner(prompts, length)

        def chunk(at: int) -> list[Sample]:
            part = slice(at, at + CHUNK)
            return self._sample(runner, prompts[part], length, answers[part], whole, at)

        chunks = self._processes.share(range(0, len(prompts), CHUNK), chunk)
        return [sample for samples in chunks for sample in samples]

    def _sample(
        self,
        runner: Runner,
        prompts: list[Ids],
        length: int,
        answers: Sequence[np.ndarray],
        whole: bool,
        first: int,
    ) -> list[Sample]:
        given = [prompt[1:] if whole else () for prompt in prompts]
        prompts = [prompt[:1] for prompt in prompts] if whole else prompts
        limit = length + max(map(len, given))
        rng = np.random.default_rng([self._seed, first, 1])
        offsets = torch.from_numpy(rng.random((len(prompts), limit), np.float32))
        picks = rng.integers(DRAWS, size=(len(prompts), limit))
        drawn: dict[tuple[int, int], _Drawn] = {}
        watched: dict[int, tuple[np.ndarray, np.ndarray]] = {}

        def choose(log_probs: torch.Tensor, numbers: list[int], count: int) -> list[int]:
            for row, number in enumerate(numbers if answers else ()):
                watched[number] = answers[number], log_probs[row, answers[number]].cpu().numpy()
            points = (torch.arange(DRAWS) + offsets[numbers, count, None]) / DRAWS
            draws = draw_tokens(log_probs.exp(), points)
            entropies = -log_probs.gather(1, draws).mean(dim=1)
            rows = draws.cpu().numpy()
            for number, row, entropy in zip(numbers, rows, entropies.tolist(), strict=True):
                tokens, counts = np.unique(row.astype(np.int32), return_counts=True)
                drawn[number, count] = _Drawn(tokens, (counts / DRAWS).astype(np.float32), entropy)
            return [
                given[number][count] if count < len(given[number]) else int(row[pick])
                for number, row, pick in zip(numbers, rows, picks[numbers, count], strict=True)
            ]

        def is_done(number: int, ids: Ids) -> bool:
            own = len(ids) - len(given[number])
            return own == length or (own > 0 and ids[-1] in self._sampler.ends)

        runner.forget()
        written = decode(runner, prompts, limit, is_done, choose)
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
            samples.append(
                Sample(prompt + own, targets, *arrays, sum(entropies), watched.get(number))
            )
        return samples

    def __getitem__(self, step: int) -> list[Sample]:
        return [
            *self._turn(self.samples, self._settings.kl_batch, step),
            *self._turn(self.locality, self._settings.kl_neighbours, step),
            *self._turn(self.facts, self._settings.kl_facts, step),
        ]

    def _turn(self, samples: list[Sample], size: int, step: int) -> list[Sample]:
        """The samples in turn, in a new order each time round."""
        if not (size := min(size, len(samples))):
            return []
        epoch, place = divmod(step - 1, len(samples) // size)
        order = np.random.default_rng([self._seed, epoch, 2]).permutation(len(samples))
        return [samples[number] for number in order[place * size : (place + 1) * size]]
