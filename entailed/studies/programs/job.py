"""A job of a study of programs: episodes, a pretrained codec, a model, and its scores."""

import math
from collections.abc import Sequence
from functools import cache, cached_property
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any, Self

from entailed.runs.job import Job, MakeBar, small_estimate
from entailed.studies.programs.settings import ProgramSettings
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
        from finetune.models.neo.batches import codec_batches, model_batches
        from finetune.models.neo.codecs import Codec
        from finetune.small_trainer import fit, seeded
        from probes.programs.metrics import Method, records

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

        inputs = {**inputs, "model": settings.model.model_dump()}
        if hard := settings.probe.validate_hard:
            inputs["validate_hard"] = True

        def validate(plain: Any) -> dict[str, float]:
            """On new inputs of training programs, and always greedily."""
            tests = task.episodes("validation", _VALIDATED)
            found = records(plain, tests, Method(settings.model.longest, hard), seed)
            mean = fmean(record["transfer"] for record in found)
            return {"validation": mean if task.space.symbols else -mean}

        model = seeded(seed, lambda: self._build(codec))
        fit(
            model,
            lambda: model_batches(model, *task.episodes("train")[:4]),
            self.folder / "model",
            settings.train,
            inputs,
            seed,
            probe=validate,
            choose_by="validation",
            twins=self.twins("model"),
            progress=make_bar(f"{self}: training"),
        )
        self._score(model)
        del vars(self)["task"]  # A run keeps its finished jobs, but need not keep their episodes.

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
