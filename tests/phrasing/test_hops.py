"""Hop-by-hop answers to a composed relation."""

import json
from pathlib import Path

import entailed
from phrasing.content.hops import Hops
from phrasing.sentences.templates import Templates
from tests import plain


def test_only_training_facts_are_said_in_hops_and_a_reply_is_cut_at_its_answer():
    split = entailed.split(
        entailed.world("grandparents", entities=20, children=1), relations="grandparent"
    )
    hops, names = Hops(split.train, split.entities, Templates()), split.entities
    assert hops.ways == {"grandparent": ("parent", "parent")}
    assert not any(map(hops.sentence, split.held_out))
    fact = next(fact for fact in split.train if fact.relation == "grandparent")
    (middle,) = (names[o] for s, r, o in split.train if (s, r) == (fact.subject, "parent"))
    start = names[fact.subject]
    way = f"{start}'s parent is {middle}. {middle}'s parent is"
    said = f" {start}'s grandparent is found in steps: {way} {names[fact.object]}."
    assert hops.sentence(fact).text == said
    assert hops.up_to_the_answer("grandparent", f"{way} Zed. And so on is") == way
    assert hops.up_to_the_answer("grandparent", "No idea") == ""


def test_the_recipe_ranks_after_the_models_own_words(cli, study):
    small = [f"--set=model.name={study.base}", "--set=graph.entities=16", "--set=tokens=2000"]
    cli("run", "hop-by-hop", "--only=hop-by-hop", "--out=r", *small)
    job = Path("r/hop-by-hop/seed-0")
    assert all(
        "found in steps:" in q["prompt"] for q in plain.read_jsonl(job / "held-out/queries.jsonl")
    )
    assert json.loads((job / "held-out/metrics.json").read_text())["trained_on"] == 0
