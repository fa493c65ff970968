"""A finetune folder over its life: claimed, logged to, resumed, finished."""

import json
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from finetune.settings import TrainSettings
from phrasing.support import InputError, files, settings

_LOGS = ("train.jsonl", "probes.jsonl")
_TRACKED = ("tensorboard", "wandb")


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other commands out of a folder. The system lets go if this process dies."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / ".lock", timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(f"{folder}: another command is working in this folder") from None
    try:
        files.sweep(folder)
        yield
    finally:
        lock.release()


class TrainingFolder:
    """`started.json` says what is being trained here; `finetune.json` that it is finished."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoint = path / "checkpoint.safetensors"
        self._started, self._finished = path / "started.json", path / "finetune.json"

    def inspect(self, identity: Mapping[str, Any], force: bool) -> dict[str, Any] | None:
        """Refuse a folder that holds other work. Returns the record of this work, if finished."""
        if force or not self._started.exists():
            files.check_free(self.path, force)
            return None
        begun = files.read_json(self._started)["identity"]
        settings.check_unchanged(begun, identity, TrainSettings, self.path)
        return files.read_json(self._finished) if self._finished.exists() else None

    def borrow(self, identity: Mapping[str, Any], others: Iterable[Path]) -> None:
        """Copy a finished folder of the same work, unless the work was begun here."""
        for other in map(TrainingFolder, others):
            if self._started.exists():
                return
            if other._finished.exists() and files.read_json(other._started)["identity"] == identity:
                with files.staged_folder(self.path, self._finished.name) as stage:
                    shutil.copytree(other.path, stage, dirs_exist_ok=True)

    def claim(self, identity: Mapping[str, Any], force: bool) -> None:
        if force:
            self._clear()
        self.inspect(identity, force)
        files.write_json(self._started, {"identity": identity})

    def _clear(self) -> None:
        saved = files.read_json(self._finished)["files"] if self._finished.exists() else []
        # Left beside new weights, any of these could be loaded in their place.
        saved += [path.name for path in self.path.glob("*.safetensors*")]
        saved += ["config.json", "adapter_config.json"]
        for name in (self._finished.name, *saved, *_LOGS, *_TRACKED, self._started.name):
            files.remove(self.path / Path(name).name)

    def abandon(self) -> None:
        """After an error: leave nothing behind, unless there is something to resume from."""
        if not self.checkpoint.exists():
            for name in (*_LOGS, *_TRACKED, self._started.name, ".lock", "best.safetensors"):
                files.remove(self.path / name)
            if not any(self.path.iterdir()):
                self.path.rmdir()

    def rewind(self, step: int) -> None:
        """Drop the log lines after a checkpoint, since those steps will be made again."""
        for name in _LOGS:
            if (path := self.path / name).exists():
                lines = path.read_text("utf-8").splitlines(keepends=True)
                kept = [x for x in lines if x.endswith("\n") and 0 < step >= json.loads(x)["step"]]
                files.write_text(path, "".join(kept))

    def append(self, log: str, line: Mapping[str, Any]) -> None:
        with (self.path / log).open("a", encoding="utf-8") as file:
            file.write(json.dumps(line) + "\n")

    @contextmanager
    def finishing(self, record: dict[str, Any]) -> Iterator[Path]:
        """A place to save the model. Its files land together, and the checkpoint then goes."""
        with files.staged_folder(self.path, self._finished.name) as stage:
            yield stage
            record["files"] = sorted(path.name for path in stage.iterdir())
            files.write_json(stage / self._finished.name, record)
        self.checkpoint.unlink(missing_ok=True)
