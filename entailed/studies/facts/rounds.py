"""Training in rounds, each from the last one's weights: a curriculum, and self-training."""

from dataclasses import dataclass
from pathlib import Path

from entailed.studies.facts.arm import Arm
from entailed.studies.facts.settings import ArmSettings
from finetune.models.sources.model_ref import ModelRef
from kg.common import files
from kg.graph import COLUMNS, Fact, read_rows
from kg.split import Split


@dataclass(frozen=True)
class Round:
    folder: Path
    """Holds its `corpus.jsonl`, and the `guesses.tsv` that were made for it."""
    model: Path
    settings: ArmSettings
    """With its share of the budget, and its own length of path."""
    seed: int

    @property
    def corpus(self) -> Path:
        return self.folder / "corpus.jsonl"


def plan(settings: ArmSettings, job: Path, seed: int) -> list[Round]:
    """The rounds share the budget equally. The last one's model is the job's."""
    count, longest, train = settings.rounds.count, settings.phrase.length, settings.train
    key, budget = ("tokens", train.tokens) if train.tokens else ("steps", train.length)
    if count == 1:
        return [Round(job, job / "model", settings, seed)]
    shortest = min(2, longest) if settings.rounds.curriculum else longest
    rounds = []
    for at in range(count):
        folder, left = job / "rounds" / str(at + 1), count - at - 1
        share = train.model_copy(update={key: budget * (at + 1) // count - budget * at // count})
        length = shortest + (longest - shortest) * at // (count - 1)
        phrase = settings.phrase.model_copy(update={"length": length})
        own = settings.model_copy(update={"train": share, "phrase": phrase})
        model = (folder if left else job) / "model"
        # Seeds differ, or every round would meet the same batches.
        rounds.append(Round(folder, model, own, seed + 1_000_003 * left))
    return rounds


def model_folders(job: Path) -> list[Path]:
    """Of every round that has begun, in order."""
    earlier = sorted(job.glob("rounds/*/model"), key=lambda path: int(path.parent.name))
    return [*earlier, *job.glob("model")]


def _read(path: Path, split: Split) -> list[Fact]:
    return [fact for _, fact, _ in read_rows(path, split.entities, ("confidence",))]


def stored_guesses(job: Path, split: Split) -> list[Fact]:
    paths = sorted(job.glob("rounds/*/guesses.tsv"))
    return [fact for path in paths for fact in _read(path, split)]


def new_guesses(source: ModelRef, current: Round, arm: Arm) -> list[Fact]:
    """What the model `source` adds to the training facts of a round."""
    from finetune.models.devices import Processes
    from finetune.models.sources.loading import load_model
    from probes.self_training import guess

    processes, path, wanted = Processes(), current.folder / "guesses.tsv", arm.settings.rounds
    split = arm.split
    if not processes.on_main(path.exists):
        found = guess(
            load_model(source).to(processes.device).eval(),
            source.tokenizer(),
            arm.phrasebook.templates,
            split.entities,
            [*split.train, *sorted(arm.guesses)],
            wanted.confidence,
            wanted.keep_shape,
        )

        def write() -> None:
            rows = ((*fact, f"{share:.4f}") for fact, share in sorted(found.items()))
            with files.staged_file(path) as stage:
                files.write_table(stage, (*COLUMNS, "confidence"), rows)

        processes.on_main(write)
    return _read(path, split)
