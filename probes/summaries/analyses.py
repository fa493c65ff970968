"""What a split, a probe's records and the log of probes during training show together.

docs/scratch.md defines each figure. None needs the model.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from kg.closure import supports
from kg.constraints import Rule, compile_rules, parse
from kg.graph import Fact
from kg.index import Index
from kg.split import Split
from probes.summaries.intervals import Records

Log = Sequence[Mapping[str, Any]]
FITTED = 0.99
GENERALISED = 0.5
SHUFFLES = 50


def numbered(split: Split) -> list[Fact]:
    """The facts in the order by which a probe during training names them."""
    return [*sorted(split.held_out), *sorted(split.train)]


def first_step(log: Log, key: str, level: float) -> int | None:
    return next((line["step"] for line in log if line[key] >= level), None)


def half_steps(log: Log) -> dict[int, int | None]:
    """By depth, the first probed step with half the final accuracy; None if that is 0."""
    lines = [{"step": line["step"], **line["by_depth"]} for line in log if "by_depth" in line]
    final = log[-1]["by_depth"] if lines else {}
    return {int(d): first_step(lines, d, end / 2) if end else None for d, end in final.items()}


def copy_errors(split: Split, records: Records) -> float | None:
    """The share of wrong answers that training states of the subject, by another relation."""
    wrong = [record for record in records if not record["correct"]]
    relations = defaultdict(set)
    for subject, relation, target in split.train:
        relations[subject, target].add(relation)
    copied = (relations[r["subject"], r["predicted"]] - {r["relation"]} for r in wrong)
    return fmean(map(bool, copied)) if wrong else None


def _rules(split: Split) -> tuple[list[Rule], Index]:
    index = Index(split.facts)
    return compile_rules(map(parse, split.constraints), index, split.entities), index


def evidence(split: Split) -> int:
    """How many training facts show a constraint, by following in one round from others."""
    rules, index = _rules(split)[0], Index(split.train)
    return sum(
        any(fact not in premises for _, premises in supports(fact, rules, index))
        for fact in split.train
    )


class Cascade(NamedTuple):
    answers: int
    """Right held-out answers, over all probes, whose premises were asked about too."""
    unsupported: float
    """The share of them that had no proof with all its premises answered rightly."""
    shuffled: float
    """That share when the answers are shuffled within each depth."""


def cascade(split: Split, log: Log) -> Cascade | None:
    """Whether a model answers a fact only once it answers the premises of a shallowest proof."""
    if not (lines := [line for line in log if "right" in line]):
        return None
    facts, (rules, index) = numbered(split), _rules(split)
    asked = sorted(lines[0]["right"] + lines[0]["wrong"])
    column = {facts[number]: at for at, number in enumerate(asked)}
    depths = np.array([split.held_out.get(fact, 0) for fact in column])
    usable = {*split.train, *split.held_out}
    proofs = {}
    for fact in column.keys() & split.held_out.keys():
        shallowest = [
            premises
            for _, premises in supports(fact, rules, index)
            if all(
                p in usable and split.held_out.get(p, 0) < split.held_out[fact] for p in premises
            )
        ]
        if shallowest and all(p in column for premises in shallowest for p in premises):
            proofs[column[fact]] = [[column[p] for p in premises] for premises in shallowest]

    def count(right: np.ndarray) -> np.ndarray:
        """Of [probes, facts]: the right answers, and those of them that are unsupported."""
        totals = np.zeros(2, int)
        for at, options in proofs.items():
            supported = np.any([right[:, premises].all(axis=1) for premises in options], axis=0)
            totals += right[:, at].sum(), (right[:, at] & ~supported).sum()
        return totals

    right = np.array([np.isin(asked, line["right"]) for line in lines])
    answers, unsupported = count(right).tolist()
    if not answers:
        return None
    rng, null = np.random.default_rng(0), np.zeros(2, int)
    for _ in range(SHUFFLES):
        for depth in np.unique(depths):
            right[:, depths == depth] = rng.permuted(right[:, depths == depth], axis=1)
        null += count(right)
    return Cascade(answers, unsupported / answers, float(null[1] / max(null[0], 1)))


def analyse(split: Split, records: Records, log: Log) -> dict[str, Any]:
    fit = first_step(log, "train_accuracy", FITTED)
    generalise = first_step(log, "accuracy", GENERALISED)
    found = cascade(split, log)
    return {
        "evidence": evidence(split),
        "copy_errors": copy_errors(split, records),
        "fit_step": fit,
        "generalise_step": generalise,
        "delay": None if fit is None or generalise is None else generalise - fit,
        "cascade_answers": found and found.answers,
        "cascade": found and found.unsupported,
        "cascade_shuffled": found and found.shuffled,
    }
