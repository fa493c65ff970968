"""Probes of one model at several steps of its training: one table, and one figure."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from kg.common import files, outputs
from probes.result import PROBED, ProbeResult, as_frame

_OF_PROBES = [f"probe-*/{name}" for name in (PROBED.marker, *PROBED.names)]
CURVE = outputs.Folder("curve.json", ("curve.csv", "curve.svg", "curve.pdf", *_OF_PROBES))


@dataclass(frozen=True, repr=False)
class ProbeCurve:
    """What `probe` gives for several checkpoints or revisions, in the order of their steps.

    It has `results` (a `ProbeResult` for each step), `rows`, `to_pandas()` and `save(folder)`.
    """

    results: dict[int | str, ProbeResult]
    """By step or, if some model's step is not known, by name."""

    def __repr__(self) -> str:
        return f"<ProbeCurve of {len(self.results)} probes>"

    @property
    def rows(self) -> list[dict[str, Any]]:
        """As in `curve.csv`: a row for each step and each group of facts."""
        return [
            {"step": step, **row}
            for step, result in self.results.items()
            for row in _rows(result.metrics)
        ]

    def to_pandas(self) -> Any:
        """A DataFrame with a row for each step and query."""
        return as_frame(
            {"step": step, **record}
            for step, result in self.results.items()
            for record in (*result.queries, *result.others)
        )

    def save(self, folder: files.PathLike, *, force: bool = False) -> None:
        from entailed.reporting.drawing import Picture, lines_by_group, styled
        from entailed.reporting.page import write_csv

        with CURVE.writing(folder, force) as stage, styled():
            for at, result in enumerate(self.results.values(), 1):
                result.save(stage / f"probe-{at}")
            write_csv(rows := self.rows, stage / "curve.csv")
            picture = Picture.of("", lines_by_group(rows, "step"), "")
            (stage / "curve.svg").write_bytes(picture.svg)
            (stage / "curve.pdf").write_bytes(picture.pdf)
            files.write_json(stage / CURVE.marker, {"steps": list(self.results)})


def _rows(metrics: dict[str, Any]) -> Iterator[dict[str, Any]]:
    groups = {metrics["facts"]: metrics, **metrics.get("parts", {})}
    groups.pop("trained", None)
    for column, own in metrics.get("by_column", {}).items():
        # A fact's exposures grow from one checkpoint to the next, so they make no lasting groups.
        if column != "exposures":
            groups |= {f"{column} {label}": each for label, each in own.items()}
    for group, each in groups.items():
        low, high = each["interval"] or (None, None)
        row = {"group": group, "accuracy": each["accuracy"], "low": low, "high": high}
        bits = {f"bits_{key}": value for key, value in each.get("bits", {}).items()}
        yield row | {"chance": each["chance"], "queries": each["queries"]} | bits
