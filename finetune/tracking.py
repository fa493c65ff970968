"""Copying the training log to Accelerate's trackers."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from kg.common import settings
from kg.common.errors import InputError, first_line

EVERY = 10
"""Steps between lines of the loss. A tracker flushes each one, which a small model would feel."""


class Trackers:
    def __init__(self) -> None:
        self._started: list[Any] = []

    def start(self, names: Sequence[str], folder: Path, step: int) -> None:
        for name in dict.fromkeys(names):
            self._started.append(_start(name, folder, step))

    def close(self) -> None:
        while self._started:
            self._started.pop().finish()

    def log(self, line: Mapping[str, Any], prefix: str) -> None:
        for tracker in self._started:
            metrics = {f"{prefix}/{key}": v for key, v in settings.flatten(line).items()}
            numbers = {key: v for key, v in metrics.items() if isinstance(v, int | float)}
            tracker.log(numbers, step=numbers.pop(f"{prefix}/step"))


def _start(name: str, folder: Path, start: int) -> Any:
    from accelerate.tracking import LOGGER_TYPE_TO_CLASS

    kind = LOGGER_TYPE_TO_CLASS[name]
    try:
        if name == "tensorboard":
            # After a resumption, the steps that are made again replace their first copies.
            tracker = kind(name, folder, purge_step=start + 1)
        else:
            tracker = kind("entailed", name="/".join(folder.absolute().parts[-4:]), dir=folder)
        tracker.start()
    except ImportError:
        raise InputError(f"the tracker {name} is not installed: pip install {name}") from None
    except Exception as error:  # A service can fail in any way.
        raise InputError(f"the tracker {name} did not start: {first_line(error)}") from error
    return tracker
