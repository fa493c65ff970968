"""Copies in place of weights, for trainers that read none."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from phrasing.corpora.repeats import repeated


def rows_of(weights, steps=1):
    path = ["a", *["r", "b"] * steps]
    return [
        {"text": f"{steps} {n}", "path": path, "weight": weight, "templates": "" if n else "T"}
        for n, weight in enumerate(weights)
    ]


@given(st.lists(st.floats(0.01, 1), min_size=1, max_size=20))
def test_the_copies_keep_the_ratios_and_share_the_weight(weights):
    copies = repeated(rows := rows_of(weights), 0)
    counts = Counter(copy["text"] for copy in copies)
    each = [counts[row["text"]] / row["weight"] for row in rows]
    assert max(each) / min(each) <= 1.1 / 0.9 + 1e-9
    assert sum(copy["weight"] for copy in copies) == pytest.approx(sum(weights))
    assert [copy["templates"] for copy in copies] == ["T", *[""] * (len(copies) - 1)]


def test_whole_ratios_take_no_more_copies_than_they_need():
    copies = repeated(rows_of([0.2, 0.3, 0.5]), 0)
    assert Counter(copy["text"] for copy in copies) == {"1 0": 2, "1 1": 3, "1 2": 5}


def test_weights_far_apart_keep_their_totals_and_every_fact():
    facts, paths = rows_of([0.99, 1e-9]), rows_of([0.01 / 2000] * 2000, steps=2)
    counts = Counter(copy["text"] for copy in repeated(facts + paths, 0))
    assert counts.total() < 20_010 and counts["1 1"] == 1
    assert counts["1 0"] / counts.total() == pytest.approx(0.99, abs=1e-3)
