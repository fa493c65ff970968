"""A study of `teach` itself, to the code that runs recipes."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, ClassVar

from entailed.display import percent
from entailed.reporting.comparison import difference_row
from entailed.reporting.scores import Arms, ScoredStudy, Table, table
from entailed.reporting.taught import OVERALL, PARTS
from entailed.runs.kind import Flat, Kind
from entailed.samples import SAMPLES
from entailed.studies.facts.teaching.job import TeachJob
from entailed.studies.facts.teaching.settings import TeachSettings
from phrasing.sentences.template_files import BUILT_IN

_COSTS = {
    "facts": "facts",
    "steps": "steps",
    "tokens": "tokens",
    "seconds": "seconds training",
    "general_rise": "rise on general text, bits a byte",
}


class Teaching(Kind):
    settings, job = TeachSettings, TeachJob
    short: ClassVar[Mapping[str, str]] = {"model": "model.name", "graph": "graph.path"}
    files: ClassVar[Mapping[str, Collection[str]]] = {
        "graph.path": SAMPLES,
        "probe.check": SAMPLES,
        "probe.questions": (),
        "phrase.templates": BUILT_IN,
    }
    folders = ("model.name",)
    alternatives = (("graph.path", "graph.world"), ("split.held_out", "split.derived"))

    def use_graph(self, base: Flat, arms: Mapping[str, Flat], sweep: Flat, graph: Path) -> None:
        for keys in (base, sweep, *arms.values()):
            for key in [key for key in keys if key.startswith("graph.")]:
                del keys[key]
        base["graph.path"] = str(graph.resolve() if graph.exists() else graph)

    def load(self, folder: Path) -> ScoredStudy:
        return _Results.load(folder, _sections)


@dataclass(frozen=True)
class _Results(ScoredStudy):
    def headline(self) -> tuple[list[str], list[list[str]], str]:
        return _by_query_set(self.arms)[1:]

    def differences(self) -> Iterator[dict[str, Any]]:
        """Each arm minus the first, in unseen wordings, wherever both were asked the same."""
        first, *others = self.arms
        replies: dict[str, dict[int, list[Any]]] = defaultdict(lambda: defaultdict(list))
        for record in (each for each in self.records() if each["part"] == "taught_unseen"):
            right = {"correct": record["generated_correct"]}
            replies[record["arm"]][record["seed"]].append(record | right)
        for arm in others:
            pairs = [(own, replies[first][seed]) for seed, own in replies[arm].items()]
            questions = ([[r["question"] for r in own] for own in pair] for pair in pairs)
            if pairs and all(one == other for one, other in questions):
                yield difference_row(arm, first, PARTS["taught_unseen"].lower(), pairs)


def _sections(arms: Arms, colours: Mapping[str, str]) -> Iterator[Table]:
    yield _by_query_set(arms)
    yield table("Costs", arms, _COSTS, "")


def _by_query_set(arms: Arms) -> Table:
    """The table of `teach`, with a column for each arm."""
    rows = []
    for part, title in (OVERALL | PARTS).items():
        cells = []
        for trials in arms.values():
            found = [each.metrics["row"][part] for each in trials if part in each.metrics["row"]]
            spread = f" ({percent(min(found))} to {percent(max(found))})" if found[1:] else ""
            cells.append(percent(fmean(found) if found else None) + spread)
        if set(cells) != {"-"}:
            rows.append([title, *cells])
    caption = "Replies that are right, as the mean over seeds, with the lowest and the highest."
    return Table("Replies", ["", *arms], rows, caption)
