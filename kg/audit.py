"""Which of a benchmark's test facts follow from its training facts."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from kg.closure import close
from kg.common.errors import InputError
from kg.constraints import compile_rules, parse
from kg.graph import Fact, Graph, check_relations
from kg.index import Index
from kg.mining import mine
from kg.proofs import Prover
from kg.split import Split


@dataclass(frozen=True)
class Audit:
    summary: dict[str, Any]
    """As `entailed audit --json` prints it."""
    split: Split
    """Holds out the entailed test facts. The other known facts only filter a probe's candidates."""


def audit_facts(
    graph: Graph,
    train: Collection[Fact],
    test: Collection[Fact],
    constraints: Sequence[str],
    min_share: float,
) -> Audit:
    """`graph` holds all the known facts. A proof uses training facts and entailed test facts."""
    if not train or not test:
        raise InputError(f"the {'test' if train else 'training'} file holds no facts")
    shares = {}
    if not constraints:
        shares = {m.constraint.text: m.share for m in mine(graph, min_share=min_share)}
    parsed, known = [parse(text) for text in constraints or shares], graph.relations
    for constraint in parsed:
        check_relations(constraint.relations, known, f"constraint {constraint.text!r}")
    rules = compile_rules(parsed, Index(graph.facts), graph.entities)
    train, test = frozenset(train), frozenset(test)
    depths = dict(sorted(close(train, rules, within=test, max_derived=len(test)).items()))
    split = Split(
        graph.entities,
        tuple(sorted(train)),
        depths,
        tuple(constraint.text for constraint in parsed),
        {"audited": True},
        tuple(fact for fact in graph.facts if fact not in train and fact not in depths),
    )
    prover = Prover(split, depths)
    by_constraint = Counter(prover.prove(fact).constraint for fact in depths)
    summary = {
        "test": len(test),
        "entailed": len(depths),
        "in_train": len(test & train),
        "by_depth": {str(d): count for d, count in sorted(Counter(depths.values()).items())},
        "by_constraint": dict(by_constraint.most_common()),
        "shares": {text: shares[text] for text in shares if text in by_constraint},
    }
    return Audit(summary, split)
