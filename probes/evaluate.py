"""The one evaluator: it puts query sets to a model, and returns a record for each query."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from finetune.models.devices import Processes
from finetune.models.passes.runner import Runner, max_positions
from finetune.models.passes.selfcheck import checked_runner
from phrasing.tokens.encoder import Encoder, Ids
from phrasing.tokens.prompts import prompt_ids
from probes.chunk_cache import ChunkCache
from probes.general_text import encode_passage
from probes.query_sets import Query, QuerySet, Ranking, Record
from probes.ranking import search
from probes.ranking.prober import PROBERS, Prober, Question
from probes.replies.generation import Request, write_replies
from probes.settings import ProbeSettings

CHUNK = 128
"""Prompts go to processes in fixed chunks, so that the number of processes changes no score."""
SENTENCE_TOKENS = 40
"""How much longer than its set's longest answer a reply may be."""
_USUAL = ProbeSettings()


class Evaluation(NamedTuple):
    records: dict[str, list[Record]]
    """By the name of each query set, in the order of its queries."""
    layout: str


class _Prompt(NamedTuple):
    """Queries of one set that are answered together, as a question's several answers are."""

    part: str
    queries: dict[int, Query]
    """By their place in the set."""
    prober: Prober | None
    question: Question | None
    ids: Ids
    """What a reply follows, or the whole of a text."""
    request: Request | None


def evaluate(
    model: Any,
    tokenizer: Any,
    query_sets: Sequence[QuerySet],
    settings: ProbeSettings = _USUAL,
    progress: Callable[[int, int, str], None] = lambda *_: None,
    cache: ChunkCache | None = None,
) -> Evaluation:
    """Every process gets all the records. `settings` gives the layout and the precision."""
    encoder = Encoder(tokenizer)
    prompts = [prompt for each in query_sets for prompt in _prompts(each, encoder)]
    longest = max(_longest(prompt, max_positions(model.config)) for prompt in prompts)
    layout: Any = "cached-trie" if settings.layout == "trie" else "rows"
    runner = checked_runner(model, layout, longest, settings.precision, settings.token_budget)

    def answer(start: int) -> list[Record]:
        progress(start, len(prompts), "")
        work = partial(_answer, runner, encoder, prompts[start : start + CHUNK])
        return cache.done_once(start, work) if cache and len(prompts) > CHUNK else work()

    chunks = Processes().share(range(0, len(prompts), CHUNK), answer)
    places = [(prompt.part, place) for prompt in prompts for place in prompt.queries]
    found = dict(zip(places, (record for chunk in chunks for record in chunk), strict=True))
    progress(len(prompts), len(prompts), "")
    records = {
        name: [found[name, place] for place in range(len(queries))]
        for name, queries, _ in query_sets
    }
    return Evaluation(records, runner.layout)


def prober_for(ranking: Ranking, tokenizer: Any) -> Prober:
    if id(tokenizer) not in ranking.probers:
        ranking.probers[id(tokenizer)] = PROBERS[ranking.score](ranking, tokenizer)
    return ranking.probers[id(tokenizer)]


def _prompts(query_set: QuerySet, encoder: Encoder) -> Iterator[_Prompt]:
    """Tokenize a set's queries, which raises whatever is wrong with their wording."""
    groups: dict[object, dict[int, Query]] = defaultdict(dict)
    for place, query in enumerate(query_set.queries):
        group: object = place
        # With its own premises, each answer has its own prompt.
        if query.ranking and query.fact and not query.ranking.settings.premises:
            group = query.ranking, query.fact.subject, query.fact.relation, query.prompt
        groups[group][place] = query
    answers = [encoder.shield(query.key.expected) for query in query_set.queries if query.key]
    longest_answer = max(map(len, encoder.encode(answers))) if answers else 0
    limit = query_set.max_tokens or longest_answer + SENTENCE_TOKENS
    for queries in groups.values():
        first, prober, question = next(iter(queries.values())), None, None
        ids, is_chat = Ids(), False
        if first.ranking:
            prober = prober_for(first.ranking, encoder.tokenizer)
            question = prober.question([query.fact for query in queries.values() if query.fact])
            ids, is_chat = prober.prepare(question).prompt, first.ranking.settings.chat
        if first.prompt is not None:
            ids, is_chat = prompt_ids(encoder, first.prompt), not isinstance(first.prompt, str)
        if first.text is not None:
            ids = sum(encode_passage(encoder, first.text), ())
        request = None
        if any(query.key for query in queries.values()):
            _, (draft,) = encoder.sentences([encoder.shield(first.draft)], add_start=False)
            request = Request(ids, limit, is_chat, draft)
        yield _Prompt(query_set.name, queries, prober, question, ids, request)


def _longest(prompt: _Prompt, positions: int) -> int:
    """The most tokens that a prompt puts through the model. A reply is cut to what fits."""
    ranked = prompt.prober.longest if prompt.prober else 0
    if not prompt.request:
        return ranked or len(prompt.ids) - 1
    return max(ranked, len(prompt.ids), min(len(prompt.ids) + prompt.request.max_tokens, positions))


def _answer(runner: Runner, encoder: Encoder, prompts: Sequence[_Prompt]) -> list[Record]:
    """Replies come after ranks, while the prompts' keys and values are still stored."""
    ranks = _ranks(runner, prompts)
    wanted = sorted({prompt.request for prompt in prompts if prompt.request})
    replies = dict(zip(wanted, write_replies(runner, encoder, wanted), strict=True))
    records = []
    for number, prompt in enumerate(prompts):
        for query in prompt.queries.values():
            record = {"part": prompt.part, **ranks.get((number, query.fact), {})}
            if query.key and prompt.request:
                text, stopped = replies[prompt.request]
                record |= {"expected": query.key.expected, "generated": text, "stopped": stopped}
                record["outcome"] = query.key.outcome(text, stopped)
                record["generated_correct"] = int(record["outcome"] == "right")
            if query.text is not None:
                record |= _text_loss(runner, encoder, query.text)
            records.append({**record, **query.about})
    return records


def _ranks(runner: Runner, prompts: Sequence[_Prompt]) -> dict[object, Record]:
    """By the number of its prompt and its fact, the record of each ranked query."""
    asked: dict[Prober, dict[int, Question]] = defaultdict(dict)
    for number, prompt in enumerate(prompts):
        if prompt.prober and prompt.question:
            asked[prompt.prober][number] = prompt.question
    searches = {n: prober.prepare(q) for prober, own in asked.items() for n, q in own.items()}
    search.run(runner, list(searches.values()))
    records: dict[object, Record] = {}
    for prober, questions in asked.items():
        found = prober.records(runner, [(q, searches[n]) for n, q in questions.items()])
        for number, by_fact in zip(questions, found, strict=True):
            records.update({(number, fact): record for fact, record in by_fact.items()})
    return records


def _text_loss(runner: Runner, encoder: Encoder, text: str) -> Record:
    prompt, ids = encode_passage(encoder, text)
    contexts = [prompt + ids[:at] for at in range(len(ids))]
    log_probs = runner.next_log_probs(contexts, list(np.array(ids)[:, None]))
    return {"log_prob": float(np.sum(log_probs)), "bytes": len(text.encode())}
