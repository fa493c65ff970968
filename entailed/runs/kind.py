"""What a kind of study tells the code that reads recipes and runs them."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from entailed.runs.job import Job
from kg.common.errors import InputError
from kg.common.settings import Settings

Flat = dict[str, Any]
"""Settings by dotted key."""


class Kind:
    settings: ClassVar[type[Settings]]
    job: ClassVar[type[Job[Any]]]
    short: ClassVar[Mapping[str, str]] = {}
    """Keys that stand for a longer one."""
    files: ClassVar[Mapping[str, Collection[str]]] = {}
    """Keys that name a file, each with the built-in names that it also takes."""
    folders: ClassVar[Collection[str]] = ()
    """Keys that name a folder if there is one."""
    alternatives: ClassVar[Sequence[Collection[str]]] = ()
    """Setting one key of a group unsets the others."""

    def overlay(self, under: Flat, over: Flat) -> Flat:
        chosen = {key for key, value in over.items() if value is not None and value is not False}
        replaced = {key for group in self.alternatives if chosen & {*group} for key in group}
        return {key: value for key, value in under.items() if key not in replaced} | over

    def use_graph(self, base: Flat, arms: Mapping[str, Flat], sweep: Flat, graph: Path) -> None:
        raise InputError("--graph: this is not a study of a graph's facts")

    def arms(self, listed: Mapping[str, Flat]) -> Mapping[str, Flat]:
        return listed

    def is_swept(self, key: str, own: Flat) -> bool:
        return key not in own

    def combine(self, name: str, base: Flat, point: Flat, own: Flat, where: str) -> Flat:
        """An arm's keys, at one point of the sweep."""
        return self.overlay(self.overlay(base, point), own)

    def load(self, folder: Path) -> Any:
        """A run's results, as `entailed.reporting.page.Results`."""
        raise NotImplementedError
