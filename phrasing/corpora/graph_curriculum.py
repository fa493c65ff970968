"""The curriculum of `teach`: a graph's facts by subject, and a bounded sample of each skill.

An exposure asks one question about a subject. The subject's other facts are *asides*, which branch
from the same words, so that each costs only its own few tokens.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, zip_longest
from random import Random
from typing import Any, NamedTuple

from kg.common import files
from kg.common.errors import InputError
from kg.index import Step
from phrasing.content.augmentation import Augmentation, QAPair, path_of
from phrasing.content.dialogues import FIRST_SUBJECTS, Dialogues, Exchange
from phrasing.content.settings import CurriculumSettings, Skills
from phrasing.content.skills import Draw, SkillDraws
from phrasing.content.updates import Difference
from phrasing.content.user_turns import TAUGHT
from phrasing.corpora.corpus import Corpus, Row
from phrasing.corpora.curriculum import Unit
from phrasing.corpora.leaks import LeakCheck
from phrasing.english.slots import Pattern
from phrasing.sentences.phrasebook import Phrasebook
from phrasing.sentences.prompt_templates import joined_names

LABEL = "corpus.jsonl"
_MOST_ANSWERS = 8
"""A subject with more answers than this is several units."""
_QUESTION_SIZE, _SKILL_SIZE = 2, 4
"""What a question costs, and an example of a skill, counted in short sentences."""
_SAMPLED_EXPOSURES = 500


class Blank(NamedTuple):
    """A question about a subject that is to be refused."""

    name: str
    step: Step


Item = QAPair | Blank


class GraphCurriculum:
    def __init__(
        self,
        content: Augmentation,
        phrasebook: Phrasebook,
        settings: CurriculumSettings,
        skills: Skills,
        update: Difference | None = None,
    ) -> None:
        """In an `update`, the units that did not change are marked as known."""
        self._content, self._settings, self._update = content, settings, update
        self._book, self._templates = phrasebook.as_taught, phrasebook.as_taught.templates
        self._names, self._seed = content.split.entities, content.seed
        self._leaks = LeakCheck(content.split, [self._templates])
        self._dialogues = None
        self._draws: dict[str, Draw] = {}
        if phrasebook.in_sentences:
            gone = update.gone_names if update else ()
            self._dialogues = Dialogues(content, self._templates, TAUGHT, gone)
            self._draws = SkillDraws(self._dialogues, content, self._templates).by_name
        self._answers: dict[object, list[str]] = defaultdict(list)
        for pair in (each for each in content.pairs if not each.is_list):
            self._answers[pair.start, pair.steps].append(self._names[pair.answers[0]])
        subjects = self._by_subject()
        self.names = set(subjects)
        chunks = [
            items[at : at + _MOST_ANSWERS]
            for items in subjects.values()
            for at in range(0, len(items), _MOST_ANSWERS)
        ]
        self._wanted_skills = skills.model_dump()
        self._contents = _in_order(chunks, self._skills())
        self.units = list(map(self._unit, self._contents))
        if not self.sample.rows:
            raise InputError(
                "the templates are not in English and have no questions; give `bank.questions`, "
                "or pass --no-chat"
            )

    def _by_subject(self) -> dict[str, list[Item]]:
        """By name, in the order in which the subjects are introduced."""
        found: dict[str, list[Item]] = {self._names[e]: [] for e in self._content.order}
        dialogues = self._dialogues
        for pair in self._content.pairs:
            if not (dialogues and pair.steps[0].backwards and dialogues.said(pair) != pair):
                found[self._names[pair.start]].append(pair)
        if dialogues:
            gone = self._update.unanswered if self._update else []
            blanks = dialogues.blanks[: self._settings.blank_cells]
            for name, step in dict.fromkeys([*gone, *blanks]):
                found.setdefault(name, []).append(Blank(name, step))
        return {name: items for name, items in found.items() if items}

    def _skills(self) -> list[str]:
        """A skill's name for each of its units. Each skill's are spread evenly."""
        if not self._dialogues:
            return []
        wanted, draws = self._wanted_skills, self._draws
        usable = (name for name in wanted if any(draws[name]() for _ in range(20)))
        units = [((at + 0.5) / wanted[name], name) for name in usable for at in range(wanted[name])]
        return [name for _, name in sorted(units)]

    def _unit(self, content: list[Item] | str) -> Unit:
        update, split = self._update, self._content.split
        if isinstance(content, str):
            return Unit(_SKILL_SIZE, 0, is_known=update is not None)
        is_known = update is not None and not any(
            update.is_newly_blank(*item) if isinstance(item, Blank) else update.touches(split, item)
            for item in content
        )
        return Unit(_QUESTION_SIZE + len(content), len(content), is_known)

    def exposure(self, unit: int, number: int) -> list[Row]:
        """Every row that training sees comes through here, and so is checked for leaks."""
        content, key = self._contents[unit], f"exposure {self._seed} {unit} {number}"
        if self._dialogues:
            self._dialogues.rng.seed(key)
        if isinstance(content, str):
            rows = self._skill_rows(content)
        else:
            asked = self._asked(content)
            first = asked[(unit + number) % len(asked)]
            items = [*content[first:], *content[:first]]
            rows = self._chat_rows(items) if self._dialogues else self._bare_rows(items, key)
        self._leaks.refuse(rows, LABEL)
        return rows

    def _asked(self, items: Sequence[Item]) -> list[int]:
        """The places of the items that take turns to be asked for: one for each reply.

        A list is the reply for each of its members too. If each had a turn, the model would learn
        to give that list whatever it was asked about the subject.
        """
        places: dict[Item, int] = {}
        for at, item in enumerate(items):
            if self._dialogues and isinstance(item, QAPair):
                item = self._dialogues.said(item)
            places.setdefault(item, at)
        return list(places.values())

    def _skill_rows(self, skill: str) -> list[Row]:
        assert self._dialogues
        draws = (self._draws[skill]() for _ in range(200))
        exchange = next(filter(None, draws), None)
        return [_row(self._dialogues.in_context(exchange))] if exchange else []

    def _chat_rows(self, items: Sequence[Item]) -> list[Row]:
        """The first item is asked for, unless there is a lead-in. The others are asides."""
        dialogues, settings = self._dialogues, self._settings
        assert dialogues

        def exchange(item: Item) -> Exchange:
            if isinstance(item, Blank):
                return dialogues.refusal(*item)
            return dialogues.ask(item, dialogues.rng.random() < settings.typed_share)

        name = items[0].name if isinstance(items[0], Blank) else self._names[items[0].start]
        if asked := dialogues.lead_in(name):
            question, begun = asked.question._replace(subject=name), f"{asked.reply} "
        else:
            asked = dialogues.in_context(exchange(items[0]))
            question, begun = asked.question, ""
        rows = [_row(asked)]
        for item in items:
            aside = exchange(item) if isinstance(item, Blank) else dialogues.statement(item)
            reply = begun + aside.reply
            row = _row(aside._replace(question=question, reply=reply, before=asked.before))
            # "Bo's size is" would compete with the reply "Bo's size code is".
            if not asked.reply.startswith(row.topic):
                rows.append(row._replace(is_aside=True))
        return [self._with_other_answers(row) for row in rows]

    def _bare_rows(self, pairs: Sequence[Any], key: str) -> list[Row]:
        """Each pair draws its wording with the same seed, so that the rows share their opening."""
        rows: list[Row] = []
        for pair in pairs:
            if not (ways := self._content.wordings(self._templates, pair, self._book.chat)):
                continue
            pattern = self._draw_wording(ways, pair, Random(key))
            answer = joined_names([self._names[end] for end in pair.answers], self._templates)
            text, spans = pattern.fill([self._names[pair.start], answer])
            row = Row(0, text, spans, 1.0, not rows, (), "varied", tuple(path_of(pair)))
            if self._book.chat:
                asked, reply = text[: spans[0][0]].strip(), text[spans[0][0] :]
                turns = ("user", asked), ("assistant", reply)
                row = row._replace(text=f"{asked} {reply}", answers=[], end=False, messages=turns)
            row = row._replace(subject=(self._names[pair.start], pair.relations[0]))
            rows.append(self._with_other_answers(row))
        return rows

    def _draw_wording(self, ways: list[list[Pattern]], pair: QAPair, rng: Random) -> Pattern:
        """Wordings that name the subject before the relation are cheaper, and are drawn more."""
        words = self._templates.words(pair.steps[-1].relation).casefold()
        weights = [1 if words in layouts[0].texts[0].casefold() else 2 for layouts in ways]
        weights[0] = 6
        return rng.choice(rng.choices(ways, weights)[0])

    def _with_other_answers(self, row: Row) -> Row:
        if len(row.path) % 2 == 0:
            return row
        steps = tuple(Step(name.removeprefix("^"), name[0] == "^") for name in row.path[1::2])
        own, answers = self._names[row.path[-1]], self._answers[row.path[0], steps]
        others = (f"the {n}" if n in self._templates.definite else n for n in answers if n != own)
        return row._replace(also_true=tuple(others))

    @property
    def sampled(self) -> list[tuple[int, int]]:
        """The first exposures to the units, or to some that are evenly spread."""
        units = range(0, len(self.units), math.ceil(len(self.units) / _SAMPLED_EXPOSURES))
        numbers = range(max(1, _SAMPLED_EXPOSURES // len(units)))
        return [(unit, number) for number in numbers for unit in units]

    @cached_property
    def sample(self) -> Corpus:
        rows = [row for each in self.sampled for row in self.exposure(*each) if not row.is_aside]
        return Corpus(LABEL, "", rows, [self._templates.table])

    def stored_rows(self, exposures: Iterable[tuple[int, int]]) -> Iterator[dict[str, Any]]:
        """These exposures as the rows of a corpus. A reply's asides are listed in its row."""
        wording, header = self._templates.hash, self._templates.header
        for unit, number in exposures:
            rows = self.exposure(unit, number)
            asides = [row.messages[-1][1] for row in rows if row.is_aside]
            for row in (each for each in rows if not each.is_aside):
                said: dict[str, Any] = {"text": row.text, "answers": row.answers, "end": row.end}
                if row.messages:
                    turns = [{"role": role, "content": content} for role, content in row.messages]
                    said = {"messages": turns, "asides": asides}
                about = {"subject": row.subject, "path": row.path, "style": "varied"}
                yield {**said, **about, "wording": wording, "templates": header}
                header = ""

    def about(self) -> dict[str, Any]:
        split, update = self._content.split, self._update
        facts = [split.hash, sorted(update.old) if update else None]
        how = [self._templates.hash, self._book.chat, self._wanted_skills]
        how.append(self._settings.model_dump(include=set(CurriculumSettings.model_fields)))
        answers = sum(unit.answers for unit in self.units)
        return {"path": LABEL, "hash": files.digest([facts, how]), "sentences": answers}

    def statements(self) -> Iterator[str]:
        split = self._content.split
        for wording in (self._templates, self._book.wordings(split)[0]):
            yield from (wording.statement(fact, self._names) for fact in split.train)


def _in_order(subjects: list[list[Item]], skills: list[str]) -> list[list[Item] | str]:
    """Restating a question is learned among the first subjects, as every reply needs it.

    The other skills come among the last, since later facts would disturb them.
    """
    early = [skill for skill in skills if skill == "restating"]
    late = [skill for skill in skills if skill != "restating"]
    first, rest = subjects[:FIRST_SUBJECTS], subjects[FIRST_SUBJECTS:]
    cut = max(0, len(rest) - len(late))
    turns = chain(zip_longest(rest[:cut], early), zip_longest(rest[cut:], late))
    return [*first, *(each for turn in turns for each in turn if each)]


def _row(exchange: Exchange) -> Row:
    question, reply = exchange.question, exchange.reply
    turns = (*exchange.before, ("user", question.text), ("assistant", reply))
    text = " ".join(content for _, content in turns)
    subject = question.subject, exchange.path[1] if exchange.path else ""
    recalled = len(reply) - len(exchange.recalled) if exchange.recalled else 0
    return Row(0, text, [], 1.0, False, turns, "varied", exchange.path, subject, recalled)
