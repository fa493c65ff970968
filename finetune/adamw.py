"""The training loop's usual step: AdamW, on batches that depend on the seed alone."""

import math
from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np
import torch

from finetune import checkpoint
from finetune.batches import Batches, Feed
from finetune.loop import Loop
from finetune.models.devices import Processes
from finetune.models.passes import precision
from finetune.models.passes.runner import Layout
from finetune.models.passes.selfcheck import checked_runner
from finetune.objectives.next_token import NextToken
from finetune.objectives.own_loss import OwnLoss
from finetune.objectives.replay import Replay
from finetune.output_dir import TrainingFolder
from finetune.parallel import Parallel, whole
from finetune.prepare import peak_rates
from finetune.settings import TrainSettings
from kg.common.errors import InputError


class Trainer(Loop):
    def __init__(
        self,
        model: Any,
        batches: Feed,
        settings: TrainSettings,
        processes: Processes,
        seed: int,
        loss: torch.nn.Module | None = None,
        replay: Replay | None = None,
    ) -> None:
        """`loss` is the model, or holds it, and takes `Arrays`. Without it, batches are tries."""
        self.batches, self.settings, self.processes, self.seed = batches, settings, processes, seed
        self.steps, self._replay = batches.count_steps(), replay
        self.precision = precision.chosen(settings.precision, processes.device)
        if loss is not None and settings.precision != "bf16":
            self.precision = "fp32"
        shard = settings.shard or processes.asked_to_shard
        if loss is None and self.precision == "bf16" and not (shard and processes.count > 1):
            precision.narrow(model)
        model.to(processes.device)
        self.objective: OwnLoss | NextToken
        if loss is None:
            assert isinstance(batches, Batches)
            # Sentences that shared a node would share its dropout as well.
            layout: Layout = "rows" if settings.dropout else settings.layout
            longest = max(batches.longest, replay.longest if replay else 0) - 1
            runner = checked_runner(model, layout, longest, self.precision, settings.token_budget)
            self.objective = NextToken(runner, logs_kl=replay is not None)
        else:
            self.objective = OwnLoss(model, loss, self.precision, settings.compile)
        self.parallel = Parallel(self.objective, processes, shard, self.precision)
        self.model = self.parallel.model
        self._parameters = [each for each in model.parameters() if each.requires_grad]
        self.optimizer = self._make_optimizer(peak_rates(model, settings))

    def _batch(self, step: int) -> Any:
        if self._replay and isinstance(self.objective, NextToken):
            samples = self._replay[step]
            return self.objective.with_replay(self.batches[step], samples, self.settings.kl)
        return self.batches[step]

    def _make_optimizer(self, rates: Mapping[int, float]) -> torch.optim.Optimizer:
        settings = self.settings
        groups: dict[tuple[float, float], list[torch.Tensor]] = {}
        for parameter in self._parameters:
            decay = settings.weight_decay if parameter.ndim > 1 else 0.0
            groups.setdefault((rates.get(id(parameter), settings.lr), decay), []).append(parameter)
        return torch.optim.AdamW(
            [{"params": p, "peak": lr, "weight_decay": wd} for (lr, wd), p in groups.items()],
            betas=(settings.beta1, settings.beta2),
            fused=True,
        )

    def step(self, step: int) -> dict[str, float]:
        """Make one step, which depends on nothing but its number, the weights and the moments."""
        if self.settings.dropout:
            entropy = np.random.SeedSequence([self.seed, step, self.processes.rank])
            torch.manual_seed(int(entropy.generate_state(1)[0]))
        mine, metrics = self.parallel.backward(self._batch(step)), self.objective.metrics
        loss, *others = self.processes.total([mine, *map(float, metrics.values())])
        gradients = [each.grad for each in self._parameters if each.grad is not None]
        norm = float(whole(total := torch.nn.utils.get_total_norm(gradients)))
        if not math.isfinite(loss + norm):
            what = "gradient" if math.isfinite(loss) else "loss"
            raise InputError(f"non-finite {what} at step {step}; lower the learning rate (lr)")
        if norm + 1e-6 > self.settings.clip:
            torch.nn.utils.clip_grads_with_norm_(self._parameters, self.settings.clip, total)
        factor = self.settings.rate_factor(step, self.steps)
        for group in self.optimizer.param_groups:
            group["lr"] = group["peak"] * factor
        self.optimizer.step()
        self.tokens += self.batches.tokens(step)
        line = {"loss": loss, "lr": self.settings.lr * factor, "grad_norm": norm}
        return line | dict(zip(metrics, others, strict=True))

    def save_checkpoint(self, path: Path, step: int) -> None:
        checkpoint.save(path, step, self.model, self.optimizer, self.processes)

    def restore(self, folder: TrainingFolder) -> int:
        start = checkpoint.restore(folder.checkpoint, self.model, self.optimizer)
        self.tokens = sum(self.batches.tokens(step) for step in range(1, start + 1))
        return start

    def unsharded(self) -> AbstractContextManager[Any]:
        return self.parallel.unsharded()

    def summary(self) -> dict[str, Any]:
        return {"strategy": self.parallel.strategy, "layout": self.objective.layout}
