"""How long work will take, from a model's shape and a timed matrix product on this machine."""

import time
from functools import cache
from typing import Any, NamedTuple

import torch

from finetune.batches import Batches, Feed
from finetune.models.devices import Processes
from finetune.models.passes import precision
from finetune.models.sources.model_ref import ModelRef
from finetune.objectives.replay import count_samples
from finetune.settings import TrainSettings

_PROMPT = 8
"""Tokens before a replayed sample, on average."""
_BESIDES, _NARROW = 0.3, 576
"""Attention, norms and padding, as a share of the time that the matrices would take in fp32. The
share falls above this width, since only the matrices grow with its square."""
_OPTIMIZER = 30
"""An update of a weight takes about as long as its part in this many tokens' forward pass."""
_LAYER_SECONDS = 1e-3
"""What calling a layer costs in Python, however small it is."""
_FIXED_TOKENS, _TOKENS_A_FACT, _PRODUCTS = 60_000, 115, 6.4
"""What `teach` took on SmolLM2-135M: its tokens, and the time of each in products by a weight."""


@cache
def matmul_rate(device: torch.device, kind: str, width: int = 576) -> float:
    """Multiplications a second, in the shape of a layer of this width."""
    dtype, rows = torch.bfloat16 if kind == "bf16" else torch.float32, 256
    rows *= 1 if device.type == "cpu" else 32
    left, right = (torch.ones((n, width), dtype=dtype, device=device) for n in (rows, 3 * width))
    seconds = []
    for _ in range(6):
        began = time.perf_counter()
        float((left @ right.T)[0, 0])
        seconds.append(time.perf_counter() - began)
    return rows * right.numel() / sorted(seconds)[2]


class Pace:
    """Counts work in multiplications of a weight by a token. The weights are not read."""

    def __init__(self, model: Any, device: torch.device, processes: int) -> None:
        head = model.get_output_embeddings()
        self._head = head.weight.numel() if head else 0
        tables = {id(each.weight) for each in model.modules() if type(each) is torch.nn.Embedding}
        tables |= {id(head.weight)} if head else set()
        body = model if model.config.get_text_config() is model.config else model.get_decoder()
        self._body = sum(p.numel() for p in body.parameters() if id(p) not in tables)
        self._layers = model.config.get_text_config().num_hidden_layers
        self._width = model.get_input_embeddings().weight.shape[1]
        self._device, self._count = device, processes

    def _seconds(self, products: float, kind: str, besides: float = 0) -> float:
        fast, slow = (matmul_rate(self._device, k, min(self._width, 1024)) for k in (kind, "fp32"))
        besides += _BESIDES * min(1, _NARROW / self._width) * products
        return (products / fast + besides / slow) / self._count

    def writing(self, tokens: float, kind: str = "fp32") -> float:
        """Seconds to generate or score this many tokens, one at a time."""
        return self._seconds(tokens * (self._body + self._head), kind)

    def training(self, batches: Feed, settings: TrainSettings, steps: int) -> float:
        layers = settings.layers_of(self._layers)
        kind = precision.chosen(settings.precision, self._device)
        tokens = targets = float(batches.tokens(1))
        if isinstance(batches, Batches):
            tokens, targets = batches.typical()
        sampled = 0
        if settings.kl:
            sample = settings.kl_length + _PROMPT
            tokens += settings.kl_batch * sample
            targets += settings.kl_batch * settings.kl_length
            sampled = count_samples(settings, steps) * sample
        trained = 0 if settings.lora else len(layers) / self._layers
        passes = 1 + (self._layers - layers.start) / self._layers + trained
        products = tokens * passes * self._body + (2 + (trained == 1)) * targets * self._head
        updates = self._count * _OPTIMIZER * trained * self._body
        step = self._seconds(products, kind, updates) + _LAYER_SECONDS * passes * self._layers
        return steps * step + self.writing(sampled, kind)


class Cost(NamedTuple):
    parameters: int
    tokens: int
    seconds: float


def teaching_cost(source: ModelRef, facts: int, asked_precision: str, processes: int) -> Cost:
    """A first guess, from the model's shape alone. Training then measures its own rate."""
    config, device = source.config().get_text_config(), Processes().device
    width = getattr(config, "hidden_size", 1024)
    parameters = width * (12 * width * config.num_hidden_layers + config.vocab_size)
    tokens = _FIXED_TOKENS + _TOKENS_A_FACT * facts
    rate = matmul_rate(device, precision.chosen(asked_precision, device), min(width, 1024))
    return Cost(parameters, tokens, _PRODUCTS * parameters * tokens / rate / processes)
