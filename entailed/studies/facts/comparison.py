"""Arms of different folders, compared on the queries that both were asked alike."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations, product
from statistics import fmean
from typing import Any, NamedTuple

from entailed.studies.facts.results import ArmResult, Study
from entailed.studies.facts.trial import Trial
from kg.common import files
from probes.metrics import paired

Query = dict[str, Any]


class Comparison(NamedTuple):
    """The `second` arm against the `first`."""

    first: str
    second: str
    difference: float
    interval: list[float]
    by_seed: list[list[tuple[Query, Query]]]

    @classmethod
    def of(cls, first: str, second: str, seeds: list[list[tuple[Query, Query]]]) -> "Comparison":
        records = [([y for _, y in seed], [x for x, _ in seed]) for seed in seeds]
        return cls(first, second, *paired(records), seeds)

    @property
    def seeds(self) -> int:
        return len(self.by_seed)

    @property
    def pairs(self) -> list[tuple[Query, Query]]:
        return [pair for seed in self.by_seed for pair in seed]

    @property
    def accuracies(self) -> list[float]:
        return [
            fmean(fmean(p[at]["correct"] for p in seed) for seed in self.by_seed) for at in (0, 1)
        ]

    def by_relation(self) -> dict[str, "Comparison"]:
        found = {}
        for relation in sorted({query["relation"] for query, _ in self.pairs}):
            seeds = [[p for p in seed if p[0]["relation"] == relation] for seed in self.by_seed]
            found[relation] = Comparison.of(self.first, self.second, list(filter(None, seeds)))
        return found

    @property
    def outcomes(self) -> list[int]:
        """How many queries are right in both, the second only, the first only, and neither."""
        found = Counter((a["correct"] == 1, b["correct"] == 1) for a, b in self.pairs)
        return [found[a, b] for a, b in ((True, True), (False, True), (True, False), (False,) * 2)]

    @property
    def changed(self) -> list[tuple[Query, Query]]:
        """The queries whose rank differs, those that moved furthest first."""
        moved = [(a, b) for a, b in self.pairs if a["rank"] != b["rank"]]
        return sorted(moved, key=lambda pair: -abs(pair[0]["rank"] - pair[1]["rank"]))


def compare(studies: Sequence[tuple[str, Study]]) -> Iterator[Comparison]:
    """Trained arms of one name are paired; failing that, every arm with every other."""
    for (label, one), (other_label, other) in combinations(studies, 2):
        everyone = list(product(one.arms, other.arms))
        namesakes = [(a, b) for a, b in everyone if a.name == b.name]
        for a, b in namesakes if any(not a.is_control for a, _ in namesakes) else everyone:
            if seeds := _common(a, b):
                yield Comparison.of(_name(label, one, a), _name(other_label, other, b), seeds)


def _name(folder: str, study: Study, arm: ArmResult) -> str:
    return (f"{folder}: {arm.name}" if study.about else folder) + arm.caveat


def _by_query(trial: Trial) -> dict[tuple[object, ...], Query]:
    """Queries are alike in the same words, by the same score and among the same candidates."""
    found: dict[tuple[object, ...], Query] = {}
    metrics = trial.result.metrics
    settings, wording = metrics["settings"], files.digest(metrics.get("templates"))
    for query in trial.result.queries:
        words: object = query["prompt"], query["continuation"]
        if settings.get("chat"):
            # A prompt then also holds the model's own chat template.
            words = wording, (query.get("wording", 0), settings.get("premises"))
        fact = query["subject"], query["relation"], query["object"]
        found[fact, words, query["candidates"], settings.get("score")] = query
    return found


def _common(first: ArmResult, second: ArmResult) -> list[list[tuple[Query, Query]]]:
    """For each trial that has a twin on the same split, the queries that were asked alike."""
    seeds, free = [], list(second.trials)
    for trial in first.trials:
        split = trial.result.metrics["split_hash"]
        if twins := [each for each in free if each.result.metrics["split_hash"] == split]:
            free.remove(twin := min(twins, key=lambda each: each.seed != trial.seed))
            mine, theirs = _by_query(trial), _by_query(twin)
            seeds.append([(query, theirs[key]) for key, query in mine.items() if key in theirs])
    return [seed for seed in seeds if seed]
