"""The central claim, at the smallest size that shows it."""

from statistics import fmean

import entailed


def test_compositional_training_recovers_held_out_facts_and_next_state_training_does_not(tmp_path):
    size = {"entities": 128, "split.held_out": 0.15, "steps": 600, "batch_size": 128}
    changes = size | {"seeds": [0, 1], "probe_every": 0}
    rows = entailed.run("monoid-composition-small", out=tmp_path, set=changes).rows

    def mean(arm, key):
        return fmean(row[key] for row in rows if row["arm"] == arm)

    assert min(mean(arm, "train_accuracy") for arm in ("next-state", "compositional")) > 0.98
    assert mean("compositional", "accuracy") > 0.75
    assert mean("next-state", "accuracy") < 0.35
