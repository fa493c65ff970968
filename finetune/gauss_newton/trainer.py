"""The training loop's other kind of step. Besides the weights, its state is what is due next."""

import math
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch

from finetune import checkpoint
from finetune.gauss_newton.curvature import MakeBar, cached_curvature
from finetune.gauss_newton.gathering import Share, gathered
from finetune.gauss_newton.guards import Guard, Watch
from finetune.gauss_newton.matrices import find_matrices, weight_of
from finetune.gauss_newton.metric import choose_guards, make_metrics, weighted_texts
from finetune.gauss_newton.regularisation import FAMILIAR, TRIED, for_private, is_familiar
from finetune.gauss_newton.schedule import Schedule
from finetune.gauss_newton.step import Metric, take_step
from finetune.gauss_newton.targets import find_targets
from finetune.loop import Loop
from finetune.models.devices import Processes
from finetune.models.passes import precision
from finetune.models.passes.runner import max_positions
from finetune.models.passes.sampling import Sampler
from finetune.models.passes.selfcheck import checked_runner
from finetune.models.sources.loading import load_frozen
from finetune.models.sources.model_ref import ModelRef
from finetune.output_dir import SCHEDULE, TrainingFolder
from finetune.settings import TrainSettings
from kg.common.errors import InputError, first_line
from phrasing.corpora.curriculum import Curriculum
from phrasing.tokens.anchors import sample_answers
from phrasing.tokens.encoder import Encoder
from phrasing.tokens.exposures import ExposureTokenizer, Sentence

_PASS_TOKENS, _PASS_STATES = 640, 24_000_000
_SAMPLED_UNITS = 32
"""How many units stand for all: to check the layout, and whether rounding loses an answer."""
_NEW_FOR = 10
"""For how many exposures a fact counts as new."""
Exposure = list[Sentence]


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
        curriculum: Curriculum,
        encoder: Encoder,
        settings: TrainSettings,
        seed: int,
        make_bar: MakeBar,
    ) -> None:
        """All that is made here comes from the base model, so a resumed run makes the same."""
        self.settings, self.processes = settings, (processes := Processes())
        self._source, self._curriculum, self._encoder = source, curriculum, encoder
        self._origin = source.training_record().get("origin", source.resolve())
        """The revision that teaching began from. Such small steps leave its curvature good."""
        self.precision = precision.chosen(settings.precision, processes.device)
        self.model = precision.freeze(model.to(processes.device), self.precision)
        self.schedule = Schedule(curriculum.units, settings, seed)
        self.steps = settings.steps or sys.maxsize
        self._matrices = find_matrices(model, settings)
        for matrix in self._matrices.values():
            matrix.weight.data = matrix.weight.data.float()
            matrix.weight.requires_grad_(True)
        positions = max_positions(model.config)
        self._tokenize = ExposureTokenizer(curriculum.sample, encoder, settings.loss, positions)
        self._began: tuple[float, int] | None = None

        progress = make_bar("choosing anchors")
        progress(0, 1, "")
        self._is_familiar = settings.familiar
        if self._is_familiar is None:
            answers = sample_answers(curriculum, encoder, TRIED)
            self._is_familiar = processes.on_main(lambda: is_familiar(model, answers))
        own = settings.model_dump(include=set(FAMILIAR._fields), exclude_none=True)
        usual = FAMILIAR if self._is_familiar else for_private(self.schedule.answers)
        self._regularisation = usual._replace(**own)
        self._guards = processes.on_main(lambda: self._choose_guards(seed))
        self._longest = max((len(guard.text.ids) for guard in self._guards), default=0)
        self._check_runner(self._sample())
        self._watch = Watch(len(self._guards), self._regularisation.guards, seed)
        progress(1, 1, "")
        metrics = processes.on_main(lambda: self._measure(make_bar))
        self._metrics = [Metric(*(each.to(processes.device) for each in m)) for m in metrics]

    def _choose_guards(self, seed: int) -> list[Guard]:
        sampler = Sampler(self.model, self._encoder, self.precision)
        counts = self.settings.anchors, self._regularisation.similar
        return choose_guards(self.model, self._curriculum, sampler, self._encoder, counts, seed)

    def _sample(self) -> list[Exposure]:
        units = range(len(self._curriculum.units))
        return self._exposures([(unit, 0) for unit in units[:: 1 + len(units) // _SAMPLED_UNITS]])

    def _exposures(self, wanted: Sequence[tuple[int, int]]) -> list[Exposure]:
        rows = [self._curriculum.exposure(unit, number) for unit, number in wanted]
        sentences = iter(self._tokenize([row for own in rows for row in own]))
        units = self._curriculum.units
        are_new = (units[unit].answers > 0 and number < _NEW_FOR for unit, number in wanted)
        return [
            [next(sentences)._replace(is_new=is_new) for _ in own]
            for own, is_new in zip(rows, are_new, strict=True)
        ]

    def _check_runner(self, exposures: Sequence[Exposure]) -> None:
        """A layout is proved safe only up to a length, and rows are drawn as they are needed."""
        longest = max(len(each.example.ids) - 1 for own in exposures for each in own)
        if longest > self._longest or not hasattr(self, "runner"):
            self._longest = min(max(2 * longest, self._longest), max_positions(self.model.config))
            budget = self.settings.token_budget or _pass_tokens(self.model)
            layout = self.settings.layout
            self.runner = checked_runner(self.model, layout, self._longest, self.precision, budget)

    def _measure(self, make_bar: MakeBar) -> list[Metric]:
        matrices, how = self._matrices, self._regularisation
        revisions = [self._origin, self._source.resolve()]
        curvature = cached_curvature(
            self.model, self._encoder, matrices, revisions, self.precision, make_bar
        )
        texts = weighted_texts(self._guards, how)
        progress = make_bar("anchoring")
        return make_metrics(self.runner, matrices, curvature, texts, how.damping, progress)

    def step(self, step: int) -> dict[str, float]:
        schedule = self.schedule
        self._began = self._began or (time.monotonic(), schedule.learned)
        units = schedule.units(step)
        exposures = self._exposures([(unit, int(schedule.exposures[unit])) for unit in units])
        self._check_runner(exposures)
        due = self._watch.due(step)
        targets, scores = self._shared_targets(exposures, [self._guards[number] for number in due])
        if not math.isfinite(loss := fmean(scores.losses)):
            raise InputError(f"non-finite loss at step {step}; try --set precision=fp32")
        weights = list(map(weight_of, self._matrices.values()))
        owners = torch.tensor(targets.owners, device=self.processes.device)
        decreases = schedule.rate * torch.tensor(targets.decreases, device=self.processes.device)
        ridge, own_weight = self._regularisation.ridge, self._regularisation.own_weight
        take_step(weights, self._metrics, targets.activations, owners, decreases, ridge, own_weight)
        rights = iter(scores.rights)
        for unit, sentences in zip(units, exposures, strict=True):
            schedule.record(step, unit, [next(rights) for _ in sentences])
        self._watch.record(step, due, scores.drifts)
        self.tokens += len(targets.owners)
        return {"loss": loss, "right": fmean(scores.rights), "learned": schedule.learned}

    def _shared_targets(self, exposures: list[Exposure], guards: list[Guard]) -> Share:
        """Each process finds a share, and then every one takes the same step."""
        rank, count = self.processes.rank, self.processes.count
        if count == 1:
            return self._targets(exposures, guards)
        mine = exposures[len(exposures) * rank // count : len(exposures) * (rank + 1) // count]
        # The last process is the only one that always has a share.
        own_guards = guards if rank == count - 1 else []
        share = self._targets(mine, own_guards) if any(mine) else None
        return gathered(self.processes, share, self._metrics)

    def _targets(self, exposures: list[Exposure], guards: list[Guard]) -> Share:
        while True:
            try:
                return find_targets(
                    self.runner, self._matrices, exposures, guards, self._regularisation
                )
            except (RuntimeError, MemoryError) as error:
                self.runner.shrink(error)

    def is_last(self, step: int) -> bool:
        if self.settings.steps:
            return step >= self.steps
        return self.schedule.is_finished or self.schedule.has_stalled

    def progress(self, step: int, line: dict[str, float]) -> tuple[int, int, str]:
        total, learned = self.schedule.answers, self.schedule.learned
        if self.settings.steps:
            return step, self.steps, f"{learned:,} of {total:,} answers learned"
        if self.is_last(step):
            return total, total, f"done at step {step}"
        assert self._began
        seconds, gained = time.monotonic() - self._began[0], learned - self._began[1]
        note = f"answers learned, at step {step}"
        if learned >= self.settings.enough * total:
            note += "; reviewing"
        elif gained > min(total // 5, 200):
            note += f"; about {math.ceil(seconds * (total - learned) / gained / 60):,} min left"
        # The bar is full only at the end, as reviews may still find answers that were disturbed.
        return min(total - 1, learned), total, note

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
        sample = self._sample()
        exact = {matrix: matrix.weight.data for matrix in self._matrices.values()}
        rights = sum(self._targets(sample, [])[1].rights)
        for matrix, weight in exact.items():
            matrix.weight.data = weight.to(dtype).float()
        holds = sum(self._targets(sample, [])[1].rights) >= rights
        for matrix, weight in exact.items():
            matrix.weight.data = weight
        return dtype if holds else None

    def _state(self) -> np.ndarray:
        return np.concatenate([self.schedule.state(), self._watch.state(), [self.tokens]])

    def _set_state(self, state: np.ndarray) -> None:
        if state.shape != self._state().shape:
            raise ValueError("it is of another curriculum")
        units, guards = np.split(state[:-1], [len(self.schedule.state())])
        self.schedule.restore(units)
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
            "answers": self.schedule.answers,
            "learned": self.schedule.learned,
            "stalled": self.schedule.has_stalled and not self.schedule.is_finished,
            "ran_its_course": self.schedule.is_finished or self.schedule.has_stalled,
            "origin": self._origin,
            "familiar": self._is_familiar,
        }
