"""Every figure of a probe, from its records alone."""

import math
from collections import Counter, defaultdict
from collections.abc import Container, Mapping
from statistics import fmean, stdev
from typing import Any

from kg.split import Split
from probes.ranking.rank import Rank
from probes.summaries.intervals import Records, count_facts, count_groups, interval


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
        "facts_asked": count_facts(records),
        "groups": count_groups(records),
    }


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
