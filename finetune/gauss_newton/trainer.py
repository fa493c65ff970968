"""The training loop's other kind of step. Besides the weights, its state is what is due next."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch

from finetune import checkpoint
from finetune.gauss_newton.curvature import MakeBar, cached_curvature
from finetune.gauss_newton.goals import Goals, find_goals, joined
from finetune.gauss_newton.guards import Guard, Watch, make_guards
from finetune.gauss_newton.matrices import find_matrices, weight_of
from finetune.gauss_newton.metric import choose_anchors, make_metrics
from finetune.gauss_newton.regularisation import FAMILIAR, choose_regularisation
from finetune.gauss_newton.schedule import Schedule
from finetune.gauss_newton.step import Metric, take_step
from finetune.loop import Loop
from finetune.models import precision
from finetune.models.devices import Processes
from finetune.models.loading import load_frozen
from finetune.models.model_ref import ModelRef
from finetune.models.selfcheck import checked_runner
from finetune.output_dir import SCHEDULE, TrainingFolder
from finetune.settings import TrainSettings
from kg.common.errors import InputError, first_line
from phrasing.tokens.qa_pairs import Paraphrase, TokenizedPairs

_PASS_TOKENS, _PASS_STATES = 640, 24_000_000
_CHECKED = 32
"""How many pairs show whether rounding the weights loses an answer."""


def _pass_tokens(model: Any) -> int | None:
    """On a CPU, so few that the states which a backward pass keeps take about a gigabyte."""
    if model.device.type != "cpu":
        return None
    width = model.get_input_embeddings().weight.shape[1]
    states = width * model.config.get_text_config().num_hidden_layers
    return max(256, min(_PASS_TOKENS, _PASS_STATES // states))


class GaussNewton(Loop):
    def __init__(
        self,
        model: Any,
        source: ModelRef,
        pairs: TokenizedPairs,
        settings: TrainSettings,
        processes: Processes,
        seed: int,
        make_bar: MakeBar,
    ) -> None:
        """All that is made here comes from the base model, so a resumed run makes the same."""
        self.settings, self.processes, self._pairs = settings, processes, pairs
        self._source = source
        revision = source.resolve()
        self._origin = source.training_record().get("origin", revision)
        """The revision that teaching began from. Such small steps leave its curvature good."""
        self.precision = precision.chosen(settings.precision, processes.device)
        self.model = precision.freeze(model.to(processes.device), self.precision)
        drills = [row.drill for row in pairs.corpus.rows]
        self.schedule = Schedule(pairs.rows, settings.batch_size, seed, drills)
        self.steps = settings.steps or self.schedule.most_steps
        self._matrices = find_matrices(model, settings)
        for matrix in self._matrices.values():
            matrix.weight.data = matrix.weight.data.float()
            matrix.weight.requires_grad_(True)
        progress = make_bar("choosing anchors")
        progress(0, 1, "")
        self._regularisation = processes.on_main(lambda: choose_regularisation(model, pairs))
        anchors = processes.on_main(
            lambda: choose_anchors(model, pairs, self._regularisation, seed, self.precision)
        )
        longest = max([pairs.longest - 1, *(len(each.prompt + each.reply) for each in anchors)])
        budget = settings.token_budget or _pass_tokens(model)
        self.runner = checked_runner(model, settings.layout, longest, self.precision, budget)
        self._guards = processes.on_main(lambda: make_guards(self.runner, anchors))
        progress(1, 1, "")
        progress = make_bar("anchoring")

        def measure() -> list[Metric]:
            revisions, matrices = [self._origin, revision], self._matrices
            curvature = cached_curvature(
                model, pairs.encoder, matrices, revisions, self.precision, make_bar
            )
            return make_metrics(
                self.runner,
                matrices,
                curvature,
                anchors,
                pairs,
                self._regularisation,
                seed,
                progress,
            )

        metrics = processes.on_main(measure)
        self._metrics = [Metric(*(each.to(processes.device) for each in m)) for m in metrics]
        self._watch = Watch(len(anchors), min(settings.batch_size, len(pairs)), seed)

    def step(self, step: int) -> dict[str, float]:
        pairs = self.schedule.pairs(step)
        wordings = [self._pairs.wording(self.schedule.row(pair)) for pair in pairs]
        due = self._watch.due(step)
        goals = self._shared_goals(wordings, [self._guards[number] for number in due])
        if not math.isfinite(loss := fmean(goals.losses)):
            raise InputError(f"non-finite loss at step {step}; try --set precision=fp32")
        weights = list(map(weight_of, self._matrices.values()))
        take_step(weights, self._metrics, goals.flows, goals.owners, goals.falls)
        self.schedule.record(step, pairs, goals.rights)
        self._watch.record(step, due, goals.drifts)
        self.tokens += sum(len(wording.example.ids) for wording in wordings)
        return {"loss": loss, "right": fmean(goals.rights), "learned": self.schedule.learned}

    def _shared_goals(self, wordings: list[Paraphrase], guards: list[Guard]) -> Goals:
        """Each process finds a share, and then every one takes the same step."""
        rank, count = self.processes.rank, self.processes.count
        if count == 1:
            return self._goals(wordings, guards)
        mine = wordings[len(wordings) * rank // count : len(wordings) * (rank + 1) // count]
        # The last process is the only one that always has a share.
        cpu, guards = torch.device("cpu"), guards if rank == count - 1 else []
        shares = self.processes.on_each(lambda: self._goals(mine, guards).to(cpu) if mine else None)
        return joined([share for share in shares if share]).to(self.processes.device)

    def _goals(self, wordings: list[Paraphrase], guards: list[Guard]) -> Goals:
        while True:
            try:
                return find_goals(
                    self.runner, self._matrices, wordings, guards, self._regularisation
                )
            except (RuntimeError, MemoryError) as error:
                self.runner.shrink(error)

    def is_last(self, step: int) -> bool:
        return step >= self.steps or (self.settings.steps is None and self.schedule.is_finished)

    def progress(self, step: int, line: dict[str, float]) -> tuple[int, int, str]:
        if self.settings.steps:
            return step, self.steps, f"{line['learned']} of {len(self._pairs)} answers learned"
        # The bar is full only at the end, as reviews may still find pairs that were disturbed.
        total, learned = len(self._pairs), self.schedule.learned
        if self.is_last(step):
            return total, total, f"done at step {step}"
        return min(total - 1, learned), total, f"answers learned, at step {step}"

    def save_checkpoint(self, path: Path, step: int) -> None:
        more = {"schedule": torch.from_numpy(self._state())}
        checkpoint.save(path, step, self.model, None, self.processes, more)

    def save_schedule(self, folder: Path) -> None:
        """With it, a finished model can be trained further."""
        np.save(folder / SCHEDULE, self._state())

    def stored_dtype(self) -> torch.dtype | None:
        """The base's own dtype, if it holds the frozen weights exactly and costs no answer."""
        dtype = getattr(self._source.config(), "dtype", None)
        frozen = (each for each in self.model.parameters() if not each.requires_grad)
        if dtype not in (torch.bfloat16, torch.float16):
            return None
        if not all(p.dtype == dtype or p.to(dtype).to(p.dtype).equal(p) for p in frozen):
            return None
        if self.precision == "bf16" and dtype == torch.bfloat16:
            return dtype  # Every pass of training has already rounded the weights so.
        rows = self._pairs.rows[:: 1 + len(self._pairs) // _CHECKED]
        wordings = [self._pairs.wording(numbers[0]) for numbers in rows]
        exact = {matrix: matrix.weight.data for matrix in self._matrices.values()}
        rights = sum(self._goals(wordings, []).rights)
        for matrix, weight in exact.items():
            matrix.weight.data = weight.to(dtype).float()
        holds = sum(self._goals(wordings, []).rights) >= rights
        for matrix, weight in exact.items():
            matrix.weight.data = weight
        return dtype if holds else None

    def _state(self) -> np.ndarray:
        return np.concatenate([self.schedule.state(), self._watch.state(), [self.tokens]])

    def _set_state(self, state: np.ndarray) -> None:
        if state.shape != self._state().shape:
            raise ValueError("it is of other pairs")
        pairs, guards = np.split(state[:-1], [len(self.schedule.state())])
        self.schedule.restore(pairs)
        self._watch.restore(guards)
        self.tokens = int(state[-1])

    def restore(self, folder: TrainingFolder) -> int:
        more = {"schedule": torch.from_numpy(self._state())}
        if start := checkpoint.restore(folder.checkpoint, self.model, None, more):
            self._set_state(more["schedule"].numpy())
        elif start := folder.goes_on_from:
            self._go_on_from(folder.path)
        if start >= self.steps:
            raise InputError(f"{folder.path}: has made {start} steps; --steps must be more")
        return start

    @torch.no_grad()
    def _go_on_from(self, folder: Path) -> None:
        try:
            self._set_state(np.load(folder / SCHEDULE))
        except (OSError, ValueError, EOFError) as error:
            raise InputError(
                f"{folder / SCHEDULE}: damaged ({first_line(error)}); pass --force to start again"
            ) from None
        finished = load_frozen(ModelRef(str(folder), None, self._source.trust_remote_code))
        for name, matrix in self._matrices.items():
            matrix.weight.copy_(finished.get_submodule(name).weight)

    @contextmanager
    def unsharded(self) -> Iterator[Any]:
        yield self.model

    def summary(self) -> dict[str, Any]:
        return {
            "strategy": "single" if self.processes.count == 1 else "replicated",
            "layout": self.runner.layout,
            "pairs": len(self._pairs),
            "learned": self.schedule.learned,
            "ran_its_course": self.schedule.is_finished or self.done >= self.schedule.most_steps,
            "origin": self._origin,
            "familiar": self._regularisation == FAMILIAR,
        }
