"""How long training will take, from one timed pass of the model on this machine."""

import time
from typing import Any

import torch

from finetune.batches import Batches, Feed
from finetune.models.devices import Processes
from finetune.objectives.replay import count_samples
from finetune.settings import TrainSettings

_ROW = 32
_PROMPT = 8
"""Tokens before a replayed sample, on average."""
_OPTIMIZER = 50
"""An update of a weight takes about as long as its part in this many tokens' forward pass."""


class Pace:
    """Counts work in multiplications of a weight by a token."""

    def __init__(self, model: Any, processes: Processes) -> None:
        self._head = model.get_output_embeddings().weight.numel()
        tables = {id(each.weight) for each in model.modules() if type(each) is torch.nn.Embedding}
        tables.add(id(model.get_output_embeddings().weight))
        self._body = sum(p.numel() for p in model.parameters() if id(p) not in tables)
        self._layers = model.config.get_text_config().num_hidden_layers
        self._count = processes.count
        ids = torch.zeros((8, _ROW), dtype=torch.long, device=processes.device)
        model.to(processes.device).eval()
        seconds = []
        for _ in range(3):
            began = time.perf_counter()
            with torch.no_grad():
                float(model(input_ids=ids, use_cache=False).logits[0, 0, 0])
            seconds.append(time.perf_counter() - began)
        self._rate = ids.numel() * (self._body + self._head) / min(seconds)

    def writing(self, tokens: float) -> float:
        """Seconds to generate or score this many tokens, one at a time."""
        return 1.6 * tokens * (self._body + self._head) / self._rate / self._count

    def training(self, batches: Feed, settings: TrainSettings) -> float:
        assert isinstance(batches, Batches)
        steps, layers = batches.count_steps(), settings.layers_of(self._layers)
        tokens, targets = batches.typical()
        replayed = settings.kl_batch * settings.kl_length if settings.kl else 0
        tokens += replayed + _PROMPT * settings.kl_batch if replayed else 0
        trained = 0 if settings.lora else len(layers) / self._layers
        passes = 1 + (self._layers - layers.start) / self._layers + trained
        step = (tokens * passes * self._body + 2 * (targets + replayed) * self._head) / self._count
        step += _OPTIMIZER * trained * self._body
        samples = count_samples(settings, steps) if settings.kl else 0
        return steps * step / self._rate + self.writing(samples * (settings.kl_length + _PROMPT))
