"""Caches of what a model has computed, so that a search or a reply does not compute it again.

Ours holds the keys and values of a trie's nodes. Recurrent and hybrid models take no trie, and
decode with their own.
"""

import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from transformers import DynamicCache

from phrasing.tokens.encoder import Ids
from phrasing.tokens.packing import Grid


class KVCache:
    """Holds up to `capacity` nodes. What it lacks is simply computed again."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.slots: dict[Ids, int] = {}
        self.tensors: dict[tuple[int, int], torch.Tensor] = {}
        """By layer, and keys (0) or values (1): [nodes, heads, head size]. They grow on demand."""


class PassCache(DynamicCache):
    """One forward pass's view of a store: it hands each row its ancestors, and keeps new nodes."""

    def __init__(self, store: KVCache, grid: Grid, device: torch.device) -> None:
        super().__init__()
        self._store = store
        self._added: dict[Ids, int] = {}
        past = np.zeros((len(grid.rows), grid.past), np.int64)
        places: list[int] = []
        for at, row in enumerate(grid.rows):
            past[at, : len(row.stored)] = [store.slots[prefix] for prefix in row.stored]
            for column, (prefix, _) in enumerate(row.new):
                slot = len(store.slots) + len(places)
                if (
                    slot < store.capacity
                    and prefix not in store.slots
                    and prefix not in self._added
                ):
                    self._added[prefix] = slot
                    places.append(at * grid.width + column)
        self._past = torch.from_numpy(past).to(device)
        self._places = torch.tensor(places, dtype=torch.long, device=device)

    def update(
        self, keys: torch.Tensor, values: torch.Tensor, layer: int, *_: Any, **__: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        return self._extend(keys, (layer, 0)), self._extend(values, (layer, 1))

    def _extend(self, new: torch.Tensor, name: tuple[int, int]) -> torch.Tensor:
        """[B, heads, W, size] to [B, heads, P + W, size]."""
        store = self._store
        start, kept = len(store.slots), store.tensors.get(name)
        if kept is None or len(kept) < start + len(self._places):
            size = min(max(2 * (start + len(self._places)), 1), store.capacity)
            grown = store.tensors[name] = new.new_empty(size, new.shape[1], new.shape[3])
            if kept is not None:
                grown[:start] = kept[:start]
            kept = grown
        by_node = new.transpose(1, 2)
        kept[start : start + len(self._places)] = by_node.flatten(0, 1).index_select(
            0, self._places
        )
        if not self._past.numel():
            return new
        past = kept.index_select(0, self._past.flatten()).unflatten(0, self._past.shape)
        return torch.cat([past, by_node], dim=1).transpose(1, 2)

    def commit(self) -> None:
        """Call once every layer has run: a pass that failed leaves the store as it was."""
        self._store.slots.update(self._added)


_NAMES = ("cache", "cache_params", "past_key_values")


class OwnCache:
    """The prompts must be equally long, since padding would enter a recurrent state."""

    def __init__(
        self, model: Any, prompts: Sequence[Ids], dtype: torch.dtype = torch.float32
    ) -> None:
        self._model, self._dtype, self._state = model, dtype, dict[str, Any]()
        self._device = model.get_input_embeddings().weight.device
        takes = inspect.signature(model.forward).parameters
        self._options = {"logits_to_keep": 1} if "logits_to_keep" in takes else {}
        self._name = next(name for name in _NAMES if name in takes)
        self.log_probs = self._run(prompts)
        """[rows, vocabulary]: of the token after the prompts."""

    def feed(self, tokens: Sequence[int]) -> torch.Tensor:
        """Add a token to each row. Returns the log-probabilities of the next."""
        return self._run([(token,) for token in tokens])

    @torch.no_grad()
    def _run(self, rows: Sequence[Ids]) -> torch.Tensor:
        ids, mixed = torch.tensor(rows, device=self._device), self._dtype != torch.float32
        with torch.autocast(self._device.type, torch.bfloat16, enabled=mixed):
            output = self._model(input_ids=ids, use_cache=True, **self._state, **self._options)
        self._state = {self._name: next(output[name] for name in _NAMES if name in output)}
        return output.logits[:, -1].float().log_softmax(dim=1)
