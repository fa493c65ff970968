"""Turning what a caller gave into values."""

import functools
from collections.abc import Callable, Mapping, Sequence
from os import PathLike, fspath
from pathlib import Path
from typing import Any, TypeVar, cast

from finetune.models.device_choice import using_device
from kg.common import files
from kg.common.errors import InputError
from kg.common.settings import S, validate
from kg.graph import Graph
from kg.split import Split

F = TypeVar("F", bound=Callable[..., Any])


def on_device(function: F) -> F:
    """Run a function on the device that its `device` keyword names."""

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        with using_device(keywords.get("device")):
            return function(*arguments, **keywords)

    return cast(F, call)


def checked(kind: type[S], options: Mapping[str, Any], where: str) -> S:
    """As Python is written: one string will do for a list, and any kind of number for a number."""
    lists = [name for name, field in kind.model_fields.items() if field.default == []]
    given = {k: listed(v or ()) if k in lists else v for k, v in options.items()}
    return validate(kind, given, where, strict=False)


def listed(value: files.PathLike | Sequence[files.PathLike]) -> list[str]:
    """One string or path stands for a list of one, not for its characters."""
    return [fspath(each) for each in ([value] if isinstance(value, str | PathLike) else value)]


def as_graph(graph: Graph | files.PathLike) -> Graph:
    return graph if isinstance(graph, Graph) else Graph.load(graph)


def as_split(split: Split | files.PathLike) -> Split:
    return split if isinstance(split, Split) else Split.load(split)


def is_graph_folder(folder: files.PathLike) -> bool:
    return Path(folder, "graph.json").exists() and not Path(folder, "split.json").exists()


def as_facts(given: Graph | Split | files.PathLike) -> Graph | Split:
    if isinstance(given, Graph | Split):
        return given
    if Path(given).is_dir() and not (is_graph_folder(given) or Path(given, "split.json").exists()):
        raise InputError(
            f"{given}: not a graph or split folder: it has no graph.json or split.json"
        )
    return Graph.load(given) if is_graph_folder(given) else Split.load(given)
