"""Questions about a split, put to a model: one record per query."""

import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

from finetune.models.devices import Processes
from finetune.models.runner import Runner
from finetune.models.selfcheck import checked_runner
from kg.graph import Fact
from kg.laws import laws_of
from kg.proofs import Prover
from kg.split import Split
from phrasing.chat import chat_question
from phrasing.templates import Templates
from phrasing.tokens.encoder import Encoder
from phrasing.tokens.trie import NameTrie
from probes import search
from probes.generation import NameWriter
from probes.queries import Candidates
from probes.ranking import Rank
from probes.search import Search
from probes.settings import ProbeSettings

# Prompts go to processes in fixed chunks, so that the number of processes changes no score.
CHUNK = 128

Record = dict[str, Any]


def mean_correct(records: Sequence[Record]) -> float:
    return fmean(record["correct"] for record in records)


class Prober:
    def __init__(
        self, split: Split, templates: Templates, tokenizer: Any, settings: ProbeSettings
    ) -> None:
        self.split, self.templates, self.settings = split, templates, settings
        templates.check_distinct(split.relations)
        self.candidates = Candidates(split, settings.typed)
        self._encoder = Encoder(tokenizer)
        self._names = {e: self._encoder.shield(name) for e, name in split.entities.items()}
        self._said: dict[str, dict[str, str]] = {}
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
        prompt, before, after = templates.question(names[subject], relation)
        if self._prover and fact:
            premises = self._prover.prove(fact).training_facts()
            said = [templates.statement(premise, names) for premise in premises]
            prompt = templates.remedies["gap"].join([*said, prompt])
        if self.settings.chat:
            prompt, before = chat_question(self.tokenizer, prompt)
        return prompt, before, after

    def _answers(self, relation: str) -> dict[str, str]:
        """Each entity's name as it stands after this relation's prompt."""
        pattern = self.templates.pattern("", (relation,))
        example = pattern.said(next(iter(pattern.definite), ""))
        if example not in self._said:
            self._said[example] = {e: pattern.said(name) for e, name in self._names.items()}
        return self._said[example]

    def prepare(
        self, subject: str, relation: str, objects: Sequence[str] = (), wording: str | None = None
    ) -> Search:
        """A search for `objects`, or for every name. `wording` is the relation in the prompt."""
        names, pool = self._answers(wording or relation), self.candidates.pools[relation]
        numbers = self._numbers[relation]
        fact = Fact(subject, relation, objects[0]) if objects else None
        prompt, before, after = self.question(subject, wording or relation, fact)
        checked = list(objects or pool[:1])
        ids, own = self._encoder.continuations(prompt, [before + names[e] + after for e in checked])

        # A name's tokens depend on no more of the prompt than its last token, so one trie serves
        # many prompts. Should a tokenizer break that rule, the prompt gets a trie of its own.
        for context in (ids[-1:], ids):
            key = (context, before, after, id(names), relation if self.settings.typed else None)
            if key not in self._tries:
                texts = [before + names[entity] + after for entity in pool]
                _, continuations = self._encoder.continuations(prompt, texts)
                self._tries[key] = NameTrie(continuations, texts)
            trie = self._tries[key]
            if own == [trie.continuations[numbers[entity]] for entity in checked]:
                break
        self._longest = max(self._longest, len(ids) + trie.longest - 1)
        true = self.candidates.answers[subject, relation] if objects else ()
        answers, filtered = [numbers[e] for e in objects], [numbers[e] for e in true]
        return Search(ids, trie, answers, filtered)

    def check(self, facts: Sequence[Fact]) -> None:
        """Raise now whatever asking about these facts would raise later for their wording."""
        for subject, relation, target in facts:
            self.prepare(subject, relation, [target])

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
        progress: Callable[[int, int, str], None] = lambda *_: None,
    ) -> list[Record]:
        """The record of each fact, in their order, on every process."""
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
            found = self.prepare(subject, relation, objects, wording)
            found.top = top
            questions.append((subject, relation, objects, wording, found))
        runner = self.runner(model)
        starts = range(0, len(questions), CHUNK)[processes.rank :: processes.count]

        def work() -> dict[Fact, Record]:
            records = {}
            for start in starts:
                progress(start, len(questions), "")
                chunk = questions[start : start + CHUNK]
                search.run(runner, [question[-1] for question in chunk])
                for subject, relation, objects, wording, found in chunk:
                    for target in objects:
                        fact = Fact(subject, relation, target)
                        records[fact] = self._record(fact, wording, found)
                    found.rivals.clear()
                if generate:
                    asked = [(s, r, objects, found) for s, r, objects, _, found in chunk]
                    for fact, answer in self._generated(runner, asked):
                        records[fact] |= answer
            return records

        merged = {fact: r for part in processes.on_each(work) for fact, r in part.items()}
        progress(len(questions), len(questions), "")
        return [merged[fact] for fact in facts]

    def _record(self, fact: Fact, wording: str, found: Search) -> Record:
        names, pool = self.split.entities, self.candidates.pools[fact.relation]
        prompt, before, after = self.question(fact.subject, wording, fact)
        answer = self._numbers[fact.relation][fact.object]
        score = float(found.scores[answer])
        standing = Rank.of(score, list(found.rivals.values()))
        scores = {**found.rivals, answer: score}
        return {
            **fact._asdict(),
            "depth": self.split.held_out.get(fact, 0),
            **({"law": self._laws[fact]} if fact in self._laws else {}),
            "prompt": self._encoder.unshield(prompt),
            "continuation": before + self.templates.answer(names[fact.object], wording) + after,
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
        meant |= {name: name for name in names.values()}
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
