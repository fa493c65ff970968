"""Splits that leave no sibling's answer to copy, and the score where guessing fails."""

from pathlib import Path
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

import entailed
from entailed import Graph, InputError
from kg.closure import close
from kg.constraints import compile_rules, parse
from kg.graph import Fact
from kg.index import Index
from kg.leakage_groups import LeakageGroups
from probes.queries import Candidates
from probes.summaries.baselines import baselines, best_guesser, guesses, missed
from tests import tiny

FAMILY = Path(__file__).parents[2] / "examples" / "wikidata" / "family" / "triples.tsv"
names = st.sampled_from("abcdef")
graphs = st.sets(st.builds(Fact, names, st.sampled_from("pq"), names), min_size=1, max_size=24)


def guessed(split):
    return guesses(split, list(split.held_out), Candidates(split, False))


@given(graphs)
def test_a_group_is_all_that_a_chain_of_lookalikes_and_companions_reaches(facts):
    def alike(first, second):
        shared = {f[1:] for f in facts if f[0] == first[0] and (second[0], *f[1:]) in facts}
        both = {f[1] for f in facts if f[2] == first[2] and (*f[:2], second[2]) in facts}
        return (first[1:] == second[1:] and shared - {first[1:]}) or (
            first[:2] == second[:2] and both - {first[1]}
        )

    lookalikes = LeakageGroups(sorted(facts))
    for fact in facts:
        reached = {fact}
        for _ in facts:
            reached |= {other for other in facts for each in reached if alike(each, other)}
        assert lookalikes.group(fact) == sorted(reached)


@given(graphs, st.integers(1, 3), st.integers(0, 9))
def test_groups_are_held_out_whole_and_still_follow(facts, depth, seed):
    entities = {name: name for fact in facts for name in (fact.subject, fact.object)}
    graph = Graph(entities, tuple(sorted(facts)), ("p/q -> p", "p = ^q"))
    try:
        split = entailed.split(graph, together=True, held_out=0.6, max_depth=depth, seed=seed)
    except InputError:
        return
    rules = compile_rules(map(parse, graph.constraints), Index(facts), entities)
    assert close(split.train, rules, within=split.held_out) == split.held_out
    assert max(split.held_out.values()) <= depth
    assert len(split.held_out) <= max(1, round(0.6 * len(facts)))
    assert all(set(LeakageGroups(facts).group(f)) <= split.held_out.keys() for f in split.held_out)
    assert {name for fact in split.train for name in (fact.subject, fact.object)} == set(entities)


@pytest.mark.parametrize(("seed", "left_over"), [(0, 0), (1, 0), (2, 1)])
def test_no_guesser_passes_real_families_held_out_together(seed, left_over):
    graph = entailed.import_graph(
        FAMILY,
        map={"P22": "parent", "P25": "parent", "P40": "child"},
        constraints=["parent/parent -> grandparent"],
        entities=128,
        seed=seed,
    )
    how = {"keep": ["parent", "grandparent"], "relations": "grandparent", "held_out": 0.2}
    apart, together = (
        entailed.split(graph, random=True, together=b, seed=seed, **how) for b in (False, True)
    )
    assert len(together.held_out) == len(apart.held_out) - left_over
    assert baselines(guessed(apart))["lookalike"] > 0.7
    assert baselines(guessed(apart))["companion"] > 0.5
    assert max(baselines(guessed(together)).values()) < 0.1
    assert best_guesser(entailed.split(graph, seed=seed, **how))[1] < 0.1


def citizens(cities, countries, also=()):
    """Six people in each city. All of them have each fact in `also`."""
    facts = [Fact(f"city{n}", "in", f"land{n % countries}") for n in range(cities)]
    for n in range(6 * cities):
        facts += [Fact(f"p{n}", "born", f"city{n % cities}"), *(Fact(f"p{n}", *f) for f in also)]
        facts += [Fact(f"p{n}", "citizen", f"land{n % cities % countries}")]
    entities = {name: name for fact in facts for name in (fact.subject, fact.object)}
    return Graph(entities, tuple(sorted(facts)), ("born/in -> citizen",))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("share", "count"), [(0.1, 12), (0.11, 12), (0.03, 6)])
def test_by_default_no_guesser_finds_what_is_held_out(share, count, seed):
    graph, how = citizens(20, 5), {"relations": "citizen", "held_out": share, "seed": seed}
    split, at_random = entailed.split(graph, **how), entailed.split(graph, random=True, **how)
    assert len(split.held_out) == count and missed(guessed(split)) == split.held_out.keys()
    assert len(at_random.held_out) == round(120 * share)
    assert best_guesser(at_random)[:2] == ("lookalike", 1)


def test_a_fact_that_everyone_shares_does_not_make_everyone_a_group():
    graph = citizens(40, 4, also=[("species", "human")])
    split = entailed.split(graph, relations="citizen", held_out=0.05)
    assert len(split.held_out) == 12 and best_guesser(split)[1] <= 1 / 4


def test_where_every_fact_can_be_guessed_the_share_is_kept():
    graph = entailed.world("inverse", entities=64)
    assert entailed.split(graph).held_out == entailed.split(graph, random=True).held_out


@given(graphs, st.integers(1, 3), st.integers(0, 9))
def test_a_default_split_follows_and_exists_wherever_a_random_one_does(facts, depth, seed):
    entities = {name: name for fact in facts for name in (fact.subject, fact.object)}
    graph = Graph(entities, tuple(sorted(facts)), ("p/q -> p", "p = ^q"))
    how = {"held_out": 0.3, "max_depth": depth, "seed": seed}
    try:
        entailed.split(graph, random=True, **how)
    except InputError:
        return
    split = entailed.split(graph, **how)
    rules = compile_rules(map(parse, graph.constraints), Index(facts), entities)
    assert close(split.train, rules, within=split.held_out) == split.held_out
    assert 0 < len(split.held_out) <= 2 * max(1, round(0.3 * len(facts)))


def test_a_probe_scores_the_queries_that_guessers_miss():
    split = entailed.split(entailed.world("grandparents", entities=60), held_out=0.4, random=True)
    hard = missed(guessed(split))
    assert 0 < len(hard) < len(split.held_out)
    found = entailed.probe(split, model=tiny.model("llama"), tokenizer=tiny.tokenizer())
    kept = [q for q in found.queries if (q["subject"], q["relation"], q["object"]) in hard]
    assert found.metrics["unguessed"]["queries"] == 4 * len(hard)
    assert found.metrics["unguessed"]["mrr"] == fmean(1 / query["rank"] for query in kept)


def test_together_is_refused_where_other_rules_choose_the_facts():
    with pytest.raises(InputError, match="--together cannot go with"):
        entailed.split(entailed.world("grandparents", entities=20), together=True, per_depth=2)
