"""Making a loaded model ready to train, and saving it so that it loads as it was."""

import copy
import shutil
from pathlib import Path
from typing import Any

import torch
from transformers.pytorch_utils import Conv1D

from finetune.models.passes.decoding import end_tokens
from finetune.models.passes.precision import widen
from finetune.models.sources.loading import is_tied
from finetune.models.sources.model_ref import PROCESSOR_FILES, ModelRef
from finetune.settings import TrainSettings
from kg.common.errors import InputError
from phrasing.tokens.encoder import Encoder


def adapt(model: Any, settings: TrainSettings, seed: int) -> Any:
    if settings.untie and is_tied(model):
        head = model.get_output_embeddings()
        head.weight = torch.nn.Parameter(head.weight.detach().clone())
    if settings.tie:
        inputs, head = model.get_input_embeddings(), model.get_output_embeddings()
        if not head or head.weight.shape != inputs.weight.shape or not model._tied_weights_keys:
            raise InputError("this model's output layer cannot be tied to its embeddings")
        head.weight = inputs.weight
        model.config.tie_word_embeddings = model.config.get_text_config().tie_word_embeddings = True
    # Loading ties the two matrices again if the config says so, whatever was saved.
    if not is_tied(model):
        model.config.tie_word_embeddings = model.config.get_text_config().tie_word_embeddings = (
            False
        )
    if model.config.get_text_config() is not model.config:
        # Text never reaches an image tower, so it gets no optimiser state.
        model.requires_grad_(False)
        model.get_decoder().requires_grad_(True)
        model.get_output_embeddings().requires_grad_(True)
    if settings.train_layers is not None:
        model.requires_grad_(False)
        layers = layers_of(model)
        for number in settings.layers_of(len(layers)):
            for parameter in layers[number].parameters():
                parameter.requires_grad_(parameter.ndim > 1)
    if settings.gradient_checkpointing and not getattr(model.config, "from_scratch", False):
        # transformers has renamed it within the versions that we support.
        name = "activation" if hasattr(model, "activation_checkpointing_enable") else "gradient"
        getattr(model, f"{name}_checkpointing_enable")({"use_reentrant": False})
    if settings.lora:
        torch.manual_seed(seed)
        model = _with_lora(model, settings.lora)
    if settings.embedding_lr is not None:
        for parameter in embeddings(model):
            parameter.requires_grad_(settings.embedding_lr > 0)
    if not settings.dropout:
        _switch_off_dropout(model)
    return model.train()


def layers_of(model: Any) -> torch.nn.ModuleList:
    count = model.config.get_text_config().num_hidden_layers
    for module in model.get_decoder().modules():
        if isinstance(module, torch.nn.ModuleList) and len(module) == count:
            return module
    raise InputError("teach and train_layers need a model that keeps a list of its layers")


def embeddings(model: Any) -> list[torch.nn.Parameter]:
    layers = (model.get_input_embeddings(), model.get_output_embeddings())
    return [layer.weight for layer in layers if layer is not None]


def peak_rates(model: Any, settings: TrainSettings) -> dict[int, float]:
    """By id, the parameters that have a learning rate of their own."""
    if hasattr(model, "rate_scales"):
        parts = model.rate_scales()
        return {id(p): settings.lr * scale for part, scale in parts for p in part.parameters()}
    if settings.embedding_lr and hasattr(model, "get_input_embeddings"):
        return {id(parameter): settings.embedding_lr for parameter in embeddings(model)}
    return {}


def _with_lora(model: Any, rank: int) -> Any:
    from peft import LoraConfig, get_peft_model

    # Mamba's kernels read these weights directly, and would pass an adapter by.
    bypassed = ("mixer.out_proj", "mamba.out_proj", "dt_proj")
    layers = {
        name: layer
        for name, layer in model.named_modules()
        if isinstance(layer, torch.nn.Linear | Conv1D)
        and layer.weight.requires_grad
        and layer is not model.get_output_embeddings()
        and not name.endswith(bypassed)
    }
    config = LoraConfig(
        r=rank,
        lora_alpha=2 * rank,
        target_modules=list(layers),
        fan_in_fan_out=any(isinstance(layer, Conv1D) for layer in layers.values()),
        task_type="CAUSAL_LM",
    )
    return get_peft_model(model, config)


def _switch_off_dropout(model: Any) -> None:
    """Not by `eval()`, which would also switch off gradient checkpointing."""
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0
        for name, value in list(vars(module).items()):
            if isinstance(value, float) and ("drop" in name or "jitter" in name):
                setattr(module, name, 0.0)


def copy_on_cpu(model: Any) -> Any:
    """Saving changes a model, so a checkpoint is saved from a copy. It takes no GPU memory."""
    copies = {
        id(each): torch.nn.Parameter(each.detach().to("cpu", copy=True), each.requires_grad)
        for each in model.parameters()
    }
    return copy.deepcopy(model, copies).cpu()


def save(
    model: Any,
    settings: TrainSettings,
    base: ModelRef,
    revision: str,
    folder: Path,
    dtype: torch.dtype | None = None,
) -> None:
    """Save a LoRA adapter where it is all that changed; otherwise the whole, merged model."""
    if settings.lora:
        changed = settings.untie or settings.tie or settings.trim_vocabulary
        if changed or settings.embedding_lr or base.base():
            widen(model)
            model = model.merge_and_unload()
        else:
            adapter = model.peft_config["default"]
            adapter.base_model_name_or_path = base.location
            adapter.revision = None if base.is_folder else revision
            model.save_pretrained(folder, save_embedding_layers=False)
            (folder / "README.md").unlink(missing_ok=True)
            return
    if dtype:
        model.to(dtype)
    else:
        widen(model)
    if (decoding := getattr(model, "generation_config", None)) and not decoding.do_sample:
        # A taught base has it for vLLM, and some versions of transformers refuse to save the two.
        decoding.top_k = None
    model.save_pretrained(folder)


def stop_at_end_of_turn(model: Any, tokenizer: Any) -> None:
    """A base model's generation config may know only the end of a text, and not of a turn."""
    if config := getattr(model, "generation_config", None):
        own = config.eos_token_id
        listed = own if isinstance(own, list) else [] if own is None else [own]
        if more := sorted(end_tokens(model, Encoder(tokenizer)) - set(listed)):
            config.eos_token_id = [*listed, *more]


def copy_sentencepiece(source: ModelRef, folder: Path) -> None:
    """Converters to GGUF read this file, which `transformers` no longer saves."""
    name = "tokenizer.model"
    if not (folder / name).exists() and (path := source.find(name)):
        shutil.copyfile(path, folder / name)


def copy_processor(source: ModelRef, folder: Path) -> None:
    """A model that also sees images needs these files. Loading them would need torchvision."""
    if (config := source.config()).get_text_config() is not config:
        for name in PROCESSOR_FILES:
            if path := source.find(name) or ((base := source.base()) and base.find(name)):
                shutil.copyfile(path, folder / name)
