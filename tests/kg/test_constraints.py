import random
from itertools import combinations, product
from unittest.mock import patch

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from pysat.formula import IDPool
from pysat.solvers import Minisat22

import entailed
from entailed import Graph, InputError
from kg.closure import close
from kg.constraints import compile_rules, parse
from kg.graph import Fact
from kg.index import Index, Step
from kg.proofs import Prover
from tests import plain


def graph_of(facts, *constraints):
    entities = {entity: entity for s, _, o in facts for entity in (s, o)}
    return Graph(entities, tuple(facts), constraints)


def functions(**maps):
    return [(str(s), r, str(o)) for r, ends in maps.items() for s, o in enumerate(ends)]


def world(kind, size, rng):
    """Total functions that obey one constraint."""
    a, b = ([rng.randrange(size) for _ in range(size)] for _ in "ab")
    p = rng.sample(range(size), size)
    inverse = [p.index(state) for state in range(size)]
    cycles = [state - state % 3 + (state + 1) % 3 for state in range(size - size % 3)]
    facts = {
        "A/B = 1": functions(A=p, B=inverse),
        "A/B = B/A": functions(A=p, B=[p[p[state]] for state in range(size)]),
        "A/B = C": functions(A=a, B=b, C=[b[end] for end in a]),
        "A/A/A = 1": functions(A=cycles),
        "A = B": functions(A=a, B=a),
        "A = ^B": functions(A=p, B=inverse),
        "A/A -> B": functions(A=a, B=[a[end] for end in a]),
    }[kind]
    return graph_of(facts, kind)


KINDS = ["A/B = 1", "A/B = B/A", "A/B = C", "A/A/A = 1", "A = B", "A = ^B", "A/A -> B"]


@st.composite
def graphs(draw):
    """Worlds that obey their constraint, some of them with facts missing or added at random."""
    rng = random.Random(draw(st.integers(0, 10_000)))
    kind = draw(st.sampled_from([*KINDS, "^A/A -> ^B", "A/^A/B = A"]))
    graph = world(kind if kind in KINDS else "A = B", draw(st.integers(3, 7)), rng)
    facts, ids = list(graph.facts), list(graph.entities)
    if draw(st.booleans()):
        facts = rng.sample(facts, len(facts) - 1)
    for _ in range(draw(st.sampled_from([0, 0, 1, 6]))):
        facts.append((rng.choice(ids), rng.choice(graph.relations), rng.choice(ids)))
    return graph_of(facts, kind)


def split_or_skip(graph, **options):
    try:
        return entailed.split(graph, **options)
    except InputError:
        assume(False)


@pytest.mark.parametrize(
    "text",
    ["", "a", "a = b = c", "a -> b/c", "a -> 1", "a//b = c", "a/ = b", "^ = b", "a = a", 'a = "b'],
)
def test_malformed_constraints_are_refused(text):
    with pytest.raises(InputError, match="constraint"):
        parse(text)


def test_names_may_hold_spaces_hyphens_and_quoted_slashes():
    parsed = parse('next-of kin / ^"/film/by"->x')
    assert parsed.left == (("next-of kin", False), ("/film/by", True))
    assert parsed.right == (("x", False),)


def test_a_constraint_with_no_rule_names_who_branches():
    facts = [("a", "child", "b"), ("a", "child", "c"), ("b", "parent", "a"), ("c", "parent", "a")]
    for text in ("child/parent = 1", "parent/child = 1"):
        with pytest.raises(InputError, match="child branches at a"):
            entailed.split(graph_of(facts, text))


@given(graphs(), st.integers(0, 99))
def test_closure_equals_firing_every_rule_each_round(graph, seed):
    constraints = [parse(text) for text in graph.constraints]
    try:
        rules = compile_rules(constraints, Index(graph.facts), graph.entities)
    except InputError:
        assume(False)
    train = random.Random(seed).sample(graph.facts, len(graph.facts) * 2 // 3)
    assert close(train, rules) == plain.depths(train, constraints, graph.facts, within=False)
    assert close(train, rules, within=graph.facts) == plain.depths(train, constraints, graph.facts)


@given(graphs(), st.integers(1, 4), st.sampled_from([0.2, 0.5, 1.0]), st.integers(0, 99))
def test_split_equals_greedy_choice_with_a_full_closure(graph, depth, share, seed):
    split = split_or_skip(graph, held_out=share, max_depth=depth, seed=seed, random=True)
    constraints, order, held = [parse(graph.constraints[0])], list(graph.facts), {}
    random.Random(seed).shuffle(order)
    for fact in order:
        if len(held) < max(1, round(share * len(order))):
            train = set(graph.facts) - {*held, fact}
            found = plain.depths(train, constraints, graph.facts)
            if len(found) == len(held) + 1 and max(found.values()) <= depth:
                held = found
    assert split.held_out == held
    assert set(split.train) == set(graph.facts) - held.keys()


@given(graphs(), st.integers(0, 99))
def test_proofs_are_shallowest_and_end_in_training_facts(graph, seed):
    split = split_or_skip(graph, held_out=1.0, max_depth=5, seed=seed)
    prover = Prover(split)
    for fact, depth in split.held_out.items():
        proof = prover.prove(fact)
        assert proof.depth == depth == 1 + max(premise.depth for premise in proof.premises)
        premises = [premise.fact for premise in proof.premises]
        assert fact in plain.depths(premises, [parse(proof.constraint)], graph.facts)
        assert all(p.depth or p.fact in split.train for p in proof.premises)


@given(st.sampled_from(KINDS), st.integers(3, 6), st.integers(0, 999))
def test_no_world_has_the_training_facts_without_the_held_out_ones(kind, size, seed):
    graph = world(kind, size, random.Random(seed))
    split = split_or_skip(graph, held_out=1.0, max_depth=4, seed=seed)
    constraint, states, variable = parse(kind), list(graph.entities), IDPool().id

    def routes(start, steps):
        for stops in product(states, repeat=len(steps)):
            hops = zip(steps, (start, *stops), stops, strict=False)
            yield (start, *stops)[-1], [-variable(step.fact(a, b)) for step, a, b in hops]

    with Minisat22() as solver:
        for state, relation in product(states, graph.relations):
            options = [variable((state, relation, end)) for end in states]
            solver.append_formula([options, *([-a, -b] for a, b in combinations(options, 2))])
        for state in states:
            for one, other in product(
                routes(state, constraint.left), routes(state, constraint.right)
            ):
                if one[0] != other[0]:
                    solver.add_clause(one[1] + other[1])
        if kind == "A = ^B":  # Both ways, so each state is also some state's B.
            solver.append_formula([[variable((s, "B", end)) for s in states] for end in states])
        train = [variable(fact) for fact in split.train]
        assert solver.solve(train)
        for fact in split.held_out:
            assert not solver.solve([*train, -variable(fact)])


@given(st.lists(st.tuples(*[st.sampled_from(each) for each in ("abcdef", "rs", "abcdef")])))
def test_routes_past_a_hub_are_the_same_and_in_the_same_order(triples):
    index, r, s = Index(Fact(*each) for each in dict.fromkeys(triples)), Step("r"), Step("s", True)
    for steps, start, end in product([(r, s), (s, r, r)], "abc", "adf"):
        slow = list(index.routes(start, steps, end))
        with patch("kg.index._HUB", 0):
            assert list(index.routes(start, steps, end)) == slow
