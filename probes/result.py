"""What a probe found, and its folder."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kg.common import files, outputs
from kg.common.errors import InputError

PROBED = outputs.Folder("metrics.json", ("queries.jsonl",))
_METRICS = {"accuracy", "interval", "chance", "mrr", "hits", "queries", "baselines", "by_depth"}
_METRICS |= {"facts", "model", "revision", "tied", "trimmed", "split_hash", "settings"}
_FIELDS = {"subject", "relation", "object", "depth", "prompt", "continuation", "log_prob", "rank"}
_FIELDS |= {"ties", "exact", "correct", "candidates", "predicted"}


@dataclass(frozen=True, repr=False)
class ProbeResult:
    """A probe's figures, and its record of each query. docs/formats.md lists their fields."""

    metrics: dict[str, Any]
    """As in `metrics.json`."""
    queries: list[dict[str, Any]]
    """As in `queries.jsonl`."""

    @property
    def accuracy(self) -> float:
        return self.metrics["accuracy"]

    def __repr__(self) -> str:
        return f"<ProbeResult: accuracy {self.accuracy:.1%} on {len(self.queries)} queries>"

    def save(self, folder: files.PathLike, *, force: bool = False) -> None:
        with PROBED.writing(folder, force) as stage:
            files.write_jsonl(stage / "queries.jsonl", self.queries)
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
        return cls(metrics, queries)
