"""A GRU or LSTM language model, which `transformers` lacks.

A copy of this file is saved with each such model, so it imports nothing else of ours.
"""

from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, PretrainedConfig, PreTrainedModel
from transformers.modeling_outputs import CausalLMOutput


class RecurrentConfig(PretrainedConfig):
    model_type = "entailed-recurrent"

    def __init__(
        self,
        cell: str = "gru",
        vocab_size: int = 2,
        hidden_size: int = 32,
        num_hidden_layers: int = 2,
        tie_word_embeddings: bool = False,
        **others: Any,
    ) -> None:
        super().__init__(**others)
        self.cell, self.vocab_size = cell, vocab_size
        self.hidden_size, self.num_hidden_layers = hidden_size, num_hidden_layers
        self.tie_word_embeddings = tie_word_embeddings


class RecurrentForCausalLM(PreTrainedModel):
    config_class = RecurrentConfig
    _is_stateful = True
    _tied_weights_keys = {"lm_head.weight": "embed_tokens.weight"}  # noqa: RUF012

    def __init__(self, config: RecurrentConfig) -> None:
        super().__init__(config)
        width, cells = config.hidden_size, {"gru": torch.nn.GRU, "lstm": torch.nn.LSTM}
        self.embed_tokens = torch.nn.Embedding(config.vocab_size, width)
        self.entry = torch.nn.LayerNorm(width)
        self.cells = cells[config.cell](width, width, config.num_hidden_layers, batch_first=True)
        self.norm = torch.nn.LayerNorm(width)
        self.lm_head = torch.nn.Linear(width, config.vocab_size, bias=False)
        self.post_init()

    def _init_weights(self, module: torch.nn.Module) -> None:
        if not isinstance(module, torch.nn.RNNBase):
            super()._init_weights(module)

    def states(self, input_ids: torch.Tensor) -> torch.Tensor:
        return self.cells(self.entry(self.embed_tokens(input_ids)))[0]

    def forward(
        self, input_ids: torch.Tensor, attention_mask: torch.Tensor | None = None, **_: Any
    ) -> CausalLMOutput:
        if attention_mask is not None and not attention_mask[:, 0].all():
            raise ValueError("a recurrent model needs its rows padded on the right")
        return CausalLMOutput(logits=self.lm_head(self.norm(self.states(input_ids))))


def register() -> None:
    AutoConfig.register(RecurrentConfig.model_type, RecurrentConfig, exist_ok=True)
    AutoModelForCausalLM.register(RecurrentConfig, RecurrentForCausalLM, exist_ok=True)
    RecurrentConfig.register_for_auto_class()
    RecurrentForCausalLM.register_for_auto_class("AutoModelForCausalLM")
