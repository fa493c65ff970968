"""Text that a base model writes itself: replies, free text, and the ends of statements of fact."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch

from finetune.gauss_newton.matrices import Text
from finetune.models.passes.decoding import decode
from finetune.models.passes.sampling import Sampler, draw_tokens
from phrasing.tokens import statements
from phrasing.tokens.anchors import own_start
from phrasing.tokens.encoder import Encoder, Ids
from phrasing.tokens.prompts import replay_prompts

REPLIES, REPLY_TOKENS = 192, 24
STATEMENTS, STATEMENT_TOKENS = 512, 4
_CHUNK = 64


def write_texts(
    sampler: Sampler, encoder: Encoder, progress: Callable[[int, int, str], None]
) -> list[Text]:
    """They depend on the model alone, so that every run can share them."""
    texts: list[Text] = []

    def go_on(prompts: Sequence[Ids], length: int) -> None:
        prompts = sampler.truncated(prompts, length)
        rng, runner = np.random.default_rng(0), sampler.runner(prompts, length)

        def draw(log_probs: torch.Tensor, *_: object) -> list[int]:
            points = rng.random((len(log_probs), 1), np.float32)
            return draw_tokens(log_probs.exp_(), points)[:, 0].tolist()

        for at in range(0, len(prompts), _CHUNK):
            progress(len(texts), REPLIES + STATEMENTS, "")
            runner.forget()
            chunk = prompts[at : at + _CHUNK]
            written = decode(runner, chunk, length, lambda _, ids: ids[-1] in sampler.ends, draw)
            for prompt, own in zip(chunk, written, strict=True):
                # Labels are drawn at every token, and not only at those that the model wrote.
                start = own_start(encoder, prompt)
                texts.append(Text(prompt + own, start, range(start, len(prompt + own))))

    go_on(replay_prompts(encoder, REPLIES, 0), REPLY_TOKENS)
    go_on(statements.openings(encoder, partial(sampler.names, 0), STATEMENTS, 0), STATEMENT_TOKENS)
    progress(REPLIES + STATEMENTS, REPLIES + STATEMENTS, "")
    return texts
