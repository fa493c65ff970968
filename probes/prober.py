"""Questions about a split, put to a model: one record per query."""

import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import Any, NamedTuple

from finetune.models.devices import Processes
from finetune.models.runner import Runner
from finetune.models.selfcheck import checked_runner
from kg.graph import Fact
from kg.laws import laws_of
from kg.proofs import Prover
from kg.split import Split
from phrasing.corpora.chat import chat_question
from phrasing.sentences.templates import Templates
from phrasing.tokens.encoder import Encoder, Ids
from phrasing.tokens.trie import NameTrie
from probes import search
from probes.generation import NameWriter
from probes.queries import Candidates
from probes.ranking import Rank
from probes.search import Search, normalized
from probes.settings import ProbeSettings

# Prompts go to processes in fixed chunks, so that the number of processes changes no score.
CHUNK = 128

Record = dict[str, Any]


class Question(NamedTuple):
    subject: str
    relation: str
    objects: list[str]
    wording: str
    """The relation in the prompt."""


def mean_correct(records: Sequence[Record]) -> float:
    return fmean(record["correct"] for record in records)


class Prober:
    def __init__(
        self,
        split: Split,
        templates: Templates,
        tokenizer: Any,
        settings: ProbeSettings,
        verbatim: bool = False,
    ) -> None:
        """With `verbatim`, the wording is a benchmark's own, and names are spelt as it has them."""
        self.split, self.templates, self.settings = split, templates, settings
        if not verbatim:
            templates.check_distinct(split.relations)
        self.candidates = Candidates(split, settings.typed)
        self._encoder = Encoder(tokenizer)
        self._names = {e: self._encoder.shield(name) for e, name in split.entities.items()}
        own = split.source if verbatim and not split.source.get("renamed") else {}
        self._options, self._spellings = own.get("options", {}), own.get("spellings", {})
        self._subjects = self._names | {
            entity: self._encoder.shield(name) for entity, name in self._spellings.items()
        }
        self._said: dict[object, dict[str, str]] = {}
        self._prior_scores: dict[int, dict[int, float]] = {}
        self._tries: dict[tuple[object, ...], NameTrie] = {}
        self._numbers = {
            relation: {entity: number for number, entity in enumerate(pool)}
            for relation, pool in self.candidates.pools.items()
        }
        self._longest, self._laws = 0, laws_of(split)
        self.tokenizer, self._prover = tokenizer, Prover(split) if settings.premises else None
        self.layout: str | None = None

    def question(self, subject: str, relation: str, fact: Fact | None) -> tuple[str, str, str]:
        """As `Templates.question`, with the premises of `fact` and in chat form if so set."""
        names, templates = self._names, self.templates
        prompt, before, after = templates.question(self._subjects[subject], relation)
        if self._prover and fact:
            premises = self._prover.prove(fact).training_facts()
            said = [templates.statement(premise, names) for premise in premises]
            prompt = templates.remedies["gap"].join([*said, prompt])
        if self.settings.chat:
            prompt, before = chat_question(self.tokenizer, prompt)
        return prompt, before, after

    def spelling(self, relation: str, entity: str) -> str:
        """Of a candidate. Namesakes outside a list of options must stay apart."""
        return self._options.get(relation, {}).get(entity, self.split.entities[entity])

    def _answers(self, relation: str, wording: str) -> dict[str, str]:
        """Each candidate's name as it stands after the prompt."""
        pattern, pool = self.templates.pattern("", (wording,)), self.candidates.pools[relation]
        key = pattern.said(next(iter(pattern.definite or [""]))), pattern.said("."), id(pool)
        if key not in self._said:
            names = (pattern.said(self.spelling(relation, entity)) for entity in pool)
            self._said[key] = dict(zip(pool, map(self._encoder.shield, names), strict=True))
        return self._said[key]

    def prepare(
        self, subject: str, relation: str, objects: Sequence[str] = (), wording: str | None = None
    ) -> Search:
        """A search for `objects`, or for every name. `wording` is the relation in the prompt."""
        names, pool = self._answers(relation, wording or relation), self.candidates.pools[relation]
        numbers = self._numbers[relation]
        fact = Fact(subject, relation, objects[0]) if objects else None
        prompt, before, after = self.question(subject, wording or relation, fact)
        checked = list(objects or pool[:1])
        ids, own = self._encoder.continuations(prompt, [before + names[e] + after for e in checked])

        # A name's tokens depend on no more of the prompt than its last token, so one trie serves
        # many prompts. Should a tokenizer break that rule, the prompt gets a trie of its own.
        for context in (ids[-1:], ids):
            key = (context, before, after, id(names))
            if key not in self._tries:
                texts = [before + names[entity] + after for entity in pool]
                _, continuations = self._encoder.continuations(prompt, texts)
                self._tries[key] = NameTrie(continuations, texts)
            trie = self._tries[key]
            if own == [trie.continuations[numbers[entity]] for entity in checked]:
                break
        self._longest = max(self._longest, len(ids) + trie.longest - 1)
        return self._search(ids, trie, subject, relation, objects)

    def _search(
        self,
        prompt: Ids,
        trie: NameTrie,
        subject: str,
        relation: str,
        objects: Sequence[str],
        is_raw: bool = False,
    ) -> Search:
        numbers = self._numbers[relation]
        true = self.candidates.answers[subject, relation] if objects else ()
        answers, filtered = [numbers[e] for e in objects], [numbers[e] for e in true]
        return Search(prompt, trie, answers, filtered, is_raw=is_raw)

    def words(self, fact: Fact, wording: str) -> tuple[str, str]:
        """The prompt, and the fact's own continuation."""
        prompt, before, after = self.question(fact.subject, wording, fact)
        answer = self._answers(fact.relation, wording)[fact.object]
        return self._encoder.unshield(prompt), self._encoder.unshield(before + answer + after)

    def check(self, facts: Sequence[Fact]) -> None:
        """Raise now whatever asking about these facts would raise later for their wording."""
        for subject, relation, target in facts:
            self.prepare(subject, relation, [target])

    @property
    def longest(self) -> int:
        """The most tokens in any search prepared so far."""
        return self._longest

    def ranked(self, runner: Runner, facts: Sequence[Fact]) -> list[Record]:
        """The record of each fact, by this process alone. A search stops at the first rival."""
        questions = [Question(s, relation, [o], relation) for s, relation, o in facts]
        return self._answer(runner, questions, 1, False, False, any_rival=True)

    def runner(self, model: Any) -> Runner:
        """A runner for the searches prepared so far."""
        settings = self.settings
        runner = checked_runner(
            model,
            "cached-trie" if settings.layout == "trie" else "rows",
            self._longest,
            settings.precision,
            settings.token_budget,
        )
        self.layout = runner.layout
        return runner

    def records(
        self,
        model: Any,
        facts: Sequence[Fact],
        processes: Processes,
        *,
        top: int | None = None,
        wrong_relation: bool = False,
        generate: bool = False,
        normalize: bool = False,
        progress: Callable[[int, int, str], None] = lambda *_: None,
        done_once: Callable[[object, Callable[[], list[Record]]], list[Record]] | None = None,
    ) -> list[Record]:
        """The record of each fact, in their order, on every process.

        `done_once` may keep a chunk's records under a key, and give them back without the work.
        """
        groups = defaultdict(list)
        for subject, relation, target in facts:
            # With its own premises, each answer has its own prompt.
            groups[subject, relation, self._prover and target].append(target)
        questions = []
        for (subject, relation, _), objects in groups.items():
            wording = relation
            if wrong_relation:
                others = sorted(self.candidates.pools.keys() - {relation})
                wording = random.Random(f"{subject} {relation}").choice(others)
            # This raises now what would go wrong later, and finds the longest text.
            self.prepare(*(question := Question(subject, relation, objects, wording)))
            questions.append(question)
        runner = self.runner(model)
        starts = range(0, len(questions), CHUNK)[processes.rank :: processes.count]

        def work() -> list[Record]:
            records = []
            for start in starts:
                progress(start, len(questions), "")
                chunk = questions[start : start + CHUNK]
                answer = partial(self._answer, runner, chunk, top, generate, normalize)
                is_long = len(questions) > CHUNK
                records += done_once(chunk, answer) if done_once and is_long else answer()
            return records

        parts = processes.on_each(work)
        merged = {(r["subject"], r["relation"], r["object"]): r for part in parts for r in part}
        progress(len(questions), len(questions), "")
        return [merged[fact] for fact in facts]

    def _answer(
        self,
        runner: Runner,
        questions: Sequence[Question],
        top: int | None,
        generate: bool,
        normalize: bool,
        any_rival: bool = False,
    ) -> list[Record]:
        searches = [
            replace(self.prepare(*question), top=top, is_whole=normalize, any_rival=any_rival)
            for question in questions
        ]
        search.run(runner, searches)
        records = {}
        for (subject, relation, objects, wording), found in zip(questions, searches, strict=True):
            for fact in (Fact(subject, relation, target) for target in objects):
                records[fact] = self._record(fact, wording, found)
                if normalize:
                    answer = self._numbers[relation][fact.object]
                    priors = self._priors(runner, relation, wording)
                    records[fact] |= normalized(found, answer, priors)
            found.rivals.clear()
        if generate:
            asked = [(*q[:3], found) for q, found in zip(questions, searches, strict=True)]
            for fact, generated in self._generated(runner, asked):
                records[fact] |= generated
        return list(records.values())

    def _priors(self, runner: Runner, relation: str, wording: str) -> dict[int, float]:
        """The score of each candidate's name and closing mark, after the start token alone."""
        names = self._answers(relation, wording)
        if id(names) not in self._prior_scores:
            texts = [f" {name}{self.templates.table['end']}" for name in names.values()]
            start, continuations = self._encoder.sentences(texts)
            found = Search(start, NameTrie(continuations, texts), is_raw=True)
            search.run(runner, [found])
            self._prior_scores[id(names)] = found.rivals
        return self._prior_scores[id(names)]

    def _record(self, fact: Fact, wording: str, found: Search) -> Record:
        pool, (prompt, continuation) = (
            self.candidates.pools[fact.relation],
            self.words(fact, wording),
        )
        answer = self._numbers[fact.relation][fact.object]
        score = float(found.scores[answer])
        standing = Rank.of(score, list(found.rivals.values()))
        scores = {**found.rivals, answer: score}
        return {
            **fact._asdict(),
            "depth": self.split.held_out.get(fact, 0),
            **({"law": self._laws[fact]} if fact in self._laws else {}),
            "prompt": prompt,
            "continuation": continuation,
            "log_prob": score,
            "rank": standing.rank,
            "ties": standing.ties,
            "exact": not found.stopped,
            "correct": standing.correct,
            "candidates": self.candidates.count(fact),
            "predicted": pool[max(scores, key=lambda name: (scores[name], -name))],
        }

    def _generated(
        self, runner: Runner, asked: Sequence[tuple[str, str, list[str], Search]]
    ) -> Iterator[tuple[Fact, Record]]:
        """A true name is right, but for a held-out fact only if that name is held out too."""
        names, held_out = self.split.entities, self.split.held_out
        meant = {the + n: n for n in self.templates.definite for the in ("the ", "The ")}
        meant |= {
            name.removesuffix("."): name for name in names.values() if self.templates.has_grammar
        }
        meant |= {name: name for name in names.values()}
        meant |= {label: names[e] for each in self._options.values() for e, label in each.items()}
        writer = NameWriter(runner, self._encoder, meant)
        closings = [self.templates.question("", relation)[2] for _, relation, _, _ in asked]
        written = writer.write([found for *_, found in asked], closings)
        for (subject, relation, objects, found), ids, closing in zip(
            asked, written, closings, strict=True
        ):
            text, is_whole = writer.read(ids, closing)
            text = meant.get(text, text)
            if (number := found.trie.spelt(ids)) is not None:
                text, is_whole = names[self.candidates.pools[relation][number]], True
            true = self.candidates.answers[subject, relation]
            said = [Fact(subject, relation, e) for e in true if is_whole and names[e] == text]
            for fact in (Fact(subject, relation, target) for target in objects):
                right = any(each in held_out or fact not in held_out for each in said)
                yield fact, {"generated": text, "generated_correct": int(right)}

    def scores(self, model: Any, subject: str, relation: str) -> dict[str, float]:
        """The log-probability of every candidate, with none filtered out."""
        found = self.prepare(subject, relation)
        search.run(self.runner(model), [found])
        pool = self.candidates.pools[relation]
        return {pool[name]: score for name, score in sorted(found.rivals.items())}

    def likely(
        self, model: Any, questions: Sequence[tuple[str, str]], processes: Processes, floor: float
    ) -> list[dict[str, float]]:
        """For each subject and relation, the names whose log-probability reaches `floor`."""
        searches = [replace(self.prepare(*question), floor=floor) for question in questions]
        runner = self.runner(model)

        def work() -> dict[int, dict[int, float]]:
            starts = range(0, len(searches), CHUNK)[processes.rank :: processes.count]
            for start in starts:
                search.run(runner, searches[start : start + CHUNK])
            return {at: found.rivals for at, found in enumerate(searches) if found.rivals}

        merged = {at: names for part in processes.on_each(work) for at, names in part.items()}
        pools = (self.candidates.pools[relation] for _, relation in questions)
        return [
            {pool[name]: score for name, score in sorted(merged.get(at, {}).items())}
            for at, pool in enumerate(pools)
        ]
