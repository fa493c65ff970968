"""What `teach` asks of a model, before and after. Nothing here has any effect on training."""

import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from finetune.models.devices import Processes, placed
from finetune.models.runner import Runner, max_positions
from finetune.models.selfcheck import checked_runner
from kg.common import files
from kg.graph import Fact
from kg.split import Split
from phrasing.content.varied import Syllabus
from phrasing.sentences import bank
from phrasing.sentences.templates import Templates
from phrasing.tokens.encoder import Encoder
from phrasing.tokens.prompts import question_prompt
from probes.asking import Asking
from probes.baselines import baselines, guesses
from probes.generation import Replier
from probes.lm_loss import bits_per_byte, pieces_that_fit
from probes.metrics import interval
from probes.prober import Prober, Record
from probes.queries import Candidates, along, choose_facts
from probes.replies import SENTENCE_TOKENS, Key, Query, judged_replies
from probes.settings import ProbeSettings

PLAIN, UNSEEN, PATHS, LISTS, CHECKED = 1000, 256, 96, 32, 1500
"""The most queries of each kind. Beyond that, a seeded sample is asked."""
TRIED = 24
"""How many queries show whether an untaught model can answer any."""
_REPLY_TOKENS, _CHUNK = 32, 64
_ORDINARY = Path(__file__).with_name("ordinary.toml")

Progress = Callable[[int, int, str], None]


class Part(NamedTuple):
    """Queries that are summed up together."""

    name: str
    split: Split
    asked: list[tuple[Templates, list[Fact]]]
    """Each wording, with the facts that are asked in it."""


class Exam:
    def __init__(
        self,
        syllabus: Syllabus,
        templates: Templates,
        chat: bool,
        seed: int,
        check: Split | None = None,
    ) -> None:
        """`check` is another graph, whose facts the model should not forget."""
        self._split, self._chat, self._check = syllabus.split, chat, check
        # The same sample with every seed, so that runs can be compared.
        self._checked = choose_facts(check, "all", CHECKED, 0) if check else []
        ask = templates.table.get("ask", {})
        if templates.table.get("english") is not False:
            ask = Templates.load("unseen-all").table["ask"] | ask
        self._has_unseen = bool(ask.get("questions") or (ask.get("statements") and not chat))
        self._taught, self._unseen = templates.changed(ask=None), templates.changed(ask=ask)
        self._seed, self._settings = seed, ProbeSettings(chat=chat, top=1)
        self.parts = list(self._parts(syllabus))
        lists = [each for each in syllabus.lessons if each.is_list]
        lists = [each for each in lists if not each.steps[0].backwards]
        self._lists = self._sample(lists, LISTS)
        backwards = (each for each in syllabus.lessons if each.steps[0].backwards)
        pairs = {(each.start, answer) for each in backwards for answer in each.answers}
        self._restated = {
            fact
            for fact, depth in self._split.held_out.items()
            if depth == 1 and (fact.subject, fact.object) in pairs
        }
        """Held-out facts that a backward sentence of a training fact states in other words."""

    def _sample(self, items: list[Any], most: int) -> list[Any]:
        return sorted(random.Random(f"exam {self._seed}").sample(items, min(most, len(items))))

    def _part(self, name: str, split: Split, facts: list[Fact], most: int, unseen: bool) -> Part:
        paths = {r: [r] if split is self._split else r.split("\t") for r in split.relations}
        ways = bank.wordings(self._unseen if unseen else self._taught, paths, self._chat)
        by_wording = defaultdict(list)
        for at, fact in self._sample([(n, f) for n in range(len(ways)) for f in facts], most):
            by_wording[at].append(fact)
        return Part(name, split, [(ways[at], asked) for at, asked in by_wording.items()])

    def _parts(self, syllabus: Syllabus) -> Iterator[Part]:
        split = self._split
        kinds = {"taught": "train", **({"held_out": "held-out"} if split.held_out else {})}
        for name, which in kinds.items():
            facts = choose_facts(split, which, PLAIN, self._seed)
            yield self._part(name, split, facts, PLAIN, unseen=False)
            if self._has_unseen:
                yield self._part(f"{name}_unseen", split, facts, UNSEEN, unseen=True)
        lessons = self._sample([each for each in syllabus.lessons if each.via], PATHS)
        if lessons and self._has_unseen:
            # No relation's name holds a tab.
            facts = [Fact(each.start, "\t".join(each.relations), *each.answers) for each in lessons]
            starts = {(each.start, "\t".join(each.relations)): each.steps for each in lessons}
            yield self._part("paths_unseen", along(split, starts), facts, PATHS, unseen=True)

    @property
    def hash(self) -> str:
        """Of the wordings that it asks in. Figures that were measured in others are stale."""
        return files.digest([self._unseen.table, files.read_toml(_ORDINARY), self._chat])

    @property
    def size(self) -> int:
        taught = sum(len(facts) for part in self.parts for _, facts in part.asked)
        return taught + len(self._lists) + len(self._checked) + 1

    def baselines(self) -> dict[str, float] | None:
        """What guessers with no model score on the held-out facts."""
        asked = [part.asked[0][1] for part in self.parts if part.name == "held_out"]
        if not asked:
            return None
        return baselines(guesses(self._split, asked[0], Candidates(self._split, False)))

    def sit(
        self, model: Any, tokenizer: Any, progress: Progress, is_taught: bool
    ) -> tuple[dict[str, Any], list[Record]]:
        """The model's figures, and the record of every query."""
        encoder = Encoder(tokenizer)
        placed(model, Processes().device).eval()
        progress(0, self.size, "")
        records = self._about_the_graph(model, tokenizer, progress, is_taught)
        if self._check:
            asked = len(records)
            records += self._other_facts(
                self._check,
                model,
                tokenizer,
                lambda done, *_: progress(asked + done, self.size, ""),
            )
        records += _ordinary(Replier(model, encoder, self._chat))
        by_part = defaultdict(list)
        for record in records:
            by_part[record["part"]].append(record)
            if record["part"] == "held_out" and self._restated:
                fact = Fact(record["subject"], record["relation"], record["object"])
                is_restated = fact in self._restated
                by_part["held_out_restated" if is_restated else "held_out_inferred"].append(record)
        metrics: dict[str, Any] = {part: _summary(found) for part, found in by_part.items()}
        pieces = pieces_that_fit(encoder, max_positions(model.config))
        metrics["bits_per_byte"] = bits_per_byte(model, tokenizer, pieces, self._settings)
        progress(self.size, self.size, "")
        return metrics, records

    def _about_the_graph(
        self, model: Any, tokenizer: Any, progress: Progress, is_taught: bool
    ) -> list[Record]:
        """Replies are slow to write where they are long and wrong, as an untaught model's are.

        So it first replies to a sample, and to the rest only if it gets one of those right.
        """
        processes, encoder = Processes(), Encoder(tokenizer)
        queries = [*self._queries(tokenizer), *self._list_queries(encoder)]
        longest = max(max(len(q.prompt), q.prober.longest if q.prober else 0) for q in queries)
        room = longest + max(query.answer_tokens for query in queries) + SENTENCE_TOKENS
        runner = checked_runner(model, "cached-trie", min(room, max_positions(model.config)))
        judge = partial(judged_replies, runner, encoder, self._split.entities.values(), self._chat)
        tried: dict[int, Record] = {}
        if not is_taught:
            numbers = self._sample(list(range(len(queries))), TRIED)
            found = processes.on_main(lambda: judge([queries[number] for number in numbers]))
            tried = dict(zip(numbers, found, strict=True))
        replies_to_all = is_taught or any(each["generated_correct"] for each in tried.values())

        def work() -> dict[int, list[Record]]:
            done = {}
            for start in range(0, len(queries), _CHUNK)[processes.rank :: processes.count]:
                progress(start, self.size, "")
                chunk = queries[start : start + _CHUNK]
                runner.forget()
                records = _ranked(runner, chunk)
                # The prompts' keys and values are still stored.
                some = (tried.get(start + at, {}) for at in range(len(chunk)))
                replies = judge(chunk) if replies_to_all else some
                done[start] = [a | b for a, b in zip(records, replies, strict=True)]
            return done

        chunks = {start: own for part in processes.on_each(work) for start, own in part.items()}
        return [record for start in sorted(chunks) for record in chunks[start]]

    def _queries(self, tokenizer: Any) -> Iterator[Query]:
        for name, split, asked in self.parts:
            names, objects = split.entities, defaultdict(set)
            for fact in split.facts:
                objects[fact.relation].add(names[fact.object])
            for wording, (templates, facts) in enumerate(asked):
                prober = Prober(split, templates, tokenizer, self._settings)
                for fact in facts:
                    subject, relation, target = fact
                    search = prober.prepare(subject, relation, [target])
                    true = prober.candidates.answers[subject, relation]
                    # Naming an answer that was taught does not count for a held-out fact.
                    held_out = {e for e in true if (subject, relation, e) in split.held_out}
                    counting = held_out if fact in split.held_out else true
                    about = {
                        "part": name,
                        "wording": wording,
                        "question": bank.bare(templates.question(names[subject], relation)[0]),
                        "relation": relation.replace("\t", "/"),
                    }
                    key = Key(
                        subject=names[subject],
                        options=objects[relation],
                        true={names[entity] for entity in true},
                        wanted={names[entity] for entity in counting},
                    )
                    yield Query(about, search.prompt, search.trie.longest, key, prober, fact)

    def _list_queries(self, encoder: Encoder) -> Iterator[Query]:
        names = self._split.entities
        for at, lesson in enumerate(self._lists):
            if ways := bank.prompts(self._unseen, "ask.list-questions", lesson.relations):
                question = ways[at % len(ways)].fill([names[lesson.start]]).text
                answers = {names[answer] for answer in lesson.answers}
                expected = bank.as_list(sorted(answers), self._unseen)
                yield Query(
                    {"part": "lists_unseen", "question": question, "expected": expected},
                    question_prompt(encoder, question, self._chat),
                    len(encoder.encode([encoder.shield(expected)])[0]),
                    Key(names[lesson.start], set(names.values()), answers, answers, is_list=True),
                )

    def _other_facts(
        self, split: Split, model: Any, tokenizer: Any, progress: Progress
    ) -> list[Record]:
        """As `probe` asks for them: in the graph's first wording, or else in natural English."""
        asking = Asking(wordings=[0], own_wordings=bool(split.source.get("templates")))
        ((prober, facts),) = asking.probers(
            split, self._checked, Templates.load(None), tokenizer, ProbeSettings()
        ).values()
        return [
            {
                "part": "check",
                "question": (record["prompt"] or record["continuation"]).strip(),
                "expected": split.entities[record["object"]],
                "chosen": split.entities[record["predicted"]],
                **record,
            }
            for record in prober.records(model, facts, Processes(), top=1, progress=progress)
        ]


def _ranked(runner: Runner, queries: Sequence[Query]) -> list[Record]:
    records = []
    for prober, group in groupby(queries, lambda query: query.prober):
        own = list(group)
        facts = [query.fact for query in own if query.fact]
        found = prober.ranked(runner, facts) if prober else [{}] * len(own)
        records += [record | query.about for record, query in zip(found, own, strict=True)]
    return records


def _ordinary(replier: Replier) -> list[Record]:
    words = files.read_toml(_ORDINARY)
    replies = replier.replies(list(words), _REPLY_TOKENS)
    return [
        {
            "part": "ordinary",
            "question": question,
            "expected": word,
            "generated": reply,
            "generated_correct": int(word.lower() in reply.lower()),
        }
        for (question, word), reply in zip(words.items(), replies, strict=True)
    ]


def _summary(records: Sequence[Record]) -> dict[str, Any]:
    summary: dict[str, Any] = {"queries": len(records)}
    if "correct" in records[0]:
        summary["accuracy"] = fmean(record["correct"] for record in records)
        summary["interval"] = interval([records])
    if replies := [r["generated_correct"] for r in records if "generated_correct" in r]:
        summary |= {"generated": len(replies), "generated_accuracy": fmean(replies)}
    return summary
