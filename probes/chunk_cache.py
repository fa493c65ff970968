"""The records of an unfinished probe, so that repeating its command goes on where it stopped."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from kg.common import files
from kg.common.errors import InputError, log

Records = list[dict[str, Any]]


class ChunkCache:
    """A hidden folder beside the output, with a file for each chunk of queries that is done."""

    def __init__(self, out: Path, identity: object) -> None:
        """`identity` is all that the records depend on."""
        out = out.resolve()
        self._folder = out.with_name(f".{out.name}.unfinished")
        self._identity, self._has_resumed = files.digest(identity), False

    def done_once(self, chunk: int, work: Callable[[], Records]) -> Records:
        path = self._folder / f"{files.digest([self._identity, chunk])}.json"
        try:
            records = files.read_json(path)["records"]
        except InputError:
            records = work()
            files.write_json(path, {"records": records})
            return records
        if not self._has_resumed:
            log.info("Resuming an unfinished probe.")
        self._has_resumed = True
        return records

    def remove(self) -> None:
        if self._folder.is_dir():
            files.remove(self._folder)
