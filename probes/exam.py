"""What `teach` asks of a model, before and after. Nothing here has any effect on training."""

import random
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from finetune.models.devices import Processes, placed
from finetune.models.runner import max_positions
from kg.common import files
from kg.graph import Fact
from kg.split import Split
from phrasing import bank
from phrasing.templates import Templates
from phrasing.tokens.encoder import Encoder
from phrasing.varied import Syllabus
from probes.asking import Asking
from probes.baselines import baselines, guesses
from probes.generation import Replier, is_whole_list
from probes.lm_loss import bits_per_byte, pieces_that_fit
from probes.metrics import interval
from probes.prober import Prober, Record
from probes.queries import Candidates, along, choose_facts
from probes.settings import ProbeSettings

PLAIN, UNSEEN, PATHS, LISTS, CHECKED = 1000, 256, 96, 32, 1500
"""The most queries of each kind. Beyond that, a seeded sample is asked."""
_REPLY_TOKENS = 32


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
        ask = Templates.load("unseen-all").table["ask"] | templates.table.get("ask", {})
        self._taught, self._unseen = templates.changed(ask=None), templates.changed(ask=ask)
        self._seed, self._settings = seed, ProbeSettings(chat=chat, top=1, generate=True)
        self.parts = list(self._parts(syllabus))
        lists = [each for each in syllabus.lessons if each.is_list]
        lists = [each for each in lists if not each.steps[0].backwards]
        self._lists = self._sample(lists, LISTS)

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
            yield self._part(f"{name}_unseen", split, facts, UNSEEN, unseen=True)
        lessons = self._sample([each for each in syllabus.lessons if each.via], PATHS)
        if lessons:
            # No relation's name holds a tab.
            facts = [Fact(each.start, "\t".join(each.relations), *each.answers) for each in lessons]
            starts = {(each.start, "\t".join(each.relations)): each.steps for each in lessons}
            yield self._part("paths_unseen", along(split, starts), facts, PATHS, unseen=True)

    @property
    def size(self) -> int:
        taught = sum(len(facts) for part in self.parts for _, facts in part.asked)
        return taught + len(self._checked)

    def baselines(self) -> dict[str, float] | None:
        """What guessers with no model score on the held-out facts."""
        asked = [part.asked[0][1] for part in self.parts if part.name == "held_out"]
        if not asked:
            return None
        return baselines(guesses(self._split, asked[0], Candidates(self._split, False)))

    def sit(
        self, model: Any, tokenizer: Any, progress: Callable[[int, int, str], None]
    ) -> tuple[dict[str, Any], list[Record]]:
        """The model's figures, and the record of every query."""
        processes, encoder = Processes(), Encoder(tokenizer)
        placed(model, processes.device).eval()
        metrics: dict[str, Any] = {}
        records: list[Record] = []
        for name, split, asked in self.parts:
            found: list[Record] = []
            for wording, (templates, facts) in enumerate(asked):
                progress(len(records) + len(found), self.size, "")
                prober = Prober(split, templates, tokenizer, self._settings)
                for record in prober.records(model, facts, processes, top=1, generate=True):
                    subject, relation = split.entities[record["subject"]], record["relation"]
                    question = templates.question(subject, relation)[0]
                    record |= {
                        "question": bank.bare(question),
                        "relation": relation.replace("\t", "/"),
                    }
                    found.append({"part": name, "wording": wording, **record})
            metrics[name] = {
                "queries": len(found),
                "accuracy": fmean(record["correct"] for record in found),
                "interval": interval([found]),
                "generated_accuracy": fmean(record["generated_correct"] for record in found),
            }
            records += found
        if self._check:
            progress(len(records), self.size, "")
            found = self._other_facts(self._check, model, tokenizer)
            accuracy = fmean(record["correct"] for record in found)
            metrics["check"] = {"queries": len(found), "accuracy": accuracy}
            records += found
        replier = Replier(model, encoder, self._chat)
        for name, found in (
            ("lists_unseen", self._whole_lists(replier, encoder)),
            ("ordinary", _ordinary(replier)),
        ):
            if found:
                share = fmean(record["generated_correct"] for record in found)
                metrics[name] = {"queries": len(found), "generated_accuracy": share}
                records += [{"part": name, **record} for record in found]
        pieces = pieces_that_fit(encoder, max_positions(model.config))
        metrics["bits_per_byte"] = bits_per_byte(model, tokenizer, pieces, self._settings)
        progress(self.size, self.size, "")
        return metrics, records

    def _other_facts(self, split: Split, model: Any, tokenizer: Any) -> list[Record]:
        """As `probe` asks for them: in the graph's first wording, or else in natural English."""
        asking = Asking(wordings=[0], own_wordings=bool(split.source.get("templates")))
        ((prober, facts),) = asking.probers(
            split, self._checked, Templates.load("natural"), tokenizer, ProbeSettings()
        ).values()
        return [
            {
                "part": "check",
                "question": (record["prompt"] or record["continuation"]).strip(),
                "expected": split.entities[record["object"]],
                "chosen": split.entities[record["predicted"]],
                **record,
            }
            for record in prober.records(model, facts, Processes(), top=1)
        ]

    def _whole_lists(self, replier: Replier, encoder: Encoder) -> list[Record]:
        names, asked = self._split.entities, []
        for at, lesson in enumerate(self._lists):
            if ways := bank.prompts(self._unseen, "ask.list-questions", lesson.relations):
                question = ways[at % len(ways)].fill([names[lesson.start]]).text
                asked.append((question, [names[answer] for answer in lesson.answers]))
        if not asked:
            return []
        expected = [bank.as_list(answers, self._unseen) for _, answers in asked]
        limit = max(map(len, encoder.encode(expected))) + 4
        replies = replier.replies([question for question, _ in asked], limit)
        return [
            _reply(question, wanted, reply, is_whole_list(reply, answers))
            for (question, answers), wanted, reply in zip(asked, expected, replies, strict=True)
        ]


def _ordinary(replier: Replier) -> list[Record]:
    words = files.read_toml(Path(__file__).with_name("ordinary.toml"))
    replies = replier.replies(list(words), _REPLY_TOKENS)
    return [
        _reply(question, word, reply, word.lower() in reply.lower())
        for (question, word), reply in zip(words.items(), replies, strict=True)
    ]


def _reply(question: str, expected: str, reply: str, right: bool) -> Record:
    answer = {"generated": reply, "generated_correct": int(right)}
    return {"question": question, "expected": expected, **answer}
