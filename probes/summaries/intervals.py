"""95% intervals for accuracies and their differences. docs/probing.md gives the method.

Queries of one group tend to be right or wrong together, so the group is the unit of sampling.
Over several seeds the unit is the seed.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import NormalDist, fmean, stdev
from typing import Any, NamedTuple

import numpy as np

Records = Sequence[Mapping[str, Any]]
Interval = list[float] | None
"""Its two ends. There is none where the groups are too few."""
FEWEST_GROUPS = 5
_ALPHA = 0.05
_NORMAL = NormalDist().inv_cdf(1 - _ALPHA / 2)


class Difference(NamedTuple):
    mean: float
    interval: Interval
    p_value: float | None
    """Two-sided. It is under 0.05 exactly when the interval leaves out 0."""


class _Spread(NamedTuple):
    """The standard error of a mean, and how many independent units it rests on."""

    error: float
    units: float

    def margin(self, alpha: float = _ALPHA) -> float:
        from scipy.special import stdtrit

        return float(stdtrit(self.units - 1, 1 - alpha / 2)) * self.error if self.error else 0.0


def group_of(record: Mapping[str, Any]) -> object:
    return record.get("group", record.get("subject", record.get("question")))


def count_groups(records: Records) -> int:
    return len(set(map(group_of, records)))


def count_facts(records: Records) -> int:
    """One fact in several wordings counts once."""
    if "wording" not in records[0]:
        return len(records)
    return len({(record["subject"], record["relation"], record["object"]) for record in records})


def _mean(records: Records) -> float:
    return fmean(record["correct"] for record in records)


def _of_means(means: Sequence[float]) -> _Spread:
    return _Spread(stdev(means) / math.sqrt(len(means)) if means[1:] else 0.0, len(means))


def _over_groups(seeds: Sequence[Records]) -> _Spread:
    """By the jackknife, which leaves out one group at a time. Uneven groups count as fewer."""
    groups = defaultdict(list)
    for seed, records in enumerate(seeds):
        for record in records:
            groups[seed, group_of(record)].append(record["correct"])
    sums, sizes = (np.array([kind(each) for each in groups.values()]) for kind in (sum, len))
    if len(groups) == 1:
        return _Spread(0.0, 1)
    without_each = (sums.sum() - sums) / (sizes.sum() - sizes)
    error = math.sqrt((len(groups) - 1) * without_each.var())
    return _Spread(error, float(sizes.sum() ** 2 / (sizes**2).sum()))


def _over_wordings(seeds: Sequence[Records]) -> _Spread:
    """Other wordings might have been chosen."""
    by_wording = defaultdict(list)
    for record in (record for records in seeds for record in records):
        by_wording[record.get("wording")].append(record["correct"])
    return _of_means(list(map(fmean, by_wording.values())))


def _is_too_few(seeds: Sequence[Records]) -> bool:
    return sum(map(count_groups, seeds)) < FEWEST_GROUPS


def interval(seeds: Sequence[Records]) -> Interval:
    """The interval of the mean accuracy of these seeds."""
    if _is_too_few(seeds):
        return None
    means, groups = list(map(_mean, seeds)), _over_groups(seeds)
    mean = fmean(means)
    # Wilson's interval, at the number of independent trials that would be as precise as these.
    trials = groups.units
    if 0 < mean < 1:
        precise = mean * (1 - mean) / max(groups.error, 1e-9) ** 2
        shrink = (_NORMAL / _Spread(1, max(groups.units, 2)).margin()) ** 2
        trials = max(trials, min(precise * shrink, sum(map(count_facts, seeds))))
    low, high = _wilson(mean, trials)
    # Seeds that happen to agree must not claim more than their queries can show.
    of_seeds, of_wordings = _of_means(means).margin(), _over_wordings(seeds).margin()
    below = math.hypot(max(mean - low, of_seeds), of_wordings)
    above = math.hypot(max(high - mean, of_seeds), of_wordings)
    return [max(0.0, mean - below), min(1.0, mean + above)]


def _wilson(mean: float, trials: float) -> tuple[float, float]:
    spread = _NORMAL**2 / trials
    centre = (mean + spread / 2) / (1 + spread)
    half = math.sqrt(spread * mean * (1 - mean) + spread**2 / 4) / (1 + spread)
    return centre - half, centre + half


def paired(pairs: Sequence[tuple[Records, Records]]) -> Difference:
    """The first arm minus the second, query by query. There is one pair for each seed."""
    from scipy.optimize import brentq

    seeds = [
        [{**a, "correct": a["correct"] - b["correct"]} for a, b in zip(first, second, strict=True)]
        for first, second in pairs
    ]
    means = list(map(_mean, seeds))
    mean, groups = fmean(means), _over_groups(seeds)
    if _is_too_few(seeds):
        return Difference(mean, None, None)
    groups = groups._replace(units=max(groups.units, 2))
    of_seeds, of_wordings = _of_means(means), _over_wordings(seeds)

    def margin(alpha: float) -> float:
        # Where all groups agree they show no spread, yet so few could have missed this share.
        unseen = 1 - alpha ** (1 / groups.units)
        widest = max(groups.margin(alpha), of_seeds.margin(alpha), unseen)
        return math.hypot(widest, of_wordings.margin(alpha))

    least = 1e-12
    if margin(least) <= abs(mean):
        p_value = least
    else:
        p_value = brentq(lambda alpha: margin(alpha) - abs(mean), least, 1) if mean else 1.0
    half = margin(_ALPHA)
    return Difference(mean, [max(-1.0, mean - half), min(1.0, mean + half)], float(p_value))


def mean_ratio(pairs: Sequence[tuple[float, float]]) -> list[float]:
    """The geometric mean of first over second, with a pair for each seed, and its interval."""
    logs = [math.log(first / second) for first, second in pairs]
    mean, half = fmean(logs), _of_means(logs).margin()
    return [math.exp(value) for value in (mean, mean - half, mean + half)]
