"""Running a causal language model on rows of a trie.

Shapes: B rows, W tokens a row, K places whose next token is asked about, V vocabulary.
"""

import gc
import inspect
import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any, Literal, TypeVar

import numpy as np
import torch

from finetune.models.devices import is_out_of_memory
from finetune.models.passes.kv_cache import KVCache, PassCache
from finetune.models.passes.products import can_slice, quick_products, sliced_log_probs
from kg.common.errors import InputError, log
from phrasing.tokens.encoder import Ids
from phrasing.tokens.packing import Grid, Row, Sharing, lay_out, passes, rounded

Layout = Literal["rows", "trie", "cached-trie"]
T = TypeVar("T")
Places = Sequence[tuple[int, int]]
Read = Callable[[torch.Tensor, list[int]], Sequence[T]]
"""Takes log-probabilities [K, V] and the number of each row's context. Gives a result for each."""
_Work = Callable[[Sequence[Row], Places, list[int]], Sequence[T]]


class Runner:
    """Make one through `selfcheck.checked_runner`, which picks a safe layout."""

    def __init__(
        self, model: Any, layout: Layout, precision: str = "fp32", budget: int | None = None
    ) -> None:
        self.model = model
        self.forward = model
        """What is called: a distributed wrapper takes the model's place here."""
        self.layout = layout
        self.dtype = torch.bfloat16 if precision == "bf16" else torch.float32
        self.device: torch.device = model.get_input_embeddings().weight.device
        self._config = model.config.get_text_config()
        self.budget = budget or default_budget(self._config, self.device.type)
        """The most tokens in one forward pass."""
        self.few_shapes = self.device.type != "cpu"
        """Whether to pad passes to a few sizes, as cuDNN and MPS make a plan for each new one."""
        self.has_own_cache = False
        """Whether replies can be decoded with the model's own cache, as no trie is stored."""
        self._slices = precision == "fp32" and can_slice(model.get_output_embeddings())
        self._store = KVCache(0)
        plain = model.get_base_model() if hasattr(model, "get_base_model") else model
        has_cache = "cache" in inspect.signature(plain.forward).parameters
        self._cache_argument = "cache" if has_cache else "past_key_values"

    def lay_out(self, sequences: Sequence[Ids], sharing: Sharing | None = None) -> list[Row]:
        if self.layout == "rows":
            return lay_out(sequences, None, sharing=sharing)
        # Attention is then a small share of the work: W / 6d, against the dense layers.
        hidden = self.model.get_input_embeddings().weight.shape[1]
        width = 48 if self.layout == "cached-trie" else min(max(hidden // 2, 64), 512)
        return lay_out(sequences, min(width, self.budget), self._store.slots, sharing)

    def logits(self, rows: Sequence[Row], places: Places) -> torch.Tensor:
        """[K, V] in fp32: the logits after each (row, column)."""
        return self._pass(rows, places, lambda states: states)

    def _pass(
        self, rows: Sequence[Row], places: Places, narrow: Callable[[torch.Tensor], torch.Tensor]
    ) -> torch.Tensor:
        """The output layer gets what `narrow` makes of the places' last states."""
        grid = self.grid(rows)
        inputs: dict[str, Any] = {"input_ids": self._tensor(grid.tokens), "use_cache": False}
        if self.layout == "rows":
            inputs["attention_mask"] = self._tensor(grid.real()).long()
        else:
            inputs["attention_mask"] = self._masks(grid)
            inputs["position_ids"] = self._tensor(grid.positions[:, grid.past :])
        cache = None
        if self._store.capacity:
            cache = PassCache(self._store, grid, self.device)
            inputs.update({self._cache_argument: cache, "use_cache": True})

        # A hook, as `logits_to_keep` would keep the same columns of every row. Either way the
        # model's own forward runs, with its gradient sync and its soft-capping.
        wanted = self._tensor(np.array([row * grid.width + column for row, column in places]))
        selected = False

        def select(_: Any, arguments: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, ...] | None:
            nonlocal selected
            if selected or not arguments or arguments[0].shape[:-1] != grid.tokens.shape:
                return None
            selected = True
            return narrow(arguments[0].flatten(0, 1).index_select(0, wanted))[None], *arguments[1:]

        head = self.model.get_output_embeddings() or torch.nn.Identity()
        mixed = self.dtype != torch.float32
        with (
            head.register_forward_pre_hook(select),
            torch.autocast(self.device.type, torch.bfloat16, enabled=mixed),
        ):
            logits = self.forward(**inputs).logits.flatten(0, 1)
        if cache is not None:
            cache.commit()
        return (logits if selected else logits.index_select(0, wanted)).float()

    def grid(self, rows: Sequence[Row]) -> Grid:
        width, past = max(len(row.new) for row in rows), max(len(row.stored) for row in rows)
        if self.few_shapes:
            rows = [*rows, *[rows[-1]] * (rounded(len(rows)) - len(rows))]
            width, past = rounded(width, 8), rounded(past, 8)
        elif width % 32 == 1 and width > 1 and not torch.is_grad_enabled():
            # With one key-value head, torch's memory-efficient attention gives the last token of
            # such a row another's mask (pytorch#191937).
            width += 1
        most = max_positions(self._config) if self.layout == "rows" else width
        return Grid(rows, min(width, most), past)

    def _tensor(self, array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(np.ascontiguousarray(array)).to(self.device)

    def _masks(self, grid: Grid) -> torch.Tensor | dict[str, torch.Tensor]:
        def additive(visible: np.ndarray) -> torch.Tensor:
            # Eager attention adds the mask to its scores, so booleans would mask nothing.
            mask = torch.zeros(visible.shape, dtype=self.dtype, device=self.device)
            return mask.masked_fill_(~self._tensor(visible), torch.finfo(self.dtype).min)[:, None]

        visible, window = grid.visible(), sliding_window(self._config)
        if window is None or grid.positions.max() < window:
            return additive(visible)
        # A custom mask is used as it is, so it must carry the window, counted in positions.
        distance = grid.positions[:, grid.past :, None] - grid.positions[:, None, :]
        near = additive(visible & (distance < window))
        if not getattr(self._config, "layer_types", None):
            return near
        return {"full_attention": additive(visible), "sliding_attention": near}

    def shrink(self, error: Exception) -> None:
        """Halve the budget if `error` is a lack of memory. Raise it if it is anything else."""
        if not is_out_of_memory(error):
            raise error
        if self.budget == 1:
            raise InputError(
                "out of memory, even with one sentence at a time; use a smaller model, --lora, "
                "or --set gradient_checkpointing=true"
            ) from None
        error.__traceback__ = None  # Its frames hold the tensors of the pass that failed.
        self.budget //= 2
        self._store = KVCache(0)
        gc.collect()
        torch.cuda.empty_cache()
        log.warning(f"Out of memory; going on with {self.budget} tokens a pass.")

    def forget(self) -> None:
        """Drop the stored nodes."""
        self._store.slots.clear()

    @property
    def capacity(self) -> int:
        """How many nodes can be stored."""
        return max(4 * self.budget, min(16 * self.budget, 8192))

    def next_log_probs(
        self, contexts: Sequence[Ids], tokens: Sequence[np.ndarray]
    ) -> list[np.ndarray]:
        """For each context, the log-probabilities that its `tokens` come next."""

        def pick(rows: Sequence[Row], places: Places, numbers: list[int]) -> list[np.ndarray]:
            counts = [len(tokens[number]) for number in numbers]
            where = np.repeat(np.arange(len(numbers)), counts)
            which = np.concatenate([tokens[number] for number in numbers])
            if self._slices and (states := self._states(rows, places)) is not None:
                found = sliced_log_probs(self.model.get_output_embeddings(), states, where, which)
            else:
                found = self._log_probs(rows, places)[self._tensor(where), self._tensor(which)]
            values = finite(found).cpu().numpy().astype(np.float64)
            return np.split(values, np.cumsum(counts)[:-1])

        return self._each(contexts, pick)

    def after(self, contexts: Sequence[Ids], read: Read[T]) -> list[T]:
        """What `read` makes of the distribution after each context."""
        return self._each(
            contexts, lambda rows, at, numbers: read(self._log_probs(rows, at), numbers)
        )

    def _log_probs(self, rows: Sequence[Row], places: Places) -> torch.Tensor:
        logits = self.logits(rows, places)
        # In place: the logits are by far the largest tensor of a pass.
        return torch.log_softmax(logits, 1, out=logits)

    def _states(self, rows: Sequence[Row], places: Places) -> torch.Tensor | None:
        """The output layer's inputs, unless the model caps or scales what that layer gives."""
        seen: list[torch.Tensor] = []

        def first(states: torch.Tensor) -> torch.Tensor:
            seen.append(states)
            return states[:1]

        with self.model.get_output_embeddings().register_forward_hook(
            lambda _, __, given: seen.append(given.flatten(0, -2).clone()), prepend=True
        ):
            logits = self._pass(rows, places, first)
        self._slices = len(seen) == 2 and torch.equal(seen[1], logits)
        return seen[0] if self._slices else None

    @torch.no_grad()
    def _each(self, contexts: Sequence[Ids], work: _Work[T]) -> list[T]:
        while True:
            try:
                with quick_products(self.model) if self.dtype == torch.float32 else nullcontext():
                    return self._in_passes(contexts, work)
            except (RuntimeError, MemoryError) as error:
                self.shrink(error)

    def _in_passes(self, contexts: Sequence[Ids], work: _Work[T]) -> list[T]:
        if self.layout == "cached-trie":
            if not self._store.capacity:
                self._store = KVCache(self.capacity)
            if len(self._store.slots) + len(contexts) > self._store.capacity:
                self.forget()
        results: dict[int, T] = {}
        for rows in passes(self.lay_out(contexts), self.budget):
            ends = {n: (at, cols[-1]) for at, row in enumerate(rows) for n, cols in row.sequences}
            results.update(zip(ends, work(rows, list(ends.values()), list(ends)), strict=True))
        return [results[number] for number in range(len(contexts))]


def finite(scores: torch.Tensor) -> torch.Tensor:
    if not scores.isfinite().all():
        raise InputError(
            "the model gave a non-finite score: its weights are damaged or have diverged"
        )
    return scores


def max_positions(config: Any) -> int:
    limit = getattr(config.get_text_config(), "max_position_embeddings", None)
    return limit if limit and limit > 0 else sys.maxsize


def sliding_window(config: Any) -> int | None:
    kinds = getattr(config, "layer_types", None)
    if kinds and "sliding_attention" not in kinds:
        return None
    return getattr(config, "sliding_window", None) or None


def default_budget(config: Any, device: str) -> int:
    """Enough tokens a pass to keep the device busy, while the logits stay moderate."""
    most, logits = (8192, 2**30) if device == "cuda" else (2048, 2**25)
    return max(128, min(most, logits // config.vocab_size))
