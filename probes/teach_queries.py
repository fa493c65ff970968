"""The query sets of `teach`'s report. Nothing here has any effect on training."""

import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from kg.common import files
from kg.graph import Fact
from kg.split import Split
from phrasing.content.augmentation import Augmentation, QAPair
from phrasing.sentences.phrasebook import Phrasebook
from phrasing.sentences.prompt_templates import REPLY, joined_names, prompts
from phrasing.sentences.templates import Templates
from phrasing.tokens.prompts import as_prompt
from probes.answer_keys import Names, Word
from probes.fact_probe import FactProbe
from probes.queries import Candidates, along, choose_facts
from probes.query_sets import Query, QuerySet, Ranking
from probes.settings import ProbeSettings

PLAIN, UNSEEN, PATHS, LISTS, CHECKED = 1000, 256, 96, 32, 1500
"""The most queries of each kind. Beyond that, a seeded sample is asked."""
ORDINARY = Path(__file__).with_name("ordinary.toml")
_ORDINARY_TOKENS = 32


def sample(items: Sequence[Any], most: int, seed: int) -> list[Any]:
    return sorted(random.Random(f"exam {seed}").sample(items, min(most, len(items))))


def about_the_graph(content: Augmentation, phrasebook: Phrasebook, seed: int) -> list[QuerySet]:
    split, chat, unseen = content.split, phrasebook.chat, phrasebook.unseen
    ask = unseen.templates.table["ask"]
    has_unseen = ask.get("questions") or (ask.get("statements") and not chat)
    found = []
    for name, which in (("taught", "train"), ("held_out", "held-out")):
        if which == "held-out" and not split.held_out:
            continue
        facts = choose_facts(split, which, PLAIN, seed)
        ways = phrasebook.as_taught.wordings(split)
        found.append(_facts(name, split, facts, ways, chat, PLAIN, seed))
        if has_unseen:
            ways = unseen.wordings(split)
            asked = _facts(f"{name}_unseen", split, facts, ways, chat, UNSEEN, seed)
            found.append(_without_ranks(asked) if phrasebook.in_sentences else asked)
    paths = sample([pair for pair in content.pairs if pair.via], PATHS, seed)
    if paths and has_unseen and not phrasebook.in_sentences:
        found.append(_paths(split, paths, unseen, seed))
    lists = [pair for pair in content.pairs if pair.is_list and not pair.steps[0].backwards]
    found.append(_lists(split.entities, sample(lists, LISTS, seed), unseen))
    return [query_set for query_set in found if query_set.queries]


def _facts(
    name: str,
    split: Split,
    facts: Sequence[Fact],
    ways: Sequence[Templates],
    chat: bool,
    most: int,
    seed: int,
) -> QuerySet:
    """A sample of the facts in each wording, both ranked and generated."""
    settings = ProbeSettings(chat=chat, top=1)
    rankings = [Ranking(split, way, settings, any_rival=True) for way in ways]
    names, answers = split.entities, Candidates(split, typed=False).answers
    objects = defaultdict(set)
    for fact in split.facts:
        objects[fact.relation].add(names[fact.object])
    queries = []
    for wording, fact in sample([(n, f) for n in range(len(ways)) for f in facts], most, seed):
        subject, relation, target = fact
        true = wanted = answers[subject, relation]
        if fact in split.held_out:
            # Naming an answer that was taught does not count for a held-out fact.
            wanted = {each for each in true if (subject, relation, each) in split.held_out}
        key = Names(
            expected=names[target],
            names=names.values(),
            options=objects[relation],
            allowed={names[entity] for entity in (subject, *true)},
            wanted={names[entity] for entity in wanted},
        )
        about = {"wording": wording, "relation": relation.replace("\t", "/")}
        question, has_opening, opening = (
            ways[wording].question(names[subject], relation)[0].partition(REPLY)
        )
        prompt = as_prompt(question, chat) if has_opening else None
        answer = ways[wording].answer(names[target], relation) + ways[wording].table["end"]
        draft = f"{opening} {answer}".lstrip(" " if chat else "")
        queries.append(Query(about, fact, rankings[wording], key, prompt, draft=draft))
    return QuerySet(name, queries)


def _without_ranks(query_set: QuerySet) -> QuerySet:
    """A rank comes after the reply's right opening, and so would not test the question's words."""

    def unranked(query: Query) -> Query:
        fact = query.fact._asdict() if query.fact else {}
        question = query.prompt[-1][1] if query.prompt else ""
        return query._replace(about={**fact, **query.about, "question": question}, ranking=None)

    return query_set._replace(queries=list(map(unranked, query_set.queries)))


def _paths(split: Split, pairs: Sequence[QAPair], unseen: Phrasebook, seed: int) -> QuerySet:
    """Each path is asked as a relation of its own. No real relation's name holds a tab."""
    facts = [Fact(pair.start, "\t".join(pair.relations), *pair.answers) for pair in pairs]
    ends = along(split, {fact[:2]: pair.steps for fact, pair in zip(facts, pairs, strict=True)})
    ways = unseen.wordings(split, {name: name.split("\t") for name in ends.relations})
    return _facts("paths_unseen", ends, facts, ways, unseen.chat, PATHS, seed)


def _lists(names: Mapping[str, str], pairs: Sequence[QAPair], unseen: Phrasebook) -> QuerySet:
    queries, everyone = [], set(names.values())
    for at, pair in enumerate(pairs):
        if ways := prompts(unseen.templates, "ask.list-questions", pair.relations):
            subject, answers = names[pair.start], {names[answer] for answer in pair.answers}
            question = ways[at % len(ways)].fill([subject]).text
            expected = joined_names(sorted(answers), unseen.templates)
            key = Names(expected, everyone, everyone, answers | {subject}, answers, is_list=True)
            prompt = as_prompt(question, unseen.chat)
            queries.append(Query({"question": question}, key=key, prompt=prompt))
    return QuerySet("lists_unseen", queries)


def restated(content: Augmentation) -> set[Fact]:
    """The held-out facts that a backward sentence of a training fact states in other words."""
    backwards = (pair for pair in content.pairs if pair.steps[0].backwards)
    joined = {(pair.start, answer) for pair in backwards for answer in pair.answers}
    shallowest = (fact for fact, depth in content.split.held_out.items() if depth == 1)
    return {fact for fact in shallowest if (fact.subject, fact.object) in joined}


def other_facts(split: Split) -> QuerySet:
    """Facts that should not be forgotten. Every seed asks the same, so that runs compare."""
    settings = ProbeSettings(top=1, limit=CHECKED)
    probe = FactProbe(split, Phrasebook.of_graph(split), settings, "all", seed=0, wordings=[0])
    return QuerySet("check", probe.queries(split, probe.facts))


def ordinary(chat: bool) -> QuerySet:
    queries = [
        Query({"question": question}, key=Word(word), prompt=as_prompt(question, chat))
        for question, word in files.read_toml(ORDINARY).items()
    ]
    return QuerySet("ordinary", queries, _ORDINARY_TOKENS)
