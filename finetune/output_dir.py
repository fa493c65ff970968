"""A finetune folder over its life: claimed, logged to, resumed, finished."""

import json
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from finetune.models.sources.model_ref import EXPOSURES, MODEL_FILES
from finetune.settings import TrainSettings
from kg.common import files, outputs, settings
from kg.common.errors import InputError

AGAIN = ".retraining"
"""Where forced work is done, so that what it replaces survives until it is finished."""
TAUGHT = ("corpus.jsonl", "teach.json", "answers.jsonl", "report.html")
CARD = "README.md"
_STARTED, _FINISHED = "started.json", "finetune.json"
_LOGS = ("train.jsonl", "probes.jsonl")
_CHECKPOINT = "checkpoint.safetensors"
_WORK = (_STARTED, *_LOGS, _CHECKPOINT, "best.safetensors")
SCHEDULE = "schedule.npy"
CHECKPOINTS = "checkpoints"
_KEPT = ("sentences.npy", SCHEDULE, EXPOSURES)
_OF_CHECKPOINTS = [f"{CHECKPOINTS}/step-*/{name}" for name in (_FINISHED, *_KEPT, *MODEL_FILES)]
_TRACKED = ("tensorboard", "wandb")


def _saved(folder: Path) -> list[str]:
    """The files of the finished model. If its record is damaged, all that a model can have."""
    if not outputs.is_marker(folder / _FINISHED):
        return list(MODEL_FILES) if files.set_aside(folder / _FINISHED).exists() else []
    try:
        return [Path(name).name for name in files.read_json(folder / _FINISHED)["files"]]
    except (InputError, KeyError, TypeError):
        return [*MODEL_FILES, *_KEPT]


def has_our_card(folder: Path) -> bool:
    path = folder / CARD
    return path.is_file() and b"<!-- Written by entailed teach" in path.read_bytes()


def _written(folder: Path) -> list[str]:
    measured = TAUGHT[1:] if outputs.is_marker(folder / "teach.json") else ()
    card = [CARD] if has_our_card(folder) else []
    return [*_WORK, _FINISHED, *_saved(folder), *measured, *card, *_OF_CHECKPOINTS]


FINETUNED = outputs.Folder(_STARTED, (*_WORK, _FINISHED, *_KEPT, *MODEL_FILES), _written)


class TrainingFolder:
    """`started.json` says what is being trained here; `finetune.json` that it is finished."""

    def __init__(
        self, path: Path, inputs: Sequence[object] = (), more_files: Sequence[str] = ()
    ) -> None:
        self.path = self.work = path
        """`work` holds the logs and the checkpoint until training ends."""
        self._kind = replace(FINETUNED, names=(*FINETUNED.names, *more_files))
        self._inputs, self._new_trackers = inputs, list[str]()
        self._is_taught = bool(more_files)
        self.goes_on_from = 0
        """The steps of the finished model here, if it is to be trained further."""

    @property
    def checkpoint(self) -> Path:
        return self.work / _CHECKPOINT

    def begun_with(self) -> dict[str, Any]:
        """The identity of the latest work that was begun here, if there is any."""
        for path in (self.path / AGAIN / _STARTED, self.path / _STARTED):
            if path.exists() and isinstance(begun := files.read_json(path).get("identity"), dict):
                return begun
        return {}

    def cannot_go_on(self, retired: str) -> InputError:
        return InputError(
            f"{self.path}: was begun with {retired}, which this version no longer has; go on with "
            "the version that began it, or pass --force to start again"
        )

    def _check_same(self, work: Path, identity: Mapping[str, Any]) -> None:
        begun = files.read_json(work / _STARTED).get("identity")
        if not isinstance(begun, dict):
            raise InputError(f"{work / _STARTED}: is damaged; pass --force to start again")
        if begun.get("retired") and not (work / _FINISHED).exists():
            raise self.cannot_go_on(begun["retired"])
        if begun.get("retired") and self._is_taught:
            # Its corpus cannot be made again, and `teach` has compared the facts themselves.
            begun = {**identity, **{key: begun[key] for key in ("revision", "seed")}}
        begun["retired"] = identity.get("retired")
        if begun.get("corpus") != identity.get("corpus"):
            what = (
                "other facts, or other settings for their wording"
                if self._is_taught
                else "another corpus"
            )
            raise InputError(
                f"{self.path}: was started with {what}; choose another --out, or pass --force to "
                "start again"
            )
        settings.check_unchanged(begun, identity, TrainSettings, self.path)

    def _is_same(self, work: Path, identity: Mapping[str, Any]) -> bool:
        try:
            self._check_same(work, identity)
        except InputError:
            return False
        return True

    def _resumes_forced_work(self, identity: Mapping[str, Any]) -> bool:
        return self._is_same(self.path / AGAIN, identity)

    def _was_interrupted(self, work: Path, identity: Mapping[str, Any]) -> bool:
        """Whether `work` holds a whole checkpoint of this very training, and no finished model."""
        can_resume = _is_whole(work / _CHECKPOINT) and not (work / _FINISHED).exists()
        return can_resume and self._is_same(work, identity)

    def inspect(self, identity: Mapping[str, Any], force: bool) -> dict[str, Any] | None:
        """Refuse a folder that holds other work. Returns the record of this work, if finished."""
        if force or not (self.path / _STARTED).exists():
            self._kind.check(self.path, force, self._inputs)
            return None
        if self._resumes_forced_work(identity):
            return None
        self._check_same(self.path, identity)
        if not (self.path / _FINISHED).exists():
            return None
        for path in (self.path / name for name in _saved(self.path) if "*" not in name):
            if not _is_whole(path):
                raise InputError(f"{path}: is missing or cut short; pass --force to train again")
        return files.read_json(self.path / _FINISHED)

    def borrow(self, identity: Mapping[str, Any], others: Iterable[Path]) -> None:
        """Copy a finished folder of the same work, unless the work was begun here."""
        for other in others:
            if (self.path / _STARTED).exists():
                return
            done = (other / _FINISHED).exists()
            if done and files.read_json(other / _STARTED)["identity"] == identity:
                with files.staged_folder(self.path, _FINISHED) as stage:
                    shutil.copytree(other, stage, dirs_exist_ok=True)

    def claim(self, identity: Mapping[str, Any], force: bool) -> Path:
        """Returns `work`, for the other processes."""
        finished = self.inspect(identity, force)
        if finished and finished["steps"] != self.goes_on_from:
            raise InputError(f"{self.path}: another command has just finished it")
        if force and not self._was_interrupted(self.path / AGAIN, identity):
            files.remove(self.path / AGAIN)
            # The same --force command, killed before it finished, is resumed.
            force = not self._was_interrupted(self.path, identity)
        begun = (self.path / _STARTED).exists()
        if begun and (force or self.goes_on_from or self._resumes_forced_work(identity)):
            self.work = self.path / AGAIN
            if self.goes_on_from:
                files.remove(self.work)
                for name in (name for name in _LOGS if (self.path / name).exists()):
                    files.write_text(self.work / name, (self.path / name).read_text("utf-8"))
            files.sweep(self.work)
        self._new_trackers = [name for name in _TRACKED if not (self.path / name).exists()]
        files.write_json(self.work / _STARTED, {"identity": identity})
        return self.work

    def abandon(self) -> None:
        """After an error: leave nothing behind, unless there is something to resume from."""
        if not self.checkpoint.exists():
            for path in (*map(self.work.joinpath, _WORK), self.path / ".lock"):
                files.remove(path)
            for folder in self.work.glob(f"{CHECKPOINTS}/step-*"):
                files.remove(folder)
            with suppress(OSError):
                (self.work / CHECKPOINTS).rmdir()
            for name in self._new_trackers:
                files.remove(self.path / name)
            if not any(self.work.iterdir()):
                self.work.rmdir()

    def tidy(self) -> None:
        """Remove from a finished folder what a kill just after saving left there."""
        if self.checkpoint.exists() or any(self.path.glob(".*.partial")):
            with suppress(InputError, OSError), outputs.locked(self.path):
                self.checkpoint.unlink(missing_ok=True)

    def rewind(self, step: int) -> None:
        """Drop the log lines after a checkpoint, since those steps will be made again."""
        for name in _LOGS:
            if (path := self.work / name).exists():
                lines = path.read_text("utf-8").splitlines(keepends=True)
                kept = [x for x in lines if x.endswith("\n") and 0 < step >= json.loads(x)["step"]]
                files.write_text(path, "".join(kept))

    def append(self, log: str, line: Mapping[str, Any]) -> None:
        path = self.work / log
        with files.writing(lambda _: path), path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(line) + "\n")

    @contextmanager
    def keeping(self, step: int, record: Mapping[str, Any]) -> Iterator[Path]:
        """A place to save a kept checkpoint, which is then a finished model of its own."""
        with files.staged_folder(self.work / CHECKPOINTS / f"step-{step}", _FINISHED) as stage:
            yield stage
            names = sorted(path.name for path in stage.iterdir())
            files.write_json(stage / _FINISHED, {**record, "files": names})

    @contextmanager
    def finishing(self, record: dict[str, Any]) -> Iterator[Path]:
        """A place to save the model. Its files land together, and the checkpoint then goes."""
        old = FINETUNED.ours(self.path) if self.work != self.path else set()
        with files.staged_folder(self.path, _FINISHED, old) as stage:
            yield stage
            record["files"] = sorted(path.name for path in stage.iterdir())
            files.write_json(stage / _FINISHED, record)
            for name in (_STARTED, *_LOGS) if old else ():
                if (self.work / name).exists():
                    shutil.copyfile(self.work / name, stage / name)
            if old and (kept := self.work / CHECKPOINTS).exists():
                kept.rename(stage / CHECKPOINTS)
        for folder in self.path.glob(f"{CHECKPOINTS}/step-*"):
            if not any(folder.iterdir()):
                folder.rmdir()
        self.checkpoint.unlink(missing_ok=True)
        files.remove(self.path / AGAIN)


def _is_whole(path: Path) -> bool:
    from safetensors import SafetensorError, safe_open

    if path.suffix != ".safetensors" or not path.exists():
        return path.exists()
    try:
        with safe_open(path, "np"):
            return True
    except SafetensorError:
        return False
