"""Loading weights, always from safetensors, and always to compute as they would in fp32."""

import json
from typing import Any

import torch
from accelerate import init_empty_weights
from safetensors import safe_open
from transformers import AutoModelForCausalLM

from finetune.models.passes.precision import is_narrow, narrow
from finetune.models.scratch.registry import register
from finetune.models.sources.model_ref import ModelRef
from kg.common.errors import InputError

LARGE_BYTES = 2**31
"""From this size on, a model that was published in bf16 is held so, unless all of it is trained."""


def load_frozen(source: ModelRef) -> Any:
    """As `load_model`, for passes that form no weight's gradient. A large one is half the size."""
    source.resolve()
    if source.base() or not _is_large_bf16(source):
        return load_model(source).eval().requires_grad_(False)
    model = _from_pretrained(source, torch.bfloat16).requires_grad_(False)
    narrow(model)
    kept = {id(layer.weight) for layer in model.modules() if is_narrow(layer)}
    for parameter in model.parameters():
        if id(parameter) not in kept:
            parameter.data = parameter.data.float()
    # Constants that are not stored, such as Gemma's scale of its embeddings, were made in bf16.
    with init_empty_weights(include_buffers=False):
        empty = AutoModelForCausalLM.from_config(
            source.config(), dtype=torch.float32, trust_remote_code=source.trust_remote_code
        )
    stored = model.state_dict().keys()
    for name, buffer in model.named_buffers():
        if buffer.dtype == torch.bfloat16:
            buffer.data = buffer.float() if name in stored else empty.get_buffer(name)
    return model


def _is_large_bf16(source: ModelRef) -> bool:
    with source.explained():
        names = {"model.safetensors"}
        if index := source.find("model.safetensors.index.json"):
            names = set(json.loads(index.read_bytes())["weight_map"].values())
        paths = [path for path in map(source.find, names) if path]
        if sum(path.stat().st_size for path in paths) < LARGE_BYTES:
            return False
        kinds = set()
        for path in paths:
            with safe_open(path, "pt") as file:
                kinds |= {file.get_slice(key).get_dtype() for key in file.keys()}  # noqa: SIM118
    return kinds == {"BF16"}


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
    return _from_pretrained(source, torch.float32)


def _from_pretrained(source: ModelRef, dtype: torch.dtype) -> Any:
    with source.explained():
        model, found = AutoModelForCausalLM.from_pretrained(
            source.name,
            dtype=dtype,
            use_safetensors=True,
            # On a GPU, transformers would fetch compiled code from the hub and run it in place of
            # some layers. That needs a network and trust, and not all of it has a backward pass.
            use_kernels=False,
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
        # A new row that the adapter does not fill would otherwise be random, and differ each time.
        for layer in (model.get_input_embeddings(), model.get_output_embeddings()):
            layer.weight.data[size:] = layer.weight.data[:size].mean(dim=0)


def _plain(layer: Any) -> Any:
    return layer.get_base_layer() if hasattr(layer, "get_base_layer") else layer


def _changes_embeddings(adapted: Any) -> bool:
    layers = (adapted.get_input_embeddings(), adapted.get_output_embeddings())
    return any(hasattr(layer, "lora_A") for layer in layers)


def is_tied(model: Any) -> bool:
    """Whether the output layer and the input embeddings are one matrix."""
    head = model.get_output_embeddings()
    return head is not None and head.weight is model.get_input_embeddings().weight
