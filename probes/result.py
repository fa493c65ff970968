"""What a probe found, and its folder."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kg import files


@dataclass(frozen=True, repr=False)
class ProbeResult:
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
        files.check_free(Path(folder), force)
        with files.staged_folder(Path(folder), "metrics.json") as stage:
            files.write_jsonl(stage / "queries.jsonl", self.queries)
            files.write_json(stage / "metrics.json", self.metrics)

    @classmethod
    def load(cls, folder: files.PathLike) -> "ProbeResult":
        metrics = files.read_json(Path(folder, "metrics.json"))
        return cls(metrics, [row for _, row in files.read_jsonl(Path(folder, "queries.jsonl"))])
