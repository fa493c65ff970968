"""Training a model that has its own loss, in the one loop and into the same kind of folder."""

import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file

from finetune.adamw import Trainer
from finetune.loop import Probe, Progress
from finetune.models.devices import Processes
from finetune.objectives.own_loss import Arrays
from finetune.output_dir import TrainingFolder
from finetune.pipeline import run_training
from finetune.settings import OPERATIONAL, LoopSettings, TrainSettings
from kg.common import files
from kg.common.errors import InputError, first_line

WEIGHTS = "model.safetensors"
Draw = Callable[[np.random.Generator, int, float], Arrays]
"""Makes a batch from a generator, the batch's size and the share of training that is done."""


class Drawn:
    def __init__(self, draw: Draw, settings: LoopSettings, seed: int) -> None:
        self._draw, self._settings, self._seed = draw, settings, seed

    def __getitem__(self, step: int) -> Arrays:
        rng = np.random.default_rng([self._seed, step])
        return self._draw(rng, self._settings.batch_size, step / self.count_steps())

    def tokens(self, step: int) -> int:
        return self._settings.batch_size

    def count_steps(self) -> int:
        return self._settings.length


def seeded(seed: int, build: Callable[[], Any]) -> Any:
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        return build()


def fit(
    model: torch.nn.Module,
    make_draw: Callable[[], Draw],
    out: Path,
    settings: LoopSettings,
    inputs: Mapping[str, Any],
    seed: int,
    *,
    probe: Probe | None = None,
    choose_by: str | None = None,
    twins: list[Path] | None = None,
    progress: Progress = lambda *_: None,
) -> None:
    """Train, resume, or find the work done; `model` is left with the folder's weights.

    `inputs` is all that decides the model and its batches. With `choose_by`, the weights kept are
    those for which the probe gave the highest figure of that name. A finished folder among
    `twins` that holds the very same work is copied.
    """
    processes, folder = Processes(), TrainingFolder(out)
    identity = {**inputs, "seed": seed, **settings.model_dump(exclude=OPERATIONAL)}
    processes.on_main(lambda: folder.borrow(identity, twins or []))
    model.to(processes.device)
    if not processes.on_main(lambda: folder.inspect(identity, False)):
        trainer = _trainer(model, make_draw(), settings, seed)
        record = {
            **inputs,
            "seed": seed,
            "settings": settings.model_dump(),
            "parameters": sum(p.numel() for p in model.parameters() if p.requires_grad),
        }
        best = out / "best.safetensors"

        def watch(plain: Any) -> Mapping[str, Any]:
            metrics = probe(plain) if probe else {}
            if choose_by:
                processes.on_main(lambda: _keep(plain, metrics[choose_by], trainer.done, best))
            return metrics

        def save(plain: Any, stage: Path) -> None:
            if best.exists():
                record["chosen_step"] = int(_about(best)["step"])
                (stage / WEIGHTS).write_bytes(best.read_bytes())
            else:
                _save(plain, stage / WEIGHTS, {})

        run_training(trainer, folder, identity, record, save, False, probe and watch, progress)
        processes.on_main(lambda: best.unlink(missing_ok=True))
    try:
        model.load_state_dict(load_file(out / WEIGHTS))
    except (SafetensorError, RuntimeError) as error:
        raise InputError(f"{out / WEIGHTS}: damaged ({first_line(error)})") from None
    model.eval()


def adapt_briefly(model: torch.nn.Module, draw: Draw, settings: LoopSettings, seed: int) -> None:
    """Train for a moment, as part of a measurement: nothing is stored or logged."""
    trainer = _trainer(model, draw, settings, seed)
    for step in range(1, trainer.steps + 1):
        trainer.step(step)


def seconds_a_step(model: torch.nn.Module, draw: Draw, settings: LoopSettings) -> float:
    """The model is trained a little, so it is of no further use."""
    trainer, seconds = _trainer(model, draw, settings, 0), []
    for step in range(1, min(3, trainer.steps) + 1):
        began = time.perf_counter()
        trainer.step(step)
        seconds.append(time.perf_counter() - began)
    return min(seconds)


def _trainer(model: torch.nn.Module, draw: Draw, settings: LoopSettings, seed: int) -> Trainer:
    full = TrainSettings(**settings.model_dump())
    return Trainer(model.train(), Drawn(draw, settings, seed), full, Processes(), seed, model)


def _about(path: Path) -> dict[str, str]:
    with safe_open(path, "pt") as file:
        return file.metadata()


def _keep(model: Any, figure: float, step: int, path: Path) -> None:
    """Of equal metrics the later step wins, even when a resumed run meets the earlier again."""
    about = _about(path) if path.exists() else None
    if not about or (figure, step) >= (float(about["figure"]), int(about["step"])):
        _save(model, path, {"figure": repr(figure), "step": str(step)})


def _save(model: Any, path: Path, about: dict[str, str]) -> None:
    tensors = {name: value.detach().cpu().clone() for name, value in model.state_dict().items()}
    with files.staged_file(path) as stage:
        save_file({name: value.contiguous() for name, value in tensors.items()}, stage, about)
