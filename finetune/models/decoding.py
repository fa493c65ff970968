"""Writing text a token at a time, on the runner that also scores and trains."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from finetune.models.runner import Runner, finite
from phrasing.corpora import chat
from phrasing.tokens.encoder import Encoder, Ids

Choose = Callable[[torch.Tensor, list[int], int], Sequence[int]]
"""Takes log-probabilities [K, V], the number of each row's prompt, and how many tokens each has
been given. Gives each row's next token."""


def likeliest(log_probs: torch.Tensor, *_: object) -> list[int]:
    best = log_probs.max(dim=1)
    finite(best.values)
    return best.indices.tolist()


def decode(
    runner: Runner,
    prompts: Sequence[Ids],
    limit: int,
    is_done: Callable[[int, Ids], bool],
    choose: Choose = likeliest,
) -> list[Ids]:
    """Up to `limit` tokens after each prompt. `is_done` takes its number and its tokens so far."""
    written: list[Ids] = [()] * len(prompts)
    # So many at a time that all their keys and values can stay stored.
    size = max(1, runner.capacity // (max(map(len, prompts), default=0) + limit))
    for start in range(0, len(prompts), size):
        if start:
            runner.forget()
        active = list(range(len(prompts))[start : start + size])
        for count in range(limit):
            tokens = _next_tokens(runner, prompts, written, active, count, choose)
            for number, token in zip(active, tokens, strict=True):
                written[number] += (token,)
            if not (active := [n for n in active if not is_done(n, written[n])]):
                break
    return written


def _next_tokens(
    runner: Runner,
    prompts: Sequence[Ids],
    written: Sequence[Ids],
    active: list[int],
    count: int,
    choose: Choose,
) -> list[int]:
    return runner.after(
        [prompts[number] + written[number] for number in active],
        lambda log_probs, rows: choose(log_probs, [active[row] for row in rows], count),
    )


def end_tokens(model: Any, encoder: Encoder) -> set[int]:
    """The tokens that end a text, or a turn of a conversation."""
    tokenizer = encoder.tokenizer
    own = getattr(getattr(model, "generation_config", None), "eos_token_id", None)
    found = {tokenizer.eos_token_id, *(own if isinstance(own, list) else [own])}
    if chat.has_template(tokenizer):
        closing = tokenizer(chat.end_of_turn(tokenizer), add_special_tokens=False)["input_ids"]
        found |= encoder.special_ids.intersection(closing[:1])
    return found - {None}
