"""The one training loop: steps, logs, probes and checkpoints, whichever kind of step is taken."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, closing
from pathlib import Path
from typing import Any

from finetune import tracking
from finetune.models.devices import Processes
from finetune.output_dir import TrainingFolder
from finetune.parallel import whole
from finetune.settings import TrainSettings
from kg.common.errors import InputError, log

SAVE_SECONDS = 300

Probe = Callable[[Any], Mapping[str, Any]]
"""Measures a model. What it returns is logged, and has no effect on training."""
Progress = Callable[[int, int, str], None]


class Loop(ABC):
    model: Any
    settings: TrainSettings
    processes: Processes
    precision: str
    steps: int
    """The most steps that it makes."""
    done = 0
    tokens = 0
    keep: Callable[[int], None] | None = None
    """Saves the model as it is after a step, for `keep_every`."""

    @abstractmethod
    def step(self, step: int) -> dict[str, float]:
        """Make one step, and count its `tokens`. Returns its line of the log, with a `loss`."""

    @abstractmethod
    def save_checkpoint(self, path: Path, step: int) -> None: ...

    @abstractmethod
    def restore(self, folder: TrainingFolder) -> int:
        """Take up the folder's work, if it has any. Returns the steps that were made."""

    @abstractmethod
    def unsharded(self) -> AbstractContextManager[Any]:
        """The model with all its weights, for a process to use by itself."""

    @abstractmethod
    def summary(self) -> dict[str, Any]:
        """What `finetune.json` says of this kind of step."""

    def is_last(self, step: int) -> bool:
        return step >= self.steps

    def progress(self, step: int, line: dict[str, float]) -> tuple[int, int, str]:
        return step, self.steps, f"loss {line['loss']:.3f}"

    def run(
        self, folder: TrainingFolder, probe: Probe | None, progress: Progress
    ) -> dict[str, Any]:
        """Train to the last step, from the folder's checkpoint if it has one."""
        start = self.restore(folder)
        self.processes.on_main(lambda: folder.rewind(start))
        if start:
            log.info(f"Resuming from step {start}.")
        with closing(tracking.Trackers()) as trackers:
            self.processes.on_main(
                lambda: trackers.start(self.settings.trackers, folder.path, start)
            )
            return self._run_from(start, folder, probe, progress, trackers)

    def _run_from(
        self,
        start: int,
        folder: TrainingFolder,
        probe: Probe | None,
        progress: Progress,
        trackers: tracking.Trackers,
    ) -> dict[str, Any]:
        processes, settings = self.processes, self.settings

        def watch(step: int) -> None:
            every = settings.probe_every
            if probe and every and (step % every == 0 or self.is_last(step)):
                with self.unsharded() as plain:
                    line = {"step": step, **probe(plain)}
                processes.on_main(lambda: folder.append("probes.jsonl", line))
                trackers.log(line, "probe")

        saved_at, pause = time.monotonic(), float(SAVE_SECONDS)
        for step in range(start + 1, self.steps + 1):
            began = time.perf_counter()
            line = {"step": step, **self.step(step), "tokens": self.tokens}
            self.done = step
            if processes.is_main:
                folder.append("train.jsonl", {**line, "seconds": time.perf_counter() - began})
            if step % tracking.EVERY == 0 or self.is_last(step):
                trackers.log(line, "train")
            progress(*self.progress(step, line))
            watch(step)
            if self.keep and (step % settings.keep_every == 0 or self.is_last(step)):
                self.keep(step)
            if self.is_last(step):
                break
            if settings.save_every:
                due = step % settings.save_every == 0
            else:
                due = processes.total([time.monotonic() - saved_at > pause])[0] > 0
            if due:
                began = time.monotonic()
                self.save_checkpoint(folder.checkpoint, step)
                saved_at = time.monotonic()
                # A large model's checkpoints take at most a tenth of the time.
                pause = max(SAVE_SECONDS, 9 * (saved_at - began))
        self.model.zero_grad()
        trained = (each for each in self.model.parameters() if each.requires_grad)
        if not all(whole(parameter.detach()).isfinite().all() for parameter in trained):
            raise InputError("non-finite weights after the last step; lower the learning rate (lr)")
        return {
            "steps": self.done,
            "tokens": self.tokens,
            "loss": line["loss"],
            "processes": processes.count,
            "device": processes.device.type,
            "precision": self.precision,
            **self.summary(),
            "resumed_from": start or None,
        }
