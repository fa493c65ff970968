"""Decoding with a model's own cache, for recurrent and hybrid models, which take no trie."""

import inspect
from collections.abc import Sequence
from typing import Any

import torch

from phrasing.tokens.encoder import Ids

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
