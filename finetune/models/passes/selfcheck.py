"""Choosing a model's layout by trying it: an unknown architecture may be slow, but not wrong."""

import functools
import inspect
import random
from typing import Any

import numpy as np
import torch

from finetune.models.devices import is_out_of_memory
from finetune.models.passes.kv_cache import OwnCache
from finetune.models.passes.runner import Layout, Runner, max_positions, sliding_window
from kg.common.errors import InputError, first_line, log
from phrasing.tokens.encoder import Ids

_SLOWER: dict[Layout, Layout] = {"cached-trie": "trie", "trie": "rows"}


def checked_runner(
    model: Any, best: Layout, longest: int, precision: str = "fp32", budget: int | None = None
) -> Runner:
    """A runner with the fastest layout, up to `best`, that equals plain rows on this model.

    `longest` is the most tokens in any sequence that it will be given.
    """
    config = model.config.get_text_config()
    if (limit := max_positions(config)) < longest:
        raise InputError(f"a sentence has {longest} tokens, but the model takes at most {limit}")
    window = sliding_window(config)
    length = min(longest, window + 4) if window and longest > window else min(longest, 8)
    was_training = model.training
    model.eval()
    try:
        trial = _Trial(model, max(length - (length % 32 == 1), 4))
        # Rows are what a recurrent model from scratch is built for, so they need no notice.
        built_for_rows = getattr(config, "from_scratch", False) and _known_obstacle(model)
        layout = "rows" if built_for_rows else best
        while layout != "rows" and (cause := _known_obstacle(model) or trial.fault(layout)):
            layout = _SLOWER[layout]
            if layout == "rows" or not _known_obstacle(model):
                _notice(f"{config.model_type}: {cause}; using the slower layout {layout!r}.")
        runner = Runner(model, layout, precision, budget)
        lacks_our_cache = best == "cached-trie" and layout != "cached-trie"
        runner.has_own_cache = lacks_our_cache and trial.own_cache_works()
    finally:
        model.train(was_training)
    return runner


@functools.cache
def _notice(text: str) -> None:
    log.warning(text)


def _known_obstacle(model: Any) -> str | None:
    config = model.config.get_text_config()
    kinds = set(getattr(config, "layer_types", None) or ())
    if getattr(model, "_is_stateful", False) or kinds - {"full_attention", "sliding_attention"}:
        return "it has layers that a tree mask cannot steer"
    # Trying it would index out of bounds, and on CUDA that ends the whole process.
    if "flash" in str(getattr(config, "_attn_implementation", "")):
        return "flash attention takes no tree mask"
    # GPT-Neo: a few short rows would not show this one.
    if "local" in getattr(config, "attention_layers", ()):
        return "its attention window counts columns, not positions"
    return None


class _Trial:
    """Three sequences, two of which share a prefix, and what the model alone makes of them."""

    def __init__(self, model: Any, length: int) -> None:
        self._model = model
        size = model.config.get_text_config().vocab_size
        rng = random.Random(0)

        def draw(first: int, count: int) -> Ids:
            return (first, *(rng.randrange(size) for _ in range(count - 1)))

        low, middle, high = size // 4, size // 2, size - 1 - size // 4
        stem = draw(middle, 2)
        # In sorted order, which is their order in a row.
        self._sequences = [draw(low, length), stem + draw(low, length - 2)]
        self._sequences.append(stem + draw(high, length - 2))
        self._other = [draw(low, length), stem + draw(low, length - 2), self._sequences[2]]
        self._tokens = np.array(rng.sample(range(size), min(size, 256)))

        device = model.get_input_embeddings().weight.device
        with torch.no_grad():
            ids = torch.tensor(self._sequences, device=device)
            places = torch.tensor([1, length - 2, length - 1], device=device)
            # Past a sliding window, the logits of every place would be 1.6 GB for Gemma.
            if "logits_to_keep" in inspect.signature(model.forward).parameters:
                logits = model(input_ids=ids, use_cache=False, logits_to_keep=places).logits
            else:
                logits = model(input_ids=ids, use_cache=False).logits[:, places]
        plain = logits.float().log_softmax(-1).cpu().numpy()[..., self._tokens]
        if not np.isfinite(plain).all():
            raise InputError("the model gave a non-finite score: its weights are damaged")
        # Rounding grows with how far apart the model's scores lie.
        self._tolerance = 1e-6 + 5e-3 * float(plain.std(axis=-1).mean())
        if np.abs(plain[1, 0] - plain[2, 0]).mean() > self._tolerance / 10:
            raise InputError("the model is not causal: its predictions depend on later tokens")
        self._plain = plain[:, 1:]

    def _scores(self, layout: Layout, sequences: list[Ids]) -> np.ndarray:
        runner = Runner(self._model, layout, budget=3 * len(sequences[0]))
        steps = [[ids[:-1] for ids in sequences], sequences]
        return np.stack([runner.next_log_probs(step, [self._tokens] * 3) for step in steps], axis=1)

    def fault(self, layout: Layout) -> str | None:
        try:
            scores, beside = (self._scores(layout, s) for s in (self._sequences, self._other))
        except Exception as error:  # Models reject what they do not support in every way.
            if is_out_of_memory(error):
                raise
            return f"the layout {layout!r} fails on it ({first_line(error)})"
        if np.abs(scores - self._plain).mean(axis=-1).max() > self._tolerance:
            return f"the layout {layout!r} gives other scores than plain rows"
        # A leak can be too faint to show above at first, and grow in training. With the same
        # shapes, not one bit may differ, unless tokens are regrouped by expert.
        routed = any("expert" in name for name, _ in self._model.named_modules())
        if np.abs(scores[2] - beside[2]).mean() > (self._tolerance / 10 if routed else 0):
            return f"in the layout {layout!r} one sentence affects another"
        return None

    def own_cache_works(self) -> bool:
        """Whether the model's own cache gives the plain scores, a token at a time."""
        try:
            stream = OwnCache(self._model, [ids[:-2] for ids in self._sequences])
            steps = [stream.feed([ids[at] for ids in self._sequences]) for at in (-2, -1)]
        except Exception as error:
            if is_out_of_memory(error):
                raise
            return False
        scores = torch.stack(steps, dim=1).cpu().numpy()[..., self._tokens]
        return bool(np.abs(scores - self._plain).mean(axis=-1).max() <= self._tolerance)
