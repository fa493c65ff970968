"""The loss on answers, against a baseline that knows only each relation's frequencies."""

import math
from collections import Counter
from statistics import fmean
from typing import Any

from kg.split import Split
from probes.intervals import Records


def answer_bits(split: Split, records: Records) -> dict[str, float]:
    """The mean `loss` of the model and of that `baseline`, in bits for each answer.

    The baseline counts training facts, and adds half a count to each of a relation's objects.
    """
    counts = Counter(fact[1:] for fact in split.train)
    totals = Counter(fact.relation for fact in split.train)
    kinds = Counter(relation for relation, _ in {fact[1:] for fact in split.facts})

    def baseline(relation: str, target: str) -> float:
        return -math.log2(
            (counts[relation, target] + 0.5) / (totals[relation] + kinds[relation] / 2)
        )

    return {
        "loss": fmean(-record["log_prob"] / math.log(2) for record in records),
        "baseline": fmean(baseline(record["relation"], record["object"]) for record in records),
    }


def stored_bits(bits: dict[str, float], facts: int, parameters: int) -> dict[str, Any]:
    """With what the model saves on all the `facts`, of which the records may be a sample."""
    stored = max(0.0, bits["baseline"] - bits["loss"]) * facts
    return bits | {"stored": stored, "facts": facts, "per_parameter": stored / parameters}
