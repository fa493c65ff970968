"""A study of facts, to the code that runs recipes."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, ClassVar

from entailed.runs.kind import Flat, Kind
from entailed.studies.facts.job import FactJob
from entailed.studies.facts.settings import TRAINING_TABLES, ArmSettings
from kg.common.errors import InputError
from phrasing.sentences.template_files import BUILT_IN
from phrasing.sentences.templates import STYLES
from probes.settings import SHIPPED

_SOURCES = ("graph.path", "graph.world", "graph.wikidata", "graph.room")
_PHRASINGS = ("phrase.style", "phrase.function", "phrase.corpus")
# Keys that shape one source of graphs only.
_SHAPING = {
    **dict.fromkeys(("graph.children", "graph.period", "graph.beta"), "graph.world"),
    **dict.fromkeys(("graph.side", "graph.scene"), "graph.room"),
    **dict.fromkeys(("graph.root", "graph.offices"), "graph.wikidata"),
}


class Facts(Kind):
    settings, job = ArmSettings, FactJob
    short: ClassVar[Mapping[str, str]] = {"model": "model.name", "graph": "graph.path"}
    files: ClassVar[Mapping[str, Collection[str]]] = {
        **dict.fromkeys(("graph.path", "phrase.corpus", "phrase.function"), ()),
        **dict.fromkeys(("phrase.templates", "probe.reworded"), BUILT_IN),
        "probe.general_text": (SHIPPED,),
    }
    folders = ("model.name", "graph.room")
    alternatives = (
        ("train.steps", "train.tokens"),
        ("train.tie", "train.untie"),
        ("split.held_out", "split.derived"),
        ("model.name", "model.architecture"),
        _PHRASINGS,
        _SOURCES,
    )

    def use_graph(self, base: Flat, arms: Mapping[str, Flat], sweep: Flat, graph: Path) -> None:
        """In place of every graph that the recipe names. An arm that only sizes one still does."""
        if swept := sweep.keys() & _SOURCES:
            raise InputError(f"--graph: the recipe sweeps {min(swept)}, so it has several graphs")
        for table in (base, *(own for own in arms.values() if own.keys() & _SOURCES)):
            for key in [key for key in table if key.startswith("graph.")]:
                del table[key]
        base["graph.path"] = str(graph.resolve())

    def arms(self, listed: Mapping[str, Flat]) -> Mapping[str, Flat]:
        untrained = self.overlay(listed.get("untrained", {}), {"train.steps": 0})
        others = {name: own for name, own in listed.items() if name != "untrained"}
        return {"untrained": untrained, **(others or {style: {} for style in STYLES})}

    def is_swept(self, key: str, own: Flat) -> bool:
        is_probed = key == "phrase.templates" or not key.startswith(TRAINING_TABLES)
        return key not in own and (is_probed or own.get("train.steps") != 0)

    def combine(self, name: str, base: Flat, point: Flat, own: Flat, where: str) -> Flat:
        base = self.overlay(base, {"phrase.style": name} if name in STYLES else {})
        flat = super().combine(name, base, point, own, where)
        for key, source in _SHAPING.items():
            if (point | own).get(key) is not None and not flat.get(source):
                raise InputError(
                    f"{where}: varies {key}, which does nothing to the graph that is given; "
                    f"end that with --set {'' if key in point else f'arms.{name}.'}{key}=none"
                )
        if flat.get("train.steps") != 0 and len([key for key in _PHRASINGS if flat.get(key)]) != 1:
            raise InputError(
                f"{where}: needs one of phrase.style, phrase.function or phrase.corpus"
            )
        return flat

    def load(self, folder: Path) -> Any:
        from entailed.studies.facts.report import FactsReport

        return FactsReport.load(folder)
