"""A model in memory, with what is known of it: one that we load, or one that the caller has."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch

from finetune.models.device_choice import asked_device
from finetune.models.devices import Processes, placed
from finetune.models.sources.history import History
from finetune.models.sources.loading import load_frozen
from finetune.models.sources.model_ref import ModelRef
from kg.common.errors import InputError, log
from phrasing.corpora.chat import has_template


@dataclass(frozen=True)
class LiveModel:
    load: Callable[[], Any]
    """Gives the weights. What can be refused without them should be refused first."""
    tokenizer: Any
    name: str
    revision: str
    training: dict[str, Any]
    """As `ModelRef.training_record` gives it."""
    history: History
    exposures: Callable[[], dict[tuple[str, ...], str] | None] = lambda: None
    """As `ModelRef.exposures`."""

    @cached_property
    def weights(self) -> Any:
        return self.load()

    @property
    def talks_in_chat(self) -> bool:
        """Free text goes in the form that the model was taught in, or else in its chat template."""
        forms = self.training.get("forms", ())
        return "chat" in forms if self.training else has_template(self.tokenizer)

    def check_form(self, chat: bool) -> None:
        if chat and not has_template(self.tokenizer):
            raise InputError(f"--chat: the tokenizer of {self.name} has no chat template")

    @classmethod
    def stored(cls, source: ModelRef) -> "LiveModel":
        return cls(
            lambda: placed(load_frozen(source), Processes().device),
            name=source.location,
            revision=source.resolve(),
            tokenizer=source.tokenizer(),
            training=source.training_record(),
            history=History.of(source),
            exposures=source.exposures,
        )


@contextmanager
def opened(
    model: Any, tokenizer: Any, revision: str | None, trust_remote_code: bool
) -> Iterator[LiveModel]:
    """`model` is a name, a folder or a loaded model."""
    if not hasattr(model, "parameters"):
        stored = LiveModel.stored(ModelRef.given(model, revision, trust_remote_code))
        yield stored if tokenizer is None else replace(stored, tokenizer=tokenizer)
        return
    check_contract(model)
    wanted, found = asked_device(), next(model.parameters()).device
    if wanted not in (None, found.type, str(found)):
        raise InputError(f"the loaded model is on {found}, and is not moved to {wanted}")
    if getattr(getattr(model, "active_peft_config", None), "is_prompt_learning", False):
        raise InputError("adapters that learn a prompt are not supported")
    if next(model.parameters()).dtype != torch.float32:
        log.warning("The model's weights are not fp32, so close names may change places.")
    source = ModelRef(getattr(model, "name_or_path", ""), revision, trust_remote_code)
    if tokenizer is None and not source.name:
        raise InputError("this loaded model has no name to find its tokenizer by; pass tokenizer=")
    is_stored = bool(source.name) and source.is_folder
    history = History.of(source) if is_stored else History.empty()
    with borrowed(model):
        yield LiveModel(
            lambda: model,
            source.tokenizer() if tokenizer is None else tokenizer,
            source.name or type(model).__name__,
            "in memory",
            source.training_record() if is_stored else {},
            replace(history, gap="a loaded model may have been trained since it was saved"),
        )


def check_contract(model: Any) -> None:
    """docs/python.md states what a loaded model must be."""
    needed = ("config", "get_input_embeddings", "get_output_embeddings")
    if not all(hasattr(model, name) for name in needed) or model.get_output_embeddings() is None:
        raise InputError(
            f"the {type(model).__name__} is not a causal language model: it needs the interface "
            "of a transformers PreTrainedModel with an output layer"
        )


@contextmanager
def saved_aside(model: Any, tokenizer: Any) -> Iterator[ModelRef]:
    """A copy of a loaded model in a temporary folder. The caller's own is left as it is."""
    check_contract(model)
    name = getattr(model, "name_or_path", "")
    if tokenizer is None and not name:
        raise InputError("this loaded model has no name to find its tokenizer by; pass tokenizer=")
    if hasattr(model, "peft_config"):
        raise InputError("this loaded model has an adapter; give its merge_and_unload()")
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        (tokenizer or ModelRef(name).tokenizer()).save_pretrained(folder)
        yield ModelRef(folder)


@contextmanager
def borrowed(model: Any) -> Iterator[Any]:
    """The model in eval mode and out of Accelerate's autocasting; afterwards, as it was."""
    modes = [(module, module.training) for module in model.modules()]
    wrapped = [(m, m.forward) for m in model.modules() if "_original_forward" in vars(m)]
    try:
        for module, _ in wrapped:
            module.forward = module._original_forward
        # Not by `eval()`, with which transformers swaps in kernels that have no backward pass.
        for module, _ in modes:
            module.training = False
        with torch.autocast(next(model.parameters()).device.type, enabled=False):
            yield model
    finally:
        for module, forward in wrapped:
            module.forward = forward
        for module, was_training in modes:
            module.training = was_training
