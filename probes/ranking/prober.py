"""Ranking the answers to a split's questions: the searches to run, and the records of them."""

import math
import random
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from finetune.models.passes.runner import Runner
from kg.common.errors import InputError
from kg.graph import Fact
from kg.laws import laws_of
from kg.proofs import Prover
from phrasing.corpora.chat import chat_question
from phrasing.english.grammar import upfirst
from phrasing.sentences.claims import is_refusal
from phrasing.sentences.prompt_templates import without_layout
from phrasing.tokens.encoder import Encoder, Ids
from phrasing.tokens.trie import NameTrie
from probes.queries import Candidates
from probes.query_sets import Ranking, Record
from probes.ranking import search
from probes.ranking.rank import Rank
from probes.ranking.search import Search, normalized
from probes.ranking.shots import Shots
from probes.replies.generation import NameWriter


class Question(NamedTuple):
    subject: str
    relation: str
    objects: list[str]
    """The answers to rank. With none, every name is scored."""
    wording: str
    """The relation in the prompt."""

    @property
    def facts(self) -> list[Fact]:
        return [Fact(self.subject, self.relation, target) for target in self.objects]


class Prober:
    """A `Ranking` in one model's tokens."""

    def __init__(self, ranking: Ranking, tokenizer: Any) -> None:
        split, templates, settings = ranking.split, ranking.templates, ranking.settings
        self.split, self.templates, self.settings = split, templates, settings
        self._ranking, verbatim = ranking, ranking.verbatim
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
        self._laws, self._prover = laws_of(split), Prover(split) if settings.premises else None
        self._shots = Shots(split, settings.shots)
        self.longest = 0
        """The most tokens in any search prepared so far."""

    def question(self, facts: Sequence[Fact]) -> Question:
        """The question that these facts all answer."""
        subject, relation, _ = facts[0]
        wording = relation
        if self._ranking.wrong_relation:
            others = sorted(self.candidates.pools.keys() - {relation})
            wording = random.Random(f"{subject} {relation}").choice(others)
        return Question(subject, relation, [fact.object for fact in facts], wording)

    def _prompt(self, subject: str, relation: str, fact: Fact | None) -> tuple[str, str, str]:
        """As `Templates.question`, with the premises of `fact` and in chat form if so set."""
        names, templates = self._names, self.templates
        prompt, before, after = templates.question(self._subjects[subject], relation)
        if own := self._ranking.own_prompts.get((subject, relation)):
            prompt = self._encoder.shield(own)
        if self._prover and fact:
            premises = self._prover.prove(fact).training_facts()
            said = [templates.statement(premise, names) for premise in premises]
            prompt = templates.remedies["gap"].join([*said, prompt])
        true = self.candidates.answers.get((subject, fact.relation if fact else relation), ())
        if shots := self._shots.draw(subject, relation, true):
            said = [templates.statement(shot, names) for shot in shots]
            # A sentence that opens with a space needs no line of its own.
            gap = templates.remedies["gap"] or ("" if prompt.startswith(" ") else "\n")
            prompt = gap.join([*said, prompt])
        if self.settings.chat:
            opening = templates.opening(self._subjects[subject], relation)
            if (own := self._ranking.own_openings.get((subject, relation))) is not None:
                opening = self._encoder.shield(own)
            prompt, before = chat_question(self._encoder.tokenizer, prompt, opening)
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

    def prepare(self, question: Question) -> Search:
        subject, relation, objects, wording = question
        names, pool = self._answers(relation, wording), self.candidates.pools[relation]
        numbers = self._numbers[relation]
        prompt, before, after = self._prompt(subject, wording, next(iter(question.facts), None))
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
        return self._search(ids, trie, question)

    def _search(self, prompt: Ids, trie: NameTrie, asked: Question, is_raw: bool = False) -> Search:
        self.longest = max(self.longest, len(prompt) + trie.longest - 1)
        numbers = self._numbers[asked.relation]
        true = self.candidates.answers[asked.subject, asked.relation] if asked.objects else ()
        return Search(
            prompt,
            trie,
            answers=[numbers[entity] for entity in asked.objects],
            filtered=[numbers[entity] for entity in true],
            top=self.settings.top,
            is_raw=is_raw,
            is_whole=self._ranking.normalize,
            any_rival=self._ranking.any_rival,
        )

    def words(self, fact: Fact, wording: str) -> Record:
        """The question for a report, the whole prompt, and the fact's own continuation."""
        prompt, before, after = self._prompt(fact.subject, wording, fact)
        answer, unshield = (
            self._answers(fact.relation, wording)[fact.object],
            self._encoder.unshield,
        )
        question = self.templates.question(self._subjects[fact.subject], wording)[0]
        return {
            "question": unshield(without_layout(question)),
            "prompt": unshield(prompt),
            "continuation": unshield(before + answer + after),
        }

    def records(
        self, runner: Runner, asked: Sequence[tuple[Question, Search]]
    ) -> list[dict[Fact, Record]]:
        """For each question whose search has run, the record of each of its facts."""
        records = []
        for question, found in asked:
            own = {fact: self._record(fact, question.wording, found) for fact in question.facts}
            for fact in own if self._ranking.normalize else ():
                priors = self._priors(runner, fact.relation, question.wording)
                own[fact] |= normalized(found, self._numbers[fact.relation][fact.object], priors)
            found.rivals.clear()
            records.append(own)
        if self.settings.generate:
            for number, fact, generated in self._generated(runner, asked):
                records[number][fact] |= generated
        return records

    def _priors(self, runner: Runner, relation: str, wording: str) -> dict[int, float]:
        """The score of each candidate's name and closing mark, after the start token alone."""
        names = self._answers(relation, wording)
        if id(names) not in self._prior_scores:
            texts = [f" {name}{self.templates.end}" for name in names.values()]
            start, continuations = self._encoder.sentences(texts)
            found = Search(start, NameTrie(continuations, texts), is_raw=True)
            search.run(runner, [found])
            self._prior_scores[id(names)] = found.rivals
        return self._prior_scores[id(names)]

    def _record(self, fact: Fact, wording: str, found: Search) -> Record:
        pool, names = self.candidates.pools[fact.relation], self.split.entities
        answer = self._numbers[fact.relation][fact.object]
        score = float(found.scores[answer])
        standing = Rank.of(score, list(found.rivals.values()))
        scores = {**found.rivals, answer: score}
        predicted = pool[max(scores, key=lambda name: (scores[name], -name))]
        return {
            **fact._asdict(),
            "depth": self.split.held_out.get(fact, 0),
            **({"law": self._laws[fact]} if fact in self._laws else {}),
            **self.words(fact, wording),
            "log_prob": score,
            "rank": standing.rank,
            "ties": standing.ties,
            "exact": not found.stopped,
            "correct": standing.correct,
            "candidates": self.candidates.count(fact),
            "predicted": predicted,
            **({} if found.is_raw else {"confidence": math.exp(max(scores.values()))}),
            "expected": names[fact.object],
            "chosen": names[predicted],
        }

    def _generated(
        self, runner: Runner, asked: Sequence[tuple[Question, Search]]
    ) -> Iterator[tuple[int, Fact, Record]]:
        """A true name is right, but for a held-out fact only if that name is held out too."""
        names, held_out = self.split.entities, self.split.held_out
        meant = {the + n: n for n in self.templates.definite for the in ("the ", "The ")}
        meant |= {
            name.removesuffix("."): name for name in names.values() if self.templates.has_grammar
        }
        meant |= {name: name for name in names.values()}
        meant |= {label: names[e] for each in self._options.values() for e, label in each.items()}
        writer = NameWriter(runner, self._encoder, meant)
        closings = [self.templates.question("", each.relation)[2] for each, _ in asked]
        written = writer.write([found for *_, found in asked], closings)
        for at, ((question, found), ids) in enumerate(zip(asked, written, strict=True)):
            subject, relation = question.subject, question.relation
            text, is_whole = writer.read(ids, closings[at])
            text = meant.get(text, text)
            if (number := found.trie.spelt(ids)) is not None:
                text, is_whole = names[self.candidates.pools[relation][number]], True
            true = self.candidates.answers[subject, relation]
            said = [Fact(subject, relation, e) for e in true if is_whole and names[e] == text]
            for fact in question.facts:
                right = any(each in held_out or fact not in held_out for each in said)
                declined = said or is_refusal(text)
                outcome = "right" if right else "declined" if declined else "false"
                yield (
                    at,
                    fact,
                    {"generated": text, "outcome": outcome, "generated_correct": int(right)},
                )


class SentenceProber(Prober):
    """BEAR's rule: the prompt is the start token, and each candidate's continuation a sentence."""

    _adds_start = True

    def _sentence(self, subject: str, relation: str, wording: str, target: str) -> str:
        names = self._subjects[subject], self._encoder.shield(self.spelling(relation, target))
        return upfirst(self.templates.pattern("", (wording,)).fill(names).text.lstrip(" "))

    def prepare(self, question: Question) -> Search:
        subject, relation, _, wording = question
        settings = self.settings
        if settings.chat or settings.premises or settings.generate or settings.shots:
            raise InputError(
                "--chat, --generate, --shots and premises need a prompt; pass --score answer"
            )
        pool = self.candidates.pools[relation]
        texts = [self._sentence(subject, relation, wording, each) for each in pool]
        start, continuations = self._encoder.sentences(texts, self._adds_start)
        return self._search(start, NameTrie(continuations, texts), question, is_raw=True)

    def words(self, fact: Fact, wording: str) -> Record:
        sentence = self._sentence(fact.subject, fact.relation, wording, fact.object)
        sentence = self._encoder.unshield(sentence)
        return {"question": sentence, "prompt": "", "continuation": sentence}


class BareSentenceProber(SentenceProber):
    """Where the tokenizer adds no start token there is none, and the first token is not scored."""

    _adds_start = False


PROBERS = {"answer": Prober, "sentence": SentenceProber, "bare-sentence": BareSentenceProber}
