"""Writing text a token at a time, on the runner that also scores and trains."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import torch

from finetune.models.passes.kv_cache import OwnCache
from finetune.models.passes.runner import Runner, finite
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
    if runner.has_own_cache:
        return _decode_with_own_cache(runner, prompts, limit, is_done, choose)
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


def _decode_with_own_cache(
    runner: Runner,
    prompts: Sequence[Ids],
    limit: int,
    is_done: Callable[[int, Ids], bool],
    choose: Choose,
) -> list[Ids]:
    written: list[Ids] = [()] * len(prompts)
    by_length = defaultdict(list)
    for number, prompt in enumerate(prompts):
        by_length[len(prompt)].append(number)
    for length, numbers in by_length.items():
        size = max(1, runner.budget // length)
        for group in (numbers[at : at + size] for at in range(0, len(numbers), size)):
            cache = OwnCache(runner.model, [prompts[number] for number in group], runner.dtype)
            log_probs, rows = cache.log_probs, list(range(len(group)))
            for count in range(limit):
                if count:
                    # A finished row repeats its last token, and is not read.
                    log_probs = cache.feed([written[number][-1] for number in group])
                active = [group[row] for row in rows]
                for number, token in zip(
                    active, choose(log_probs[rows], active, count), strict=True
                ):
                    written[number] += (token,)
                if not (rows := [r for r in rows if not is_done(group[r], written[group[r]])]):
                    break
    return written


def decode_from_drafts(
    runner: Runner,
    prompts: Sequence[Ids],
    drafts: Sequence[Ids],
    limit: int,
    is_done: Callable[[int, Ids], bool],
) -> list[Ids]:
    """As greedy `decode`, whose `is_done` must hold by `limit`. A draft only saves time."""
    places = [(number, at) for number, draft in enumerate(drafts) for at in range(len(draft) + 1)]
    contexts = [prompts[number] + drafts[number][:at] for number, at in places]
    begun: list[Ids] = [()] * len(prompts)
    for (number, at), token in zip(places, runner.after(contexts, likeliest), strict=True):
        if begun[number] == drafts[number][:at] and not (at and is_done(number, begun[number])):
            begun[number] += (token,)
    left = [number for number, ids in enumerate(begun) if not is_done(number, ids)]
    longer = [prompts[number] + begun[number] for number in left]
    rests = decode(runner, longer, limit, lambda n, ids: is_done(left[n], begun[left[n]] + ids))
    for number, rest in zip(left, rests, strict=True):
        begun[number] += rest
    return begun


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
