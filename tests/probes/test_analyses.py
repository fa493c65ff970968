"""The analyses, on records small enough to work out by hand."""

import pytest

import entailed
from entailed import Split
from kg.graph import Fact
from kg.proofs import Prover
from probes.summaries import analyses
from synthetic.worlds import generate


def line(step, train, *depths):
    by_depth = {str(depth): value for depth, value in enumerate(depths, 1)}
    return {"step": step, "train_accuracy": train, "accuracy": depths[0], "by_depth": by_depth}


def small():
    train = [("a", "R", "b"), ("b", "L", "a"), ("b", "R", "c"), ("c", "R", "a")]
    held = {Fact("c", "L", "b"): 1, Fact("a", "L", "c"): 1}
    return Split({e: e for e in "abc"}, tuple(map(Fact._make, train)), held, ("L/R = 1", "R/L = 1"))


def test_steps_evidence_and_copy_errors():
    log = [line(10, 0.5, 0, 0, 0), line(20, 1, 0.4, 0.1, 0.1), line(30, 1, 0.8, 0.4, 0)]
    records = [
        {"subject": "c", "relation": "L", "predicted": "a", "correct": 0},
        {"subject": "a", "relation": "L", "predicted": "a", "correct": 0},
        {"subject": "a", "relation": "L", "predicted": "b", "correct": 0.5},
    ]
    found = analyses.analyse(small(), records, log)
    assert (found["fit_step"], found["generalise_step"], found["delay"]) == (20, 30, 10)
    assert (found["evidence"], found["copy_errors"], found["cascade"]) == (2, 0.5, None)
    assert analyses.half_steps(log) == {1: 20, 2: 30, 3: None}
    assert analyses.analyse(small(), records[2:], log[:2])["delay"] is None


def test_the_cascade_tells_whole_chains_from_scattered_answers():
    split = entailed.split(generate("commutativity", 400, 0), max_depth=3, per_depth=10)
    facts = analyses.numbered(split)

    def log(known):
        marks = {"right": [], "wrong": []}
        for at, fact in enumerate(facts):
            marks["right" if fact in known or fact not in split.held_out else "wrong"].append(at)
        return [marks]

    def chain(proof):
        return {proof.fact}.union(*(chain(p) for p in proof.premises if p.depth))

    deepest = [fact for fact, depth in split.held_out.items() if depth == 3]
    whole = set().union(*(chain(Prover(split).prove(fact)) for fact in deepest[:4]))
    found = analyses.cascade(split, log(whole))
    assert (found.answers, found.unsupported) == (len(whole), 0)
    assert found.shuffled == pytest.approx(0.4, abs=0.12)
    assert analyses.cascade(split, log(set(deepest))) == (len(deepest), 1, 1)
    unasked = [{"right": list(range(len(split.held_out))), "wrong": []}]
    assert analyses.cascade(split, unasked) is None
