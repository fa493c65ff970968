"""Monoid and branching worlds, their purity, and deep splits."""

import re
from collections import Counter
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import entailed
from entailed import Graph
from kg.closure import close
from kg.constraints import compile_rules, parse
from kg.index import Index
from synthetic import monoids, purity
from synthetic.worlds import generate


def follow(moves, state, word):
    for action in word:
        state = moves[state, action]
    return state


@pytest.mark.parametrize("shape", monoids.MONOIDS)
def test_a_world_is_total_and_obeys_its_constraint(shape):
    graph = generate(shape, 90, 1)
    moves = {(s, r): o for s, r, o in graph.facts}
    assert len(moves) == len(graph.facts) == 90 * len(graph.relations)
    for constraint in map(parse, graph.constraints):
        left, right = ([step.relation for step in side] for side in constraint[1:3])
        assert all(follow(moves, s, left) == follow(moves, s, right) for s in graph.entities)
    assert generate(shape, 90, 1) == graph != generate(shape, 90, 2)


@given(st.sampled_from(["inverse", "commutativity", "copy"]), st.integers(1, 90), st.integers(0, 9))
def test_the_audit_equals_trying_every_pair_of_words(shape, size, seed):
    kind = monoids._KINDS[shape]
    actions = kind.draw(size, np.random.default_rng(seed))
    moves = {(s, a): end for a, table in actions.items() for s, end in enumerate(table.tolist())}
    alike = {}
    for word in ("".join(w) for n in range(9) for w in product(actions, repeat=n)):
        alike.setdefault(tuple(follow(moves, s, word) for s in range(size)), []).append(word)
    laws = {
        (u, v)
        for words in alike.values()
        for u in words[:40]
        for v in words
        if len(u + v) <= 8 and kind.normal(u) != kind.normal(v)
    }
    found = purity.accidental_law(actions, kind.normal)
    assert found in laws if laws else found is None


def test_the_audit_counts_the_product_as_one_action():
    shift = np.roll(np.arange(101), 1)
    actions = {"A": shift, "B": shift[shift], "C": shift[shift][shift]}
    assert purity.accidental_law(actions, lambda w: w.replace("C", "AB")) == ("B", "AA")


@pytest.mark.parametrize(
    ("shape", "size"), [("commutativity", 64), ("commutativity", 101), ("inverse", 4), ("copy", 2)]
)
def test_an_impure_size_is_refused_with_the_nearest(cli, refused, shape, size):
    message = refused("world", shape, "--states", size, "--out", "g")
    nearest = re.search(r"holds by accident; the nearest size that has one is (\d+)", message)[1]
    assert nearest == {64: "81", 101: "100", 4: "7", 2: "5"}[size]
    cli("world", shape, "--states", nearest, "--out", "g")


def test_cycles_are_filled_and_the_size_is_told(cli):
    assert (
        "Using 100 states"
        in cli(*["world", "periodicity", "--states", "101", "--period", "4", "--out", "g"]).err
    )
    assert Graph.load("g").constraints == ("A/A/A/A = 1",)


@pytest.mark.parametrize(("beta", "low", "high"), [(0, 0, 0), (0.3, 0.25, 0.35), (1, 0.99, 1)])
def test_beta_is_the_chance_of_a_second_child(beta, low, high):
    graph = generate("branching", 1000, 0, beta=beta)
    sizes = Counter(Counter(s for s, r, _ in graph.facts if r == "child").values())
    assert set(sizes) <= {1, 2} and low <= sizes[2] / sizes.total() <= high
    assert len({s for s, r, _ in graph.facts if r == "parent"}) == 999


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("inverse --beta 0.5", "--beta is for branching"),
        ("branching --beta 2", "from 0 to 1"),
        ("periodicity --period 1", "from 2 up"),
        ("copy --states 0", "at least 1"),
        ("comutativity", "did you mean 'commutativity'?"),
    ],
)
def test_bad_worlds(refused, line, message):
    assert message in refused("world", *line.split(), "--out", "g")


@given(st.integers(0, 99), st.integers(1, 10), st.sampled_from([None, 0.1]))
def test_each_depth_gets_its_facts_and_the_depths_are_true(seed, deepest, share):
    graph = generate("commutativity", 225, seed)
    split = entailed.split(graph, max_depth=deepest, per_depth=3, held_out=share, seed=seed)
    counts = Counter(split.held_out.values())
    assert sorted(counts) == list(range(1, deepest + 1)) and min(counts.values()) >= 3
    rules = compile_rules(map(parse, graph.constraints), Index(graph.facts), graph.entities)
    assert close(split.train, rules) == split.held_out


def test_a_depth_that_cannot_be_filled_is_told(cli):
    cli("world", "inverse", "--out", "g")
    shown = cli(*["split", "g", "--max-depth", "2", "--per-depth", "5", "--out", "s"])
    assert "found 0 at depth 2" in shown.err and len(entailed.Split.load("s").held_out) < 100
