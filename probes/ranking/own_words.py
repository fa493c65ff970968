"""Ranking names after words that the model wrote itself, where ours would give the answer away."""

import re
from collections.abc import Sequence
from dataclasses import replace

from finetune.models.sources.live import LiveModel
from kg.common.errors import InputError
from phrasing.content.hops import Hops
from phrasing.tokens.prompts import as_prompt
from probes.evaluate import evaluate
from probes.query_sets import Query, QuerySet, Ranking
from probes.replies.judge import Word

Prompts = dict[tuple[str, str], str]
"""By subject and relation."""


def after_its_hops(model: LiveModel, queries: Sequence[Query]) -> list[Query]:
    """The model says the way to each answer of a composed relation, and is ranked at its end."""

    def prompts(ranking: Ranking, asked: list[tuple[str, str]]) -> Prompts:
        if ranking.settings.chat or ranking.settings.premises or ranking.score != "answer":
            raise InputError("hops is for a model that was trained with the remedy hop-by-hop")
        hops = Hops(ranking.split.train, ranking.split.entities, ranking.templates)
        cues = {question: hops.cue(*question) for question in asked if question[1] in hops.ways}
        replies = _replies(model, [Query(prompt=cue) for cue in cues.values()])
        return {
            question: f"{cue} {hops.up_to_the_answer(question[1], reply)}".rstrip()
            for (question, cue), reply in zip(cues.items(), replies, strict=True)
        }

    changed = {r: replace(r, own_prompts=prompts(r, asked)) for r, asked in _asked(queries).items()}
    return _with_rankings(queries, changed)


def after_its_opening(model: LiveModel, queries: Sequence[Query]) -> list[Query]:
    """A chat model opens its reply by itself, so a question that it misreads counts against it."""

    def prompts(ranking: Ranking, asked: list[tuple[str, str]]) -> Prompts:
        names, way = ranking.split.entities, ranking.templates
        turns = [
            Query(
                prompt=as_prompt(way.question(names[subject], relation)[0], True),
                draft=way.opening(names[subject], relation) or "",
            )
            for subject, relation in asked
        ]
        found = {}
        for key, turn, reply in zip(asked, turns, _replies(model, turns), strict=True):
            if not reply.startswith(turn.draft + " "):
                own = re.match(r".*? (is|are)\b", reply)
                found[key] = own[0] if own else ""
        return found

    changed = {
        r: replace(r, own_openings=prompts(r, asked)) for r, asked in _asked(queries).items()
    }
    return _with_rankings(queries, changed)


def _asked(queries: Sequence[Query]) -> dict[Ranking, list[tuple[str, str]]]:
    rankings = dict.fromkeys(query.ranking for query in queries if query.ranking)
    return {
        ranking: sorted({q.fact[:2] for q in queries if q.fact and q.ranking is ranking})
        for ranking in rankings
    }


def _replies(model: LiveModel, queries: Sequence[Query]) -> list[str]:
    if not queries:
        return []
    asked = QuerySet("own", [query._replace(key=Word("")) for query in queries])
    return [
        r["generated"] for r in evaluate(model.weights, model.tokenizer, [asked]).records["own"]
    ]


def _with_rankings(queries: Sequence[Query], changed: dict[Ranking, Ranking]) -> list[Query]:
    return [query._replace(ranking=query.ranking and changed[query.ranking]) for query in queries]
