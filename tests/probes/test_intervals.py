"""Intervals cover the truth about as often as they say, with groups and with few seeds."""

from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import entailed
from probes.summaries.intervals import interval, paired

STAFF = Path(__file__).parents[2] / "examples" / "org-chart" / "staff.csv"
RUNS = 1000


def outcomes(values, groups=None):
    groups = range(len(values)) if groups is None else groups
    return [{"group": g, "correct": float(v)} for g, v in zip(groups, values, strict=True)]


def grouped(rng, accuracy, count, likeness):
    """Groups of 1 to 8 facts. `likeness` is the correlation of two outcomes within one."""
    groups = np.repeat(np.arange(count), rng.integers(1, 9, count))
    spread = 1 / likeness - 1
    chances = rng.beta(accuracy * spread, (1 - accuracy) * spread, count)
    return outcomes(rng.random(len(groups)) < chances[groups], groups)


def coverage(ends, truth):
    return np.mean([low <= truth <= high for low, high in ends])


@pytest.mark.parametrize("accuracy", [0.3, 0.8])
@pytest.mark.parametrize(("count", "likeness"), [(10, 0.99), (20, 0.5), (60, 0.99), (40, 0.001)])
def test_coverage_with_groups(accuracy, count, likeness):
    rng = np.random.default_rng(0)
    ends = [interval([grouped(rng, accuracy, count, likeness)]) for _ in range(RUNS)]
    assert 0.935 <= coverage(ends, accuracy) <= 0.985


def test_coverage_with_three_seeds():
    rng = np.random.default_rng(0)

    def seeds(mean):
        return [grouped(rng, rng.normal(mean, 0.1), 60, 0.3) for _ in range(3)]

    assert 0.935 <= coverage([interval(seeds(0.5)) for _ in range(RUNS)], 0.5) <= 0.985
    pairs = []
    for _ in range(RUNS):
        groups = np.arange(180) // 3
        arms = (rng.random((3, 180)) < rng.normal(mean, 0.1, (3, 1)) for mean in (0.6, 0.4))
        pairs.append([(outcomes(a, groups), outcomes(b, groups)) for a, b in zip(*arms)])  # noqa: B905
    assert 0.935 <= coverage([paired(each).interval for each in pairs], 0.2) <= 0.985


def test_coverage_of_a_difference_with_groups():
    rng, ends = np.random.default_rng(0), []
    for _ in range(RUNS):
        groups = np.repeat(np.arange(30), rng.integers(1, 9, 30))
        first, second = ((rng.random(30) < chance)[groups] for chance in (0.6, 0.3))
        ends.append(paired([(outcomes(first, groups), outcomes(second, groups))]).interval)
    assert 0.935 <= coverage(ends, 0.3) <= 0.985


def test_seeds_get_students_interval_and_its_p_value():
    gains = [0, 50, 0]
    found = paired([(outcomes(np.arange(70) < gain), outcomes([0] * 70)) for gain in gains])
    test = stats.ttest_1samp(np.divide(gains, 70), 0)
    assert found.interval == pytest.approx([test.confidence_interval().low, 1])
    assert found.p_value == pytest.approx(test.pvalue)


def test_agreement_is_not_certainty():
    assert interval([outcomes([1] * 20)])[0] == pytest.approx(0.839, abs=1e-3)
    assert paired([(outcomes([1] * 20), outcomes([0] * 20))]).interval[0] < 0.87


def test_siblings_that_were_held_out_together_are_one_trial(cli, study):
    cli("import", STAFF, "--constraint", "manager/manager -> director", "--out=g")
    said = cli("split", "g", "--relation=director", "--held-out=0.3", "--out=s").out
    assert "16 facts in 2 groups, which is too few for an interval" in said
    metrics = entailed.probe("s", model=study.base, top=1, wordings=0).metrics
    assert metrics["groups"] == 2 and metrics["interval"] is None


def test_typed_candidates_have_no_wrong_relation_baseline(study):
    def baseline(typed):
        result = entailed.probe(study.split, model=study.base, typed=typed, wordings=0)
        return result.metrics["baselines"]["wrong_relation"]

    assert baseline(True) is None and baseline(False) is not None
