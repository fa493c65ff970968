"""Probing from inside someone else's `transformers.Trainer`."""

import traceback
from functools import partial
from typing import Any

from transformers import Trainer, TrainerCallback

from entailed.api.arguments import as_split
from finetune.models.sources.live import borrowed
from kg.common import files
from kg.common.errors import InputError
from kg.common.settings import validate
from kg.split import Split
from phrasing.sentences.phrasebook import Phrasebook
from phrasing.sentences.templates import Templates
from probes.monitor import monitor
from probes.settings import ProbeSettings


class ProbeCallback(TrainerCallback):
    """Log `probe/accuracy` and `probe/train_accuracy` inside a `transformers.Trainer`.

    They stay out of the evaluation metrics, so they cannot stop a run or choose its checkpoint.

    Args:
        split: The split to probe.
        every: The steps between two probes. There is one at the last step too.
        tokenizer: The trainer's unless given.
        templates: The wording of the corpus, if it is not the natural one.
        **settings: The other keys of docs/probing.md.

    Example:
        split = entailed.split(entailed.world("family", entities=64))
        callbacks = [entailed.ProbeCallback(split, every=100)]
    """

    def __init__(
        self,
        split: Split | files.PathLike,
        *,
        every: int = 100,
        tokenizer: Any = None,
        templates: files.PathLike | None = None,
        seed: int = 0,
        **settings: Any,
    ) -> None:
        if every < 1:
            raise InputError(f"ProbeCallback: every must be 1 or more, not {every}")
        given = validate(ProbeSettings, settings, "ProbeCallback")
        given = given.model_copy(update={"watch": given.limit or given.watch})
        split = as_split(split)
        phrasebook = Phrasebook.for_corpus(Templates.load(templates), split, chat=given.chat)
        self._make_probe = partial(monitor, split, phrasebook, given, seed)
        self._every, self._tokenizer = every, tokenizer

    def on_train_begin(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        self._trainer = _calling_trainer()
        if self._trainer.is_fsdp_enabled or self._trainer.is_deepspeed_enabled:
            raise InputError("ProbeCallback needs whole weights; probe a saved checkpoint instead")
        tokenizer = given.get("processing_class") if self._tokenizer is None else self._tokenizer
        if tokenizer is None:
            raise InputError("ProbeCallback needs tokenizer=, as the trainer has none")
        # A processor holds its tokenizer.
        self._watch = self._make_probe(getattr(tokenizer, "tokenizer", tokenizer))

    def on_step_end(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        if state.global_step % self._every and state.global_step < state.max_steps:
            return
        with borrowed(given["model"]) as model:
            found = self._watch(model)
        wanted = ("accuracy", "train_accuracy", "general_bits")
        line = {f"probe/{key}": found[key] for key in wanted if found.get(key) is not None}
        # Logging clears this flag, which would cost the trainer its own line for the step.
        should_log = control.should_log
        Trainer.log(self._trainer, line)
        control.should_log = should_log


def _calling_trainer() -> Any:
    """A callback is not handed its trainer, and only `Trainer.log` reaches the user's trackers."""
    for frame, _ in traceback.walk_stack(None):
        if isinstance(caller := frame.f_locals.get("self"), Trainer):
            return caller
    raise InputError("ProbeCallback works inside a transformers.Trainer only")
