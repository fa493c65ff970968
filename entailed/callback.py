"""Probing from inside someone else's `transformers.Trainer`."""

import inspect
from typing import Any

from transformers import Trainer, TrainerCallback

from entailed.graphs import as_split
from finetune.models.devices import Processes
from finetune.models.live import borrowed
from kg import files
from kg.errors import InputError
from kg.settings import validate
from kg.split import Split
from phrasing.templates import Templates
from probes.general import bits_per_byte, read_pieces
from probes.prober import Prober, mean_correct
from probes.queries import FACTS, choose_facts
from probes.settings import ProbeSettings


class ProbeCallback(TrainerCallback):
    """Logs `probe/accuracy` and `probe/train_accuracy` every `every` steps, and at the last.

    They stay out of the evaluation metrics, so they cannot stop a run or choose its checkpoint.
    `tokenizer` is the trainer's unless given. `settings`: see docs/probing.md.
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
        self._settings = validate(ProbeSettings, settings, "ProbeCallback")
        self._split, self._templates = as_split(split), Templates.load(templates)
        self._every, self._tokenizer = every, tokenizer
        text = self._settings.general_text
        self._general = read_pieces(text) if text else []
        limit = self._settings.limit or self._settings.watch
        self._facts = [choose_facts(self._split, which, limit, seed) for which in FACTS]

    def on_train_begin(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        self._trainer = trainer = _calling_trainer()
        if trainer.is_fsdp_enabled or trainer.is_deepspeed_enabled:
            raise InputError("ProbeCallback needs whole weights; probe a saved checkpoint instead")
        tokenizer = given.get("processing_class") if self._tokenizer is None else self._tokenizer
        if tokenizer is None:
            raise InputError("ProbeCallback needs tokenizer=, as the trainer has none")
        tokenizer = getattr(tokenizer, "tokenizer", tokenizer)  # A processor holds one.
        self._prober = Prober(self._split, self._templates, tokenizer, self._settings)
        for facts in self._facts:
            self._prober.check(facts)

    def on_step_end(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        if state.global_step % self._every and state.global_step < state.max_steps:
            return
        with borrowed(given["model"]) as model:
            line = self._measure(model)
        # Logging clears this flag, which would cost the trainer its own line for the step.
        should_log = control.should_log
        Trainer.log(self._trainer, line)
        control.should_log = should_log

    def _measure(self, model: Any) -> dict[str, float]:
        line = {}
        for key, facts in zip(("accuracy", "train_accuracy"), self._facts, strict=True):
            records = self._prober.records(model, facts, Processes(), top=1)
            line[f"probe/{key}"] = mean_correct(records)
        if self._general:
            bits = bits_per_byte(model, self._prober.tokenizer, self._general, self._settings)
            line["probe/general_bits"] = bits
        return line


def _calling_trainer() -> Any:
    """A callback is not handed its trainer, and only `Trainer.log` reaches TensorBoard or W&B."""
    frame = inspect.currentframe()
    while frame and not isinstance(frame.f_locals.get("self"), Trainer):
        frame = frame.f_back
    if not frame:
        raise InputError("ProbeCallback works inside a transformers.Trainer only")
    return frame.f_locals["self"]
