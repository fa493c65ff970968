"""Every figure of a probe, from its records alone."""

import math
from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from statistics import fmean, stdev
from typing import Any

import numpy as np
from scipy.special import stdtrit

from probes.ranking import Rank

Records = Sequence[Mapping[str, Any]]
RESAMPLES = 2000
_Z = 1.959964


def mean_correct(records: Records) -> float:
    return fmean(record["correct"] for record in records)


def summarise(records: Records, top: int | None = None) -> dict[str, Any]:
    """With `top`, ranks beyond it are not known: there is no MRR, and no hits@k above it."""
    summary = _metrics(records, top)
    for field in [key for key in ("relation", "depth", "law", "wording") if key in records[0]]:
        groups = defaultdict(list)
        for record in records:
            groups[record[field]].append(record)
        summary[f"by_{field}"] = {str(key): _metrics(groups[key], top) for key in sorted(groups)}
    if len(summary.get("by_wording", ())) > 1:
        summary["wordings"] = _across_wordings(records, summary["by_wording"])
    return summary


def summarise_on(
    facts: Container[tuple[str, ...]], records: Records, top: int | None
) -> dict[str, Any] | None:
    kept = [r for r in records if (r["subject"], r["relation"], r["object"]) in facts]
    return _metrics(kept, top) if kept else None


def _across_wordings(records: Records, by_wording: Mapping[str, Any]) -> dict[str, float]:
    """`agreement` is the share of facts for which every wording gives the same name."""
    accuracies = [each["accuracy"] for each in by_wording.values()]
    by_fact = defaultdict(list)
    for record in records:
        by_fact[record["subject"], record["relation"], record["object"]].append(record)
    several = [each for each in by_fact.values() if each[1:]] or list(by_fact.values())
    return {
        "mean": fmean(accuracies),
        "standard_error": stdev(accuracies) / math.sqrt(len(accuracies)),
        "agreement": fmean(len({r["predicted"] for r in each}) == 1 for each in several),
        "right_in_all": fmean(min(r["correct"] for r in each) for each in several),
    }


def _metrics(records: Records, top: int | None) -> dict[str, Any]:
    standings = [Rank(round(r["rank"] - 1 - r["ties"] / 2), r["ties"]) for r in records]
    cutoffs = sorted({k for k in (1, 3, 10, top or 1) if top is None or k <= top})
    generated = [r["generated_correct"] for r in records if "generated" in r]
    return {
        "accuracy": mean_correct(records),
        **({"generated_accuracy": fmean(generated)} if generated else {}),
        **{
            f"accuracy_by_{way}": fmean(record[f"correct_by_{way}"] for record in records)
            for way in ("length", "prior")
            if f"correct_by_{way}" in records[0]
        },
        "interval": interval([records]),
        "chance": fmean(1 / record["candidates"] for record in records),
        "mrr": None if top else fmean(1 / record["rank"] for record in records),
        "hits": {str(k): fmean(standing.hit(k) for standing in standings) for k in cutoffs},
        "queries": len(records),
    }


def interval(seeds: Sequence[Records]) -> list[float]:
    """A 95% interval for the mean accuracy of these seeds.

    The bootstrap's interval is widened to Wilson's, because near 0 and 1 resampling finds no
    spread and would claim a certainty that a few queries cannot give.
    """
    low, high = _bootstrap(seeds)
    count = sum(map(_count_facts, seeds))
    mean = fmean(map(mean_correct, seeds))
    centre = (mean + _Z**2 / (2 * count)) / (1 + _Z**2 / count)
    half = _Z * math.sqrt(mean * (1 - mean) / count + (_Z / (2 * count)) ** 2) / (1 + _Z**2 / count)
    ends = min(low, centre - half, mean), max(high, centre + half, mean)
    low, high = _over_wordings(mean, *ends, seeds)
    return [max(0.0, low), min(1.0, high)]


def _over_wordings(
    mean: float, low: float, high: float, seeds: Sequence[Records]
) -> tuple[float, float]:
    """Widen an interval by Student's for the wordings' means: others might have been chosen."""
    by_wording = defaultdict(list)
    for record in (record for records in seeds for record in records):
        by_wording[record.get("wording")].append(record["correct"])
    if (count := len(by_wording)) < 2:
        return low, high
    error = stdev(map(fmean, by_wording.values())) / math.sqrt(count)
    half = float(stdtrit(count - 1, 0.975)) * error
    return mean - math.hypot(mean - low, half), mean + math.hypot(high - mean, half)


def _count_facts(records: Records) -> int:
    """One fact in several wordings is not several independent trials."""
    if "wording" not in records[0]:
        return len(records)
    return len({(record["subject"], record["relation"], record["object"]) for record in records})


def paired(pairs: Sequence[tuple[Records, Records]]) -> tuple[float, list[float]]:
    """First arm less second, query by query, and its 95% interval. One pair per seed.

    Where the queries all agree, resampling finds no spread. So the bootstrap's interval is widened
    to that of Agresti and Min, which adds half a query to each of the four outcomes.
    """
    seeds = [
        [{**a, "correct": a["correct"] - b["correct"]} for a, b in zip(first, second, strict=True)]
        for first, second in pairs
    ]
    mean = fmean(map(mean_correct, seeds))
    square = fmean(fmean(r["correct"] ** 2 for r in records) for records in seeds)
    count, (low, high) = sum(_count_facts(first) for first, _ in pairs), _bootstrap(seeds)
    centre = mean * count / (count + 2)
    half = _Z * math.sqrt(((square * count + 1) / (count + 2) - centre**2) / (count + 2))
    low, high = _over_wordings(mean, min(low, centre - half), max(high, centre + half), seeds)
    return mean, [max(-1.0, low), min(1.0, high)]


def _bootstrap(seeds: Sequence[Records]) -> list[float]:
    """Resample seeds, then each one's subjects: queries about one subject are not independent."""
    rng = np.random.default_rng(0)
    means = np.empty((len(seeds), RESAMPLES * len(seeds)))
    for at, records in enumerate(seeds):
        _, subject = np.unique([record["subject"] for record in records], return_inverse=True)
        sums = np.bincount(subject, [record["correct"] for record in records])
        # Subjects with the same totals are interchangeable, so only their numbers are drawn.
        kinds, counts = np.unique(np.c_[sums, np.bincount(subject)], axis=0, return_counts=True)
        totals = rng.multinomial(len(sums), counts / len(sums), means.shape[1]) @ kinds
        means[at] = totals[:, 0] / totals[:, 1]
    drawn = means[rng.integers(len(seeds), size=means.shape[1]), np.arange(means.shape[1])]
    return np.quantile(drawn.reshape(RESAMPLES, -1).mean(axis=1), [0.025, 0.975]).tolist()


def median_ratio(pairs: Sequence[tuple[float, float]]) -> list[float]:
    """The median of first over second, one pair a seed, and the ends of its 95% interval."""
    ratios = np.divide(*np.transpose(pairs))
    drawn = np.median(np.random.default_rng(0).choice(ratios, (RESAMPLES, len(ratios))), axis=1)
    return [float(np.median(ratios)), *np.quantile(drawn, [0.025, 0.975]).tolist()]
