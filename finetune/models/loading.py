"""Loading weights, always as fp32 and always from safetensors."""

from typing import Any

import torch
from safetensors import safe_open
from transformers import AutoModelForCausalLM

from finetune.models.model_ref import ModelRef
from finetune.models.scratch.registry import register
from kg.common.errors import InputError


def load_model(source: ModelRef) -> Any:
    """A plain `transformers` model. An adapter comes merged into its base."""
    source.resolve()
    register()
    if base := source.base():
        from peft import PeftModel

        model = load_model(base)
        was_tied = is_tied(model)
        with source.explained():
            if not source.find("adapter_model.safetensors"):
                raise FileNotFoundError("adapter_model.safetensors")
            _fit_vocabulary(model, source)
            adapted = PeftModel.from_pretrained(model, source.name, revision=source.revision)
            if not hasattr(adapted.base_model, "merge_and_unload"):
                raise NotImplementedError("its kind of adapter cannot be merged into the base")
            if was_tied and _changes_embeddings(adapted):
                # Merging into one matrix would otherwise change the other too.
                head = _plain(adapted.get_output_embeddings())
                head.weight = torch.nn.Parameter(head.weight.detach().clone())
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


def _fit_vocabulary(model: Any, adapter: ModelRef) -> None:
    """Resize the base as it was for training: to the embeddings that the adapter saved, or else,
    as peft's `AutoPeftModel` does, to a tokenizer that has grown.
    """
    size, width = model.get_input_embeddings().weight.shape
    layers = (model.get_input_embeddings(), model.get_output_embeddings())
    names = [f".{name}." for name, module in model.named_modules() if module in layers]
    with safe_open(adapter.find("adapter_model.safetensors"), "pt") as file:
        keys = [key for key in file.keys() if any(name in key for name in names)]  # noqa: SIM118
        shapes = [file.get_slice(key).get_shape() for key in keys if "lora_" not in key]
    saved = [shape[0] for shape in shapes if shape[1:] == [width] and "trainable_" not in str(keys)]
    wanted = saved[0] if saved else max(size, len(adapter.tokenizer()))
    if wanted != size:
        model.resize_token_embeddings(wanted, mean_resizing=False)


def _plain(layer: Any) -> Any:
    return layer.get_base_layer() if hasattr(layer, "get_base_layer") else layer


def _changes_embeddings(adapted: Any) -> bool:
    layers = (adapted.get_input_embeddings(), adapted.get_output_embeddings())
    return any(hasattr(layer, "lora_A") for layer in layers)


def is_tied(model: Any) -> bool:
    """Whether the output layer and the input embeddings are one matrix."""
    head = model.get_output_embeddings()
    return head is not None and head.weight is model.get_input_embeddings().weight
