"""Facts for any function: from a graph, a split, either's folder, or what `import` reads."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from entailed.api.arguments import as_facts, checked
from entailed.api.importing import import_graph
from entailed.samples import SAMPLES, or_sample
from kg.common import files
from kg.common.errors import InputError
from kg.graph import Graph
from kg.readers.benchmarks import is_benchmark
from kg.settings import FileSettings
from kg.split import Split

Source = Graph | Split | files.PathLike | Any
"""A `Graph`, a `Split`, either's folder, or whatever `import_graph` takes."""


def read_facts(
    source: Source, keywords: Mapping[str, Any], seed: int = 0
) -> tuple[Graph | Split, dict[str, Any]]:
    """Read the facts with the options of `import`. The other keywords are returned too."""
    found, rest = imported(source, keywords, seed)
    return as_facts(found), rest


def imported(
    source: Source, keywords: Mapping[str, Any], seed: int
) -> tuple[Graph | Split | files.PathLike, dict[str, Any]]:
    """As `read_facts`, but a graph's or a split's folder is left unopened."""
    options, rest = part_keywords(keywords)
    if (stored := as_stored(source)) is None:
        return import_graph(source, seed=seed, **options), rest
    if flags := checked(FileSettings, options, "import").given_flags():
        raise InputError(f"{flags[0]} is for reading a file, and {stored} is imported already")
    return stored, rest


def part_keywords(keywords: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Part the keywords into the options of `import` and the rest."""
    own = {key: value for key, value in keywords.items() if key in FileSettings.model_fields}
    return own, {key: value for key, value in keywords.items() if key not in own}


def parts_of(source: Source) -> list[Any]:
    return list(source) if isinstance(source, list | tuple) else [source]


def as_stored(source: Source) -> Graph | Split | files.PathLike | None:
    """The graph, the split or the folder that `source` is. None if it must be imported."""
    if len(parts := parts_of(source)) != 1:
        return None
    if not isinstance(only := or_sample(parts[0]), str | os.PathLike):
        return only if isinstance(only, Graph | Split) else None
    if not (path := Path(only)).exists():
        hint = "" if path.suffix else f"; the samples are {' and '.join(SAMPLES)}"
        raise InputError(f"{path}: no such file or directory{hint}")
    is_ours = (path / "graph.json").exists() or (path / "split.json").exists()
    return only if is_ours or (path.is_dir() and not is_benchmark(path)) else None


def paths_of(source: Source, keywords: Mapping[str, Any]) -> list[Any]:
    """All that is read, which no output may replace."""
    return [*parts_of(source), keywords.get("labels"), keywords.get("relation_labels")]


def default_out(source: Source, kind: str) -> Path:
    """A name in the working folder: `catalogue-model` for `data/catalogue.csv.gz` and "model"."""
    first = next(iter(parts_of(source)), None)
    if not isinstance(first, str | os.PathLike):
        raise InputError("these facts have no file to name the result after; pass out=")
    name = os.path.basename(os.path.abspath(first))
    if not os.path.isdir(first):
        name = Path(re.sub(r"(?i)\.(gz|bz2|xz)$", "", name)).stem
    return Path(f"{name}-{kind}" if name else kind)
