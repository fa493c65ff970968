"""Text that a base model writes itself: replies, free text, and the ends of statements of fact."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from finetune.gauss_newton.matrices import Text
from finetune.models.decoding import decode, end_tokens
from finetune.models.runner import finite, max_positions
from finetune.models.selfcheck import checked_runner
from finetune.objectives.strangers import write_lines
from phrasing.tokens import statements
from phrasing.tokens.anchors import own_start
from phrasing.tokens.encoder import Encoder, Ids
from phrasing.tokens.neighbours import NAME_TOKENS
from phrasing.tokens.prompts import replay_prompts

REPLIES, REPLY_TOKENS = 192, 24
STATEMENTS, STATEMENT_TOKENS = 512, 4
_CHUNK = 64


class Writer:
    """Goes on from prompts, a chunk at a time, so that progress can be shown."""

    def __init__(self, model: Any, encoder: Encoder) -> None:
        self._model, self._encoder = model, encoder
        self.ends = end_tokens(model, encoder)

    def fitting(self, prompts: Sequence[Ids], length: int) -> list[Ids]:
        """The prompts, cut at the front where `length` more tokens would not fit the model."""
        most = max(max_positions(self._model.config) - length, 2)
        return [prompt[-most:] for prompt in prompts]

    def _runner(self, prompts: Sequence[Ids], length: int) -> Any:
        longest = max(map(len, prompts)) + length - 1
        return checked_runner(self._model, "cached-trie", longest)

    def lines(self, seed: int, prompts: Sequence[Ids]) -> list[str]:
        """The name with which the model goes on with each list of names."""
        prompts = self.fitting(prompts, NAME_TOKENS)
        return write_lines(
            self._runner(prompts, NAME_TOKENS), self._encoder, self.ends, seed, prompts
        )

    def samples(
        self, prompts: Sequence[Ids], length: int, done: Callable[[int], None]
    ) -> list[Ids]:
        rng, runner, written = np.random.default_rng(0), self._runner(prompts, length), []

        def draw(log_probs: torch.Tensor, *_: object) -> list[int]:
            below = log_probs.exp_().cumsum_(dim=1)
            points = torch.from_numpy(rng.random((len(below), 1), np.float32)).to(below.device)
            return torch.searchsorted(below, points * finite(below[:, -1:]))[:, 0].tolist()

        for at in range(0, len(prompts), _CHUNK):
            runner.forget()
            chunk = prompts[at : at + _CHUNK]
            written += decode(runner, chunk, length, lambda _, ids: ids[-1] in self.ends, draw)
            done(len(written))
        return written


def write_texts(
    model: Any, encoder: Encoder, progress: Callable[[int, int, str], None]
) -> list[Text]:
    """They depend on the model alone, so that every run can share them."""
    writer, total = Writer(model, encoder), REPLIES + STATEMENTS
    progress(0, total, "")
    asked = writer.fitting(replay_prompts(encoder, REPLIES, 0), REPLY_TOKENS)
    replies = writer.samples(asked, REPLY_TOKENS, lambda done: progress(done, total, ""))
    openings = statements.openings(encoder, lambda lists: writer.lines(0, lists), STATEMENTS, 0)
    openings = writer.fitting(openings, STATEMENT_TOKENS)
    ends = writer.samples(
        openings, STATEMENT_TOKENS, lambda done: progress(REPLIES + done, total, "")
    )
    # Labels are drawn at every token, and not only at those that the model wrote.
    texts = []
    for prompt, own in zip([*asked, *openings], [*replies, *ends], strict=True):
        start = own_start(encoder, prompt)
        texts.append(Text(prompt + own, start, range(start, len(prompt + own))))
    return texts
