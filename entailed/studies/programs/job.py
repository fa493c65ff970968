"""A job of a study of programs: episodes, a pretrained codec, a model, and its scores."""

import math
from collections.abc import Sequence
from functools import cache, cached_property
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any, Self

from numpy.random import SeedSequence

from entailed.runs.job import Job, MakeBar, small_estimate
from entailed.studies.programs.settings import ProgramSettings, SearchSettings
from finetune.settings import LoopSettings
from kg.common import files

if TYPE_CHECKING:
    from entailed.studies.programs.episodes import Task

_VALIDATED = 500


class ProgramJob(Job[ProgramSettings]):
    study = "programs"

    @classmethod
    def preflight(
        cls, planned: Sequence[Self], chosen: Sequence[Self], usual_size: int | None
    ) -> dict[tuple[str, int], Any]:
        from entailed.studies.programs.episodes import fingerprint

        identities = super().preflight(planned, chosen, usual_size)
        once = cache(fingerprint)
        for job in planned:
            identities[job.arm, job.seed]["task"]["pictures"] = once(job.settings.task)
        return identities

    @cached_property
    def task(self) -> "Task":
        from entailed.studies.programs.episodes import Task

        return Task(self.settings.task, self.seed)

    def _build(self, codec: Any) -> Any:
        from finetune.models.neo.in_context import InContext
        from finetune.models.neo.model import ContMono, Neo

        shape = self.settings.model
        if shape.kind == "transformer":
            return InContext(shape, codec.space)
        return (ContMono if shape.kind == "cont-mono" else Neo)(shape, codec)

    def estimate(self, devices: int) -> dict[str, Any]:
        from finetune.models.devices import Processes
        from finetune.models.neo.batches import model_batches
        from finetune.models.neo.codecs import Codec

        settings, codec = self.settings, Codec(self.settings.codec, self.task.space)
        data = 4 * settings.task.episodes * (math.prod(codec.space.shape) + 4 * codec.size)
        model = self._build(codec).to(Processes().device)
        draw = model_batches(model, *self.task.episodes("validation", 16)[:4])
        return small_estimate(model, draw, settings.train, settings.task.episodes, data)

    def stages(self, make_bar: MakeBar) -> None:
        from finetune.models.neo.batches import codec_batches
        from finetune.models.neo.codecs import Codec
        from finetune.small_trainer import fit, seeded

        settings, task, seed = self.settings, self.task, self.seed
        codec = seeded(seed, lambda: Codec(settings.codec, task.space))
        inputs: dict[str, Any] = {"task": task.identity}
        if settings.model.kind != "transformer":
            inputs["codec"] = settings.codec.model_dump()
            fit(
                codec,
                lambda: codec_batches(codec, task.observations),
                self.folder / "codec",
                settings.codec.training,
                inputs,
                seed,
                twins=self.twins("codec"),
                progress=make_bar(f"{self}: pretraining"),
            )

        inputs["model"] = settings.model.model_dump()
        if settings.probe.validate_hard:
            inputs["validate_hard"] = True
        if settings.search != SearchSettings():
            inputs["search"] = settings.search.model_dump()
        self._score(self._train(codec, inputs, make_bar))
        del vars(self)["task"]  # A run keeps its finished jobs, but need not keep their episodes.

    def _train(self, codec: Any, inputs: dict[str, Any], make_bar: MakeBar) -> Any:
        """Any short starts come out of the budget of steps, and the best of them goes on."""
        from finetune.models.neo.batches import model_batches
        from finetune.small_trainer import fit, seeded

        train, search = self.settings.train, self.settings.search

        def trained(model: Any, stage: str, loop: LoopSettings, seed: int, rollouts: int) -> Any:
            fit(
                model,
                lambda: model_batches(model, *self.task.episodes("train")[:4], rollouts=rollouts),
                self.folder / stage,
                loop,
                inputs,
                seed,
                probe=self._validate,
                choose_by="validation",
                twins=self.twins(stage),
                progress=make_bar(f"{self}: {'training' if stage == 'model' else stage}"),
            )
            return model

        def fresh(seed: int) -> Any:
            return seeded(seed, lambda: self._build(codec))

        if search.starts == 1:
            return trained(fresh(self.seed), "model", train, self.seed, search.rollouts)
        steps = max(1, int(train.length * search.start_share / search.starts))
        short = train.model_copy(update={"steps": steps})
        seeds = SeedSequence(self.seed).generate_state(search.starts).tolist()
        starts = [
            trained(fresh(seed), f"start-{number}", short, seed, rollouts=1)
            for number, seed in enumerate(seeds, 1)
        ]
        best = max(starts, key=lambda model: self._validate(model)["validation"])
        rest = train.model_copy(update={"steps": max(1, train.length - search.starts * steps)})
        return trained(best, "model", rest, self.seed, search.rollouts)

    def _validate(self, model: Any) -> dict[str, float]:
        """On new inputs of training programs, and always greedily."""
        from probes.programs.metrics import Method, records

        method = Method(self.settings.model.longest, self.settings.probe.validate_hard)
        found = records(model, self.task.episodes("validation", _VALIDATED), method, self.seed)
        mean = fmean(record["transfer"] for record in found)
        return {"validation": mean if self.task.space.symbols else -mean}

    def _score(self, model: Any) -> None:
        from finetune.models.neo.model import Neo
        from probes.programs import metrics as programs

        settings, task, probe = self.settings, self.task, self.settings.probe
        found, shown = [], []
        for name in task.test_sets:
            tests, refine = task.episodes(name), (probe.refine_steps, probe.refine_lr)
            steps = probe.longest_test if name == "len" else settings.model.longest
            for hard in (True, False):
                method = programs.Method(steps, hard, probe.samples, probe.temperature, refine)
                some = programs.records(model, tests, method, self.seed)
                found += [{"set": name, "hard": hard, **record} for record in some]
                if hard == probe.hard and isinstance(model, Neo):
                    shown += [
                        {"set": name, **e} for e in programs.examples(model, tests, some, hard)
                    ]
        metrics = programs.summarise(found, probe.hard)
        metrics["headline"] = ["transfer_id", "transfer_comp", "transfer_len"]
        metrics |= {"family": settings.task.family, "pictures": task.pictures, "examples": shown}
        metrics["symbols"] = task.symbols
        if isinstance(model, Neo):
            metrics |= programs.alignment(model, task.primitive_pairs())
            metrics["row"]["primitiveness"] = metrics.pop("primitiveness")
            if task.world:
                metrics["read_back"] = self._read_back(model, sorted(map(int, metrics["usage"])))
                for key in ("moves_recovered", "found_constraints"):
                    metrics["row"][key] = float(metrics["read_back"][key])
                    metrics["headline"].append(key)
        record = files.read_json(self.folder / "model" / "finetune.json")
        metrics["row"] |= {key: record.get(key) for key in ("parameters", "steps", "chosen_step")}
        if task.pictures:
            metrics["row"]["pictures"] = task.pictures
        self.save_scores(metrics, found)

    def _read_back(self, model: Any, used: list[int]) -> dict[str, Any]:
        """The graph of the codes in use, which is stored beside the world's."""
        import torch

        from finetune.models.devices import Processes
        from probes.programs.metrics import every_code
        from probes.programs.read_back import compare, learned_graph

        world = self.task.world
        assert world
        ends = every_code(model, torch.arange(len(world.entities))[:, None, None]).flatten(1)
        learned = learned_graph(world, {code: ends[code].tolist() for code in used})

        def save(folder: Path = self.folder) -> None:
            world.save(folder / "graph", force=True)
            learned.save(folder / "learned", force=True)

        Processes().on_main(save)
        return compare(world, learned)
