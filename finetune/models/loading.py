"""Loading weights, always as fp32 and always from safetensors."""

from typing import Any

import torch
from transformers import AutoModelForCausalLM

from finetune.models.registry import register
from finetune.models.source import Source
from phrasing.support import InputError


def load_model(source: Source) -> Any:
    """A plain `transformers` model. An adapter comes merged into its base."""
    source.resolve()
    register()
    if base := source.base():
        from peft import PeftModel

        model = load_model(base)
        with source.explained():
            if not source.find("adapter_model.safetensors"):
                raise FileNotFoundError("adapter_model.safetensors")
            adapted = PeftModel.from_pretrained(model, source.name, revision=source.revision)
            return adapted.merge_and_unload().requires_grad_(True)
    with source.explained():
        model, found = AutoModelForCausalLM.from_pretrained(
            source.name,
            dtype=torch.float32,
            use_safetensors=True,
            output_loading_info=True,
            **source.options,
        )
    if missing := sorted(found["missing_keys"]):
        raise InputError(
            f"model {source.name!r} is not a whole causal language model: "
            f"{len(missing)} weights, such as {missing[0]}, would be random"
        )
    return model


def is_tied(model: Any) -> bool:
    """Whether the output layer and the input embeddings are one matrix."""
    head = model.get_output_embeddings()
    return head is not None and head.weight is model.get_input_embeddings().weight
