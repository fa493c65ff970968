import json
import math
import random
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import entailed
from entailed import InputError, Split
from finetune.models.passes.selfcheck import checked_runner
from kg.graph import Fact
from phrasing.sentences.templates import Templates
from phrasing.tokens.trie import NameTrie
from probes.evaluate import evaluate
from probes.queries import Candidates, choose_facts
from probes.query_sets import QuerySet, Ranking
from probes.ranking import search
from probes.ranking.prober import Prober
from probes.ranking.rank import Rank
from probes.settings import ProbeSettings
from probes.summaries.baselines import baselines, guesses
from probes.summaries.metrics import summarise
from tests import plain, tiny


def table_runner(log_prob, budget=8):
    """Stands in for a model: `log_prob(context, token)` gives every score."""
    asked = []

    def next_log_probs(contexts, tokens):
        asked.extend(contexts)
        pairs = zip(contexts, tokens, strict=True)
        return [np.array([log_prob(context, int(t)) for t in each]) for context, each in pairs]

    return SimpleNamespace(
        budget=budget, forget=lambda: None, next_log_probs=next_log_probs, asked=asked
    )


def trie_of(names):
    return NameTrie(names, list(map(str, names)))


words = st.lists(st.integers(1, 3), min_size=1, max_size=4).map(lambda ids: (*ids, 0))


@given(
    st.lists(words, min_size=3, unique=True),
    st.integers(0, 999),
    st.integers(1, 30),
    st.none() | st.integers(1, 3),
    st.booleans(),
)
def test_the_pruned_search_ranks_like_scoring_every_name(names, seed, budget, top, any_rival):
    def log_prob(context, token):  # Few values, so that ties are common.
        return -random.Random(f"{seed} {context} {token}").choice([0, 0.5, 1, 4])

    rng, trie, searches = random.Random(seed), trie_of(names), []
    for prompt in ((7,), (8, 9), (7,)):
        true = rng.sample(range(len(names)), rng.randint(1, 3))
        searches.append(search.Search(prompt, trie, true[:2], true, top, any_rival=any_rival))
    search.run(table_runner(log_prob, budget), searches)
    for found in searches:
        scores = [
            sum(log_prob(found.prompt + ids[:at], token) for at, token in enumerate(ids))
            for ids in names
        ]
        rivals = [score for name, score in enumerate(scores) if name not in found.filtered]
        for answer in found.answers:
            exact = Rank.of(scores[answer], rivals)
            fast = Rank.of(found.scores[answer], list(found.rivals.values()))
            assert found.scores[answer] == scores[answer]
            assert top <= fast.better <= exact.better if found.stopped else fast == exact


def test_a_learned_fact_costs_only_its_own_tokens_and_top_stops_early():
    names = [(first, last, 0) for first in range(1, 40) for last in range(1, 9)]
    runner = table_runner(lambda context, token: -0.01 if token in (0, 1) else -9.0)
    search.run(runner, [search.Search((7,), trie_of(names), [0], [0])])
    assert runner.asked == [(7,), (7, 1), (7, 1, 1)]
    runner.asked.clear()
    search.run(runner, [search.Search((7,), trie_of(names), [300], [300], top=1)])
    assert len(runner.asked) < 30


def test_scores_are_sums_through_the_closing_mark():
    ann, a, stop = 1, 2, 0
    odds = {((7,), ann): 0.6, ((7, ann), a): 0.9, ((7, ann), stop): 0.1, ((7, ann, a), stop): 1}
    found = search.Search((7,), trie_of([(ann, stop), (ann, a, stop)]))
    search.run(table_runner(lambda *key: math.log(odds[key])), [found])
    assert {name: math.exp(s) for name, s in found.rivals.items()} == pytest.approx(
        {0: 0.06, 1: 0.54}
    )


def test_a_shared_surname_earns_nothing():
    found = search.Search((7,), trie_of([(1, 3, 0), (2, 3, 0)]), [0], [0])
    search.run(table_runner(lambda _, token: -5.0 if token == 1 else 0.0), [found])
    assert Rank.of(found.scores[0], list(found.rivals.values())).correct == 0


def split_of(train, held_out, names=None):
    train, held_out = ([Fact(*text.split()) for text in part] for part in (train, held_out))
    entities = {e: e for s, _, o in train + held_out for e in (s, o)} | (names or {})
    return Split(entities, tuple(train), dict.fromkeys(held_out, 1), ())


def records(model, split, facts, tokenizer=None, wrong_relation=False, **settings):
    settings = ProbeSettings(**settings)
    ranking = Ranking(split, Templates(), settings, wrong_relation=wrong_relation)
    asked = [QuerySet.ranked("facts", ranking, facts)]
    return evaluate(model, tokenizer or tiny.tokenizer(), asked, settings).records["facts"]


def constant_model(**logits):
    """Gives each letter the same logit everywhere."""
    model = tiny.model("gpt_neox")
    head = model.get_output_embeddings()
    torch.nn.init.zeros_(head.weight)
    head.bias = torch.nn.Parameter(torch.zeros(tiny.VOCABULARY))
    for letter, value in logits.items():
        head.bias.data[tiny.tokenizer().convert_tokens_to_ids(letter)] = value
    return model


@pytest.mark.parametrize("answer", "059")
def test_ties_are_shared(answer):
    split = split_of([f"# r {answer}"], [], {digit: digit for digit in "0123456789"})
    (record,) = records(constant_model(), split, split.train)
    assert (record["rank"], record["correct"], record["candidates"]) == (6, 1 / 11, 11)
    assert summarise([record])["hits"] == {"1": 1 / 11, "3": 3 / 11, "10": 10 / 11}


def test_seen_and_held_out_siblings_are_both_filtered():
    split = split_of(["0 child 3"], ["0 child 2", "0 child 1"])
    model = constant_model(**{"3": 3, "2": 2, "1": 1})
    (record,) = records(model, split, [Fact("0", "child", "1")])
    assert (record["rank"], record["candidates"], record["predicted"]) == (1, 2, "1")
    alone = split_of([], ["0 child 1"], split.entities)
    assert records(model, alone, list(alone.held_out))[0]["rank"] == 3


def test_one_nan_raises():
    split = split_of(["0 r 1"], [])
    with pytest.raises(InputError, match="non-finite score"):
        records(constant_model(z=math.nan), split, split.train)
    model = constant_model()
    prober = Prober(Ranking(split, Templates(), ProbeSettings()), tiny.tokenizer())
    found = prober.prepare(prober.question(split.train))
    runner = checked_runner(model, "cached-trie", prober.longest)
    model.get_output_embeddings().bias.data[5] = math.nan
    with pytest.raises(InputError, match="non-finite score"):
        search.run(runner, [found])
    with pytest.raises(InputError, match="non-finite score"):
        Rank.of(0.0, [math.nan])


@pytest.mark.parametrize(
    ("family", "typed"),
    [("gpt2", False), ("gpt2", True), ("gemma3_text", False), ("mamba", False), ("lfm2", False)],
)
def test_records_equal_one_row_per_name(study, family, typed):
    split = Split.load(study.split)
    short = dict(zip(split.entities, ["Ann", "Ann Lee", "Anna", "Zoë", "Vera"], strict=False))
    split = Split({**split.entities, **short}, split.train, split.held_out, split.constraints)
    model, tokenizer = tiny.model(family), tiny.tokenizer("<bos> $A" if "gemma" in family else "$A")
    facts = [*split.held_out, *split.train[:3]]
    found = records(model, split, facts, tokenizer, typed=typed, token_budget=50)
    for fact, record in zip(facts, found, strict=True):
        expected = plain.record(model, tokenizer, split, fact, typed)
        assert {key: record[key] for key in expected} == pytest.approx(expected, abs=1e-3)
    quick = summarise(records(model, split, facts, tokenizer, top=3, typed=typed), 3)
    assert quick["hits"] == {k: summarise(found)["hits"][k] for k in "13"} and quick["mrr"] is None


def test_baselines_by_hand():
    split = split_of(["a next b", "b next c", "c next d", "b prev a", "d prev c"], ["c prev b"])
    found = baselines(guesses(split, list(split.held_out), Candidates(split, False)))
    assert found == {
        "neighbour": 1 / 2,
        "frequent_object": 0,
        "unseen_object": 1 / 2,
        "lookalike": 1 / 4,
        "companion": 1 / 4,
    }
    split = split_of(["a mum m", "b mum m", "b gran g", "c gran h", "d gran h"], ["a gran g"])
    found = baselines(guesses(split, list(split.held_out), Candidates(split, False)))
    assert found == {
        "neighbour": 0,
        "frequent_object": 0,
        "unseen_object": 0,
        "lookalike": 1,
        "companion": 1 / 7,
    }


def test_a_grandparents_spouse_is_guessed_with_no_link_to_the_grandchild():
    split = split_of(["m parent g", "m parent h", "a gran g", "b gran k"], ["a gran h"])
    facts = [Fact("a", "gran", "h"), Fact("a", "gran", "g")]
    held, trained = guesses(split, facts, Candidates(split, False)).values()
    assert held["companion"] == 1 and held["lookalike"] == 1 / 5
    assert trained["companion"] == 1 / 5, "a held-out answer is no known one"


def test_an_entity_with_no_training_fact_is_not_asked_about():
    split = split_of(["a r b"], ["b r a", "a r z"])
    assert choose_facts(split, "held-out", None, 0) == [("b", "r", "a")]


def test_the_evaluate_metric_loads_offline(monkeypatch):
    monkeypatch.setattr("socket.socket.connect", lambda *_: pytest.fail("used the network"))
    scores = [[3, 2, 1, 0], [1, 1, 0, 5]]
    found = entailed.metric().compute(predictions=scores, references=[[2, 0, 1], [0, 3]])
    assert found == pytest.approx({"accuracy": 0.75, "chance": 5 / 12, "mrr": 5 / 6})


def test_the_probe_and_ask_commands(cli, study):
    assert "95% interval" in cli("probe", study.split, "--model", study.base, "--out", "p").out
    metrics, queries = (
        json.loads(Path("p/metrics.json").read_text()),
        plain.read_jsonl(Path("p/queries.jsonl")),
    )
    assert metrics["queries"] == len(queries) == 3 * 4 and metrics["format"] == 1
    assert metrics["mrr"] == pytest.approx(np.mean([1 / query["rank"] for query in queries]))
    assert list(metrics["by_relation"]) == ["child"] and list(metrics["by_depth"]) == ["1"]
    query = queries[0]
    answers = entailed.ask(study.split, query["subject"], "child", model=study.base)
    (answer,) = (answer for answer in answers if answer.id == query["object"])
    assert answer.log_prob == pytest.approx(query["log_prob"], abs=1e-3) and len(answers) == 12
    shown = cli(
        "ask", study.split, query["subject"], "child", "--model", study.base, "--top", 1
    ).out
    assert any(answer.name in line and "✓ held-out" in line for line in shown.splitlines())
    cli("report", "p")
    assert "[training fact]" in Path("p/report.html").read_text("utf-8")


def test_the_wrong_relation_changes_the_prompt_alone(study):
    split = Split.load(study.split)
    right, wrong = (
        records(tiny.model("gpt2"), split, list(split.held_out), wrong_relation=flag)[0]
        for flag in (False, True)
    )
    assert wrong["prompt"] == right["prompt"].replace("child", "parent") != right["prompt"]
    assert wrong["candidates"] == right["candidates"] and wrong["log_prob"] != right["log_prob"]
