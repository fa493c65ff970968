"""One arm with one seed, in a study of any kind."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Generic, Self, TypeVar

from entailed.display import Update, number
from finetune.settings import OPERATIONAL
from kg.common import files, outputs
from kg.common.settings import Settings, flatten
from probes.queries import FACTS

S = TypeVar("S", bound=Settings)
T = TypeVar("T")
MakeBar = Callable[[str], Update]
PROCESS_BYTES = 0.6e9
"""The memory that a process takes before it holds a model."""


def prefixed(make_bar: MakeBar, name: str) -> MakeBar:
    return lambda label: make_bar(f"{name}: {label}")


def job_folder(run: Path, arm: str, seed: int) -> Path:
    safe = re.sub(r"[^\w.,=+-]", "_", arm)
    # Two names must not come to share a folder, and a swept path can be long.
    name = arm if safe == arm and len(arm) < 100 else f"{safe[:60]}-{files.digest(arm)[:6]}"
    return run / name / f"seed-{seed}"


def unprobed(folder: Path) -> list[str]:
    return [facts for facts in FACTS if not (folder / facts / "metrics.json").exists()]


def is_done(folder: Path) -> bool:
    return (folder / "scores" / "metrics.json").exists() or not unprobed(folder)


@dataclass(frozen=True)
class Job(ABC, Generic[S]):
    study: ClassVar[str]
    arm: str
    seed: int
    settings: S
    folder: Path
    trust_remote_code: bool = False
    shared: dict[object, Any] = field(default_factory=dict, compare=False, repr=False)

    def once(self, key: object, make: Callable[[], T]) -> T:
        """What several jobs of a run need is read or made by the first."""
        if (text := repr(key)) not in self.shared:
            self.shared[text] = make()
        return self.shared[text]

    def __str__(self) -> str:
        return f"{self.arm}, seed {self.seed}"

    def save(self, identity: dict[str, Any]) -> None:
        about = {"study": self.study, "arm": self.arm, "seed": self.seed}
        about |= {"settings": self.settings.model_dump(), "identity": identity}
        files.write_json(self.folder / "job.json", about)

    @classmethod
    def preflight(
        cls, planned: Sequence[Self], chosen: Sequence[Self], usual_size: int | None
    ) -> dict[tuple[str, int], Any]:
        """Find what is wrong with any job before the first starts. Returns each one's identity:
        all that decides its results, with files counted by their content and not their place.
        """
        exclude: Any = {"train": OPERATIONAL}
        return {(job.arm, job.seed): job.settings.model_dump(exclude=exclude) for job in planned}

    @property
    def inputs(self) -> list[str]:
        """Every setting that may name a file."""
        return [
            v
            for v in flatten(self.settings.model_dump()).values()
            if isinstance(v, str) and v and len(v) < 255
        ]

    def offline(self, scratch: Path) -> Self:
        """The job as a dry run counts it."""
        return self

    @abstractmethod
    def estimate(self, devices: int) -> dict[str, Any]:
        """Its `sentences`, `steps`, `tokens` and `parameters`, a rough `memory_gb`, and
        the `seconds` that training would take on this machine.
        """

    @abstractmethod
    def stages(self, make_bar: MakeBar) -> None:
        """Do each stage that is not done yet."""

    def run(self, make_bar: MakeBar) -> None:
        from finetune.models.devices import Processes

        with ExitStack() as stack:
            Processes().on_main(lambda: stack.enter_context(outputs.locked(self.folder)))
            self.stages(make_bar)

    def outcome(self) -> str:
        """A few words on a finished job."""
        stored = files.read_json(self.folder / "scores" / "metrics.json")
        return ", ".join(f"{key} {number(stored['row'][key])}" for key in stored["headline"])

    def twins(self, stage: str) -> list[Path]:
        """This stage in the other arms, which may have done the same work."""
        return sorted(self.folder.parent.parent.glob(f"*/{self.folder.name}/{stage}"))

    def save_scores(self, metrics: dict[str, Any], records: Sequence[dict[str, Any]]) -> None:
        """`metrics` has the `row` of results.csv, its `headline` keys, and what figures need."""
        from finetune.models.devices import Processes

        def write() -> None:
            with files.staged_folder(self.folder / "scores", "metrics.json") as stage:
                files.write_jsonl(stage / "records.jsonl", records)
                files.write_json(stage / "metrics.json", metrics)

        Processes().on_main(write)


def small_estimate(
    model: Any, draw: Any, train: Any, examples: int, data_bytes: float
) -> dict[str, Any]:
    """For a model with its own loss, whose examples count as sentences and as tokens."""
    from finetune.small_trainer import seconds_a_step

    weights = sum(parameter.numel() for parameter in model.parameters())
    return {
        "sentences": examples,
        "steps": train.length,
        "tokens": train.length * train.batch_size,
        "parameters": weights,
        "seconds": train.length and train.length * seconds_a_step(model, draw, train),
        "memory_gb": (16 * weights + data_bytes + PROCESS_BYTES) / 1e9,
    }
