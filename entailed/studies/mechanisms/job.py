"""A job of a study of mechanisms: trajectories, a world model, and its errors."""

import copy
from functools import cached_property
from typing import Any

import numpy as np

from entailed.runs.job import Job, MakeBar, small_estimate
from entailed.studies.mechanisms.settings import MechanismSettings
from finetune.settings import LoopSettings
from probes.mechanisms import metrics as errors
from synthetic.mechanisms.system import SPLITS, VARIANTS, System, Trajectories, spread_over

_MOST_WORLDS = 12
"""How many seen worlds, and how many held-out ones, are tested."""
_ADAPTING_STEPS = 100
_ADAPTING_RATES = {"embedding": 0.05, "all": 1e-3}


def _stretches(data: Trajectories, unroll: int) -> Any:
    """Draws batches of stretches of `unroll` steps."""
    from finetune.objectives.own_loss import Arrays

    def windows(values: np.ndarray, size: int) -> np.ndarray:
        view = np.lib.stride_tricks.sliding_window_view(values, size, axis=1)
        return view.reshape(-1, size).astype(np.float32)

    columns = {"actions": windows(data.actions, unroll), "states": windows(data.states, unroll + 1)}
    columns["worlds"] = data.worlds.repeat(len(columns["states"]) // len(data.worlds), axis=0)

    def draw(rng: np.random.Generator, size: int, progress: float) -> Arrays:
        rows = rng.integers(len(columns["worlds"]), size=size)
        return Arrays({name: column[rows] for name, column in columns.items()}, size)

    return draw


def _on_arrays(method: Any) -> errors.Step:
    import torch

    device = method.__self__.places.device

    @torch.no_grad()
    def step(x: np.ndarray, u: np.ndarray, worlds: np.ndarray) -> np.ndarray:
        given = (torch.tensor(each, dtype=torch.float32, device=device) for each in (x, u))
        return method(*given, torch.tensor(worlds, device=device)).cpu().double().numpy()

    return step


class MechanismJob(Job[MechanismSettings]):
    study = "mechanisms"

    @cached_property
    def system(self) -> System:
        wanted = self.settings.system
        split = self.seed % len(SPLITS) if wanted.split == "by-seed" else wanted.split
        return System(wanted.mechanisms, wanted.interaction, split)

    def _rng(self, purpose: int) -> np.random.Generator:
        """Batches use [seed, step], so these have a third number."""
        return np.random.default_rng([self.seed, purpose, 1])

    def _build(self) -> Any:
        from finetune.models.mechanisms.world_model import WorldModel
        from finetune.small_trainer import seeded

        shape, count = self.settings.model, self.settings.system.mechanisms
        sizes = shape.kind, count, shape.width, shape.embedding, shape.residual
        return seeded(self.seed, lambda: WorldModel(*sizes))

    def estimate(self, devices: int) -> dict[str, Any]:
        count = self.settings.system.trajectories * self.settings.system.length
        wanted, unroll = self.settings.system, self.settings.model.unroll
        few = self.system.run(self.system.seen[:1], wanted.length, self._rng(0), wanted.spread)
        draw = _stretches(few, unroll)
        return small_estimate(self._build(), draw, self.settings.train, count, 64 * count)

    def stages(self, make_bar: MakeBar) -> None:
        import torch

        from finetune.small_trainer import fit

        settings, system, rng = self.settings, self.system, self._rng(0)
        wanted = settings.system
        worlds = spread_over(system.seen, wanted.trajectories, rng)
        data, model = system.run(worlds, wanted.length, rng, wanted.spread), self._build()
        fit(
            model,
            lambda: _stretches(data, settings.model.unroll),
            self.folder / "model",
            settings.train,
            settings.model_dump(include={"system", "model"}),
            self.seed,
            twins=self.twins("model"),
            progress=make_bar(f"{self}: training"),
        )
        trained = np.unique(worlds, axis=0)
        if settings.probe.mean_embedding:
            given = (
                torch.tensor(w, device=model.places.device) for w in (trained, system.held_out)
            )
            model.use_mean_embedding(*given)
        self._score(model, data, trained)

    def _score(self, model: Any, data: Trajectories, trained: np.ndarray) -> None:
        probe, system, step = self.settings.probe, self.system, _on_arrays(model.step)
        held, seen = (
            spread_over(some, min(len(some), _MOST_WORLDS), self._rng(1))
            for some in (system.held_out, trained)
        )
        # Held-out worlds come first, so that their tests are the same whatever was trained on.
        tests = [
            system.run(w.repeat(probe.rollouts, 0), probe.horizon, self._rng(2))
            for w in (held, seen)
        ]
        row, found = errors.rollout_errors(step, system.step, tests, probe.rollouts, data.states)
        costs = [errors.control_cost(f, system.step, held, self.seed) for f in (step, system.step)]
        row |= {"regret": costs[0] - costs[1], "control_cost": costs[1]}
        if model.kind == "factorized":
            inputs = data.states[:, :-1].ravel(), data.actions.ravel(), held.shape[1], VARIANTS
            row |= errors.head_errors(_on_arrays(model.parts), system.parts, *inputs)
        row |= self._adapted(model, held, tests[0])
        row["parameters"] = sum(parameter.numel() for parameter in model.parameters())
        about = self.settings.system.model_dump(include={"mechanisms", "interaction", "split"})
        headline = ["rollout_mse", "one_step_mse", "seen_rollout_mse"]
        metrics = {"row": row, "headline": headline, "centre": "median", "system": about, **found}
        self.save_scores(metrics, found["worlds"])

    def _adapted(self, model: Any, held: np.ndarray, test: Trajectories) -> dict[str, float]:
        """The rollout error of copies trained on a few fresh transitions of each held-out world."""
        from finetune.small_trainer import adapt_briefly

        found = {}
        for shots in self.settings.probe.shots:
            draw = _stretches(self.system.run(held, shots, self._rng(3)), 1)
            for part, rate in _ADAPTING_RATES.items():
                adapted = copy.deepcopy(model)
                adapted.heads.requires_grad_(part == "all")
                settings = LoopSettings(steps=_ADAPTING_STEPS, lr=rate, weight_decay=0, warmup=10)
                adapt_briefly(adapted, draw, settings, self.seed)
                path = errors.rollout(_on_arrays(adapted.step), *test[:2], test.states[:, 0])
                found[f"adapted_{part}_{shots}"] = float(
                    np.square(path - test.states[:, 1:]).mean()
                )
        return found
