"""What a probe found, and its folder."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kg.common import files, outputs
from kg.common.errors import InputError

PROBED = outputs.Folder("metrics.json", ("queries.jsonl", "others.jsonl"))
_METRICS = {"accuracy", "interval", "chance", "mrr", "hits", "queries", "baselines", "by_depth"}
_METRICS |= {"facts", "model", "revision", "tied", "trimmed", "split_hash", "settings"}
_FIELDS = {"subject", "relation", "object", "depth", "prompt", "continuation", "log_prob", "rank"}
_FIELDS |= {"ties", "exact", "correct", "candidates", "predicted"}


@dataclass(frozen=True, repr=False)
class ProbeResult:
    """A probe's figures, and its record of each query.

    It has `accuracy`, `metrics`, `queries`, `to_pandas()`, `save(folder)` and
    `ProbeResult.load(folder)`.
    """

    metrics: dict[str, Any]
    """As in `metrics.json`."""
    queries: list[dict[str, Any]]
    """As in `queries.jsonl`."""
    others: list[dict[str, Any]] = field(default_factory=list)
    """Of a split with controls: the records of those, and of unseen wordings."""

    @property
    def accuracy(self) -> float:
        return self.metrics["accuracy"]

    def __repr__(self) -> str:
        return f"<ProbeResult: accuracy {self.accuracy:.1%} on {len(self.queries)} queries>"

    def to_pandas(self) -> Any:
        """A DataFrame with a row for each query."""
        return as_frame([*self.queries, *self.others])

    def save(self, folder: files.PathLike, *, force: bool = False) -> None:
        with PROBED.writing(folder, force) as stage:
            files.write_jsonl(stage / "queries.jsonl", self.queries)
            if self.others:
                files.write_jsonl(stage / "others.jsonl", self.others)
            files.write_json(stage / "metrics.json", self.metrics)

    @classmethod
    def load(cls, folder: files.PathLike) -> "ProbeResult":
        metrics, path = files.read_json(Path(folder, "metrics.json")), Path(folder, "queries.jsonl")
        if missing := _METRICS - metrics.keys():
            raise InputError(
                f"{Path(folder, 'metrics.json')}: is damaged: it has no {min(missing)}"
            )
        queries = []
        for line, query in files.read_jsonl(path):
            if missing := _FIELDS - query.keys():
                raise InputError(f"{path}:{line}: is damaged: it has no {min(missing)}")
            queries.append(query)
        if len(queries) != metrics["queries"]:
            raise InputError(
                f"{path}: has {len(queries)} of the {metrics['queries']} queries, so "
                "it may be cut short"
            )
        others = files.read_jsonl(path.with_name("others.jsonl")) if "parts" in metrics else ()
        return cls(metrics, queries, [record for _, record in others])


def as_frame(records: Iterable[Mapping[str, Any]]) -> Any:
    """A fact's further columns become columns named `columns.NAME`, with numbers as numbers."""
    import pandas

    frame = pandas.json_normalize(list(map(dict, records)), max_level=1)
    for name in (name for name in frame if name.startswith("columns.")):
        with suppress(ValueError):
            frame[name] = pandas.to_numeric(frame[name])
    return frame
