"""Whole exchanges with a chat model: its replies in full sentences, and the skills that they show.

A fact is recalled in one sentence, however it was asked for. Every skill is built on that sentence.
A path is a row of them, a yes or no follows one, and a refusal breaks one off.
"""

import random
import zlib
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from functools import cached_property, partial
from typing import NamedTuple

from kg.index import Index, Step, Steps
from phrasing.content.augmentation import MAX_ANSWERS, Augmentation, QAPair, path_of
from phrasing.content.unknowns import UnknownNames, blank_cells, missing_columns
from phrasing.content.user_turns import TAUGHT, Typed, UserTurns
from phrasing.english.entity_names import is_value
from phrasing.english.grammar import upfirst
from phrasing.english.slots import Pattern
from phrasing.sentences.claims import COPULAS, NO, NO_ARITHMETIC, REFUSAL, YES
from phrasing.sentences.prompt_templates import joined_names, prompts, reply_opening, with_answer
from phrasing.sentences.templates import Templates

_SUBJECTS = 500
"""How many subjects the skills are taught on, and how many begin the paths that are tested."""
FIRST_SUBJECTS = 16
"""How many are introduced before any skill. Restating a question is taught on those."""
_PLAINEST, _SYSTEM, _LATER = 0.15, 0.06, 0.06
"""The shares of taught questions in the plainest wording, with a system prompt, and as a later
turn."""
_BACKWARD = 0.3
"""The odds of "Whose manager is Ann?" against "Who are Ann's reports?", which has the same reply.
It names the opposite relation, so if it is as common, a small model confuses the two."""
_AS_A_LIST = 0.3
"""Of the refused questions along a relation with several answers, the share that ask for all."""


class Exchange(NamedTuple):
    question: Typed
    reply: str
    recalled: str = ""
    """The part of the reply that comes from memory, after an opening that restates the question."""
    start: str = ""
    paths: tuple[Steps, ...] = ()
    """Where a right reply goes from `start`. A refusal has none."""
    verdict: str = ""
    """To a yes-or-no question."""
    before: tuple[tuple[str, str], ...] = ()
    """The turns that come before the question."""
    path: tuple[str, ...] = ()
    """The one fact or list that the reply states, as a corpus gives it."""


Draw = Callable[[], Exchange | None]


class Dialogues:
    """Draws exchanges about a split's training facts, for one `side`: TAUGHT or TESTED.

    The two sides share no wording, no unknown name, no missing column and no path.
    """

    def __init__(
        self, content: Augmentation, templates: Templates, side: str, gone: Collection[str] = ()
    ) -> None:
        """`gone` are names that an update has removed."""
        split, self._content, self._templates = content.split, content, templates
        self._names, self._index = split.entities, Index(split.train)
        self._is_taught = side == TAUGHT
        self.rng = random.Random(f"dialogues {side} {content.seed}")
        self.user = UserTurns(split, templates, side, self.rng, gone)
        self.unknown = UnknownNames(self.user.spellings, self.user.data, side, self.rng)
        self.columns = missing_columns(self.user.data["columns"], split, self.user.relation_words)
        self._pairs = {(p.start, p.steps, p.is_list): p for p in content.pairs}
        self._starts = content.order[:_SUBJECTS]
        self.objects: dict[str, list[str]] = defaultdict(list)
        for _, relation, target in split.train:
            self.objects[relation].append(target)
        chosen = set(self._starts if self._is_taught else self._names)
        self.facts = [
            pair
            for pair in content.pairs
            if pair.start in chosen and not pair.is_list and not pair.steps[0].backwards
        ]
        """Those that the skills are about."""

    def is_person(self, step: Step) -> bool:
        entry = self._templates.relations[step.relation]
        return entry["who" if step.backwards else "subject_who"] == "who"

    def _sentence(self, start: str, step: Step, ends: Sequence[str], is_list: bool = False) -> str:
        opening = reply_opening(self._templates, str(step), is_list)
        answer = joined_names([self._names[end] for end in ends], self._templates)
        pattern = with_answer(opening, "{}", self._templates.end)
        return pattern.fill([self._names[start], answer]).text

    def _typed(
        self, pattern: Pattern, name: str, step: Step, casual: bool, other: str = ""
    ) -> Typed:
        if casual:
            return self.user.typed(pattern, name, self.is_person(step), other, step.backwards)
        return Typed(pattern.fill([name, other or name]).text, name)

    def said(self, pair: QAPair) -> QAPair:
        """The pair whose reply this one gets, so that a question has one reply.

        That has all its answers at once if it can. A backward question is answered by the inverse
        relation if there is one: "Whose manager is Ann?" gets "Ann's reports are Bo and Cy."
        """
        for steps in ((self._inverses.get(pair.steps[0], pair.steps[0]),), pair.steps):
            for is_list in (True, False):
                if found := self._pairs.get((pair.start, steps, is_list)):
                    return found
        return pair

    @cached_property
    def _inverses(self) -> dict[Step, Step]:
        edges = defaultdict(set)
        for subject, relation, target in self._content.split.train:
            edges[Step(relation)].add((subject, target))
            edges[Step(relation, backwards=True)].add((target, subject))
        forwards = {
            frozenset(own): step for step, own in sorted(edges.items()) if not step.backwards
        }
        backwards = ((step, frozenset(own)) for step, own in edges.items() if step.backwards)
        return {step: forwards[own] for step, own in backwards if own in forwards}

    @cached_property
    def _ways(self) -> dict[QAPair, list[QAPair]]:
        """For each pair that is said, the pairs whose questions it is the reply to."""
        found = defaultdict(list)
        for pair in self._pairs.values():
            found[self.said(pair)].append(pair)
        return found

    def statement(self, pair: QAPair) -> Exchange:
        """The pair's own sentence, with no question."""
        name = self._names[pair.start]
        reply = self._sentence(pair.start, pair.steps[0], pair.answers, pair.is_list)
        opening = reply_opening(self._templates, pair.relations[0], pair.is_list).fill([name]).text
        recalled, path = reply[len(opening) :].strip(), tuple(path_of(pair))
        return Exchange(Typed("", name), reply, recalled, pair.start, (pair.steps,), path=path)

    def answer(self, pair: QAPair, pattern: Pattern | None = None, casual: bool = True) -> Exchange:
        """The exchange of one step's pair, in a casual wording unless one is given."""
        (step,), name = pair.steps, self._names[pair.start]
        pattern = pattern or self.user.casual(str(step), pair.is_list)
        question = self._typed(pattern, name, step, casual)
        return self.statement(self.said(pair))._replace(question=question, paths=(pair.steps,))

    def ask(self, pair: QAPair, casual: bool) -> Exchange:
        """In any taught wording that gets this pair's reply, and gives no held-out fact away."""
        rng, content = self.rng, self._content
        ways = self._ways[self.said(pair)]
        (way,) = rng.choices(ways, [_BACKWARD if each.steps[0].backwards else 1 for each in ways])
        allowed = content.questions(self._templates, way)
        casual = casual or (way.steps[0].backwards and rng.random() < 0.4)
        if casual and not content.withheld(way):
            return self.answer(way, self._by_value(way) if way.steps[0].backwards else None)
        own = self._templates.keys(f"relations.{way.relations[0]}.questions")
        if own and not way.is_list and rng.random() < 0.25:
            allowed = allowed[-len(own) :]
        pattern = allowed[0] if rng.random() < _PLAINEST else rng.choice(allowed)
        return self.answer(way, pattern, casual)

    def is_code(self, pair: QAPair) -> bool:
        """Whether the pair looks a subject up by its code."""
        step, code = pair.steps[0], self._names[pair.start]
        is_unique = step.backwards and len(self._index.ends(pair.start, step)) == 1
        return is_unique and not pair.is_list and " " not in code and any(map(str.isdigit, code))

    def _by_value(self, pair: QAPair) -> Pattern:
        """Draw a way to ask which rows have a value. Only one column's need not be named."""
        relation = pair.steps[0].relation
        kinds = ["by-value"]
        if self._columns_of[pair.start] == {pair.steps[0]}:
            kinds.append("lookups" if self.is_code(pair) else "by-value-alone")
        return self.rng.choice(self.user.patterns(self.rng.choice(kinds), relation))

    @cached_property
    def _columns_of(self) -> dict[str, set[Step]]:
        """The steps that lead away from each entity."""
        found = defaultdict(set)
        for subject, relation, target in self._content.split.facts:
            found[subject].add(Step(relation))
            found[target].add(Step(relation, backwards=True))
        return found

    def in_context(self, exchange: Exchange) -> Exchange:
        """Now and then, under a system prompt or as a later turn."""
        chance = self.rng.random()
        if chance < _SYSTEM:
            return self.with_system(exchange)
        return self.as_later_turn(exchange) if chance < _SYSTEM + _LATER else exchange

    def with_system(self, exchange: Exchange) -> Exchange:
        return exchange._replace(before=(("system", self.rng.choice(self.user.data["systems"])),))

    def as_later_turn(self, exchange: Exchange) -> Exchange:
        """After a greeting, or after a question about another subject."""
        asked, reply = self.rng.choice(self.user.data["greetings"])
        other = self.rng.choice(self.facts)
        if self.rng.random() < 0.75 and other.start != exchange.start:
            earlier = self.answer(other)
            asked, reply = earlier.question.text, earlier.reply
        return exchange._replace(before=(("user", asked), ("assistant", reply)))

    def refusal(self, name: str, step: Step) -> Exchange:
        """The reply begins as an answer would, so that it says what was understood."""
        casual = self.rng.random() < 0.5
        # If a question for a list were never refused, it would always get one, true or not.
        can_list = step in self._listed and bool(self.user.careful([str(step)], is_list=True))
        is_list = can_list and self.rng.random() < _AS_A_LIST
        careful = self.user.careful([str(step)], is_list)
        pattern = self.user.casual(str(step), is_list) if casual else self.rng.choice(careful)
        opening = reply_opening(self._templates, str(step), step in self._listed)
        if self.unknown.is_unknown(name):
            # A small model sees that a word is strange as it writes it, and not a few words later.
            begun = opening.texts[0] + self.unknown.up_to_the_unknown(name)
            return _refused(self._typed(pattern, name, step, casual), begun, "...")
        return _broken_off(self._typed(pattern, name, step, casual), opening.fill([name]).text)

    @cached_property
    def _listed(self) -> set[Step]:
        return {pair.steps[0] for pair in self._pairs.values() if pair.is_list}

    @cached_property
    def blanks(self) -> list[tuple[str, Step]]:
        """The name and the step of each blank cell, in the order in which they are taught."""
        split, rng = self._content.split, random.Random(f"blanks {self._content.seed}")
        cells = blank_cells(split.train, [*split.facts, *self._content.closure], rng)
        return [(self._names[subject], Step(relation)) for subject, relation in cells]

    @cached_property
    def skills(self) -> dict[str, Draw]:
        """How to draw an example of each skill. A draw gives None where the graph has none."""
        first_subjects = set(self._content.order[:FIRST_SUBJECTS])
        first = _by_step([p for p in self.facts if p.start in first_subjects] or self.facts)
        backwards = [pair for pair in self._pairs.values() if pair.steps[0].backwards]
        # A link is asked about more, so that one step is not taken for the start of a path.
        subjects = {pair.start for pair in self.facts}
        links = [pair for pair in self.facts if pair.answers[0] in subjects]
        return {
            "restating": partial(self._plain, first),
            "typed": partial(self._plain, _by_step([*self.facts, *backwards]) + _by_step(links)),
            "yes_no": partial(self._claim, "checks"),
            "false_premise": partial(self._claim, "premises"),
            "paths": lambda: self.path(self.rng.random() < 0.4),
            "unknown_name": self._unknown_name,
            "missing_column": self._missing_column,
            "counts": partial(self.arithmetic, "counts"),
        }

    def _plain(self, groups: Sequence[Sequence[QAPair]]) -> Exchange:
        """A question and its whole reply. A rare column is asked about as often as a common one."""
        pair = self.rng.choice(self.rng.choice(groups))
        return self.ask(pair, self.rng.random() < 0.6)._replace(recalled="")

    def _unknown_name(self) -> Exchange | None:
        (step,) = self.rng.choice(self.facts).steps
        name = self.unknown.invented(self.is_person(step))
        return self.refusal(name, step) if name else None

    def _missing_column(self) -> Exchange | None:
        if not self.columns:
            return None
        pair, noun = self.rng.choice(self.facts), self.rng.choice(self.columns)
        name, is_person = self._names[pair.start], self.is_person(pair.steps[0])
        question, opening = self.user.about_column(noun, is_person)
        typed = self._typed(question, name, pair.steps[0], self.rng.random() < 0.5)
        return _broken_off(typed, opening.fill([name]).text)

    def arithmetic(self, kind: str) -> Exchange | None:
        """A question that asks for a count or for a comparison, which is declined."""
        pair = self.rng.choice(self.facts)
        relation = pair.steps[0].relation
        value = self._names[self.rng.choice(self.objects[relation])]
        if self._templates.is_verb(relation) or (kind == "comparisons" and not is_value(value)):
            return None
        pattern = self.rng.choice(self.user.patterns(kind, relation))
        text = pattern.fill([self._names[pair.start], value]).text
        text = self.user.carelessly(text) if self.rng.random() < 0.4 else text
        return Exchange(Typed(text, ""), f"{REFUSAL} {NO_ARITHMETIC}", start=pair.start)

    @cached_property
    def _settled(self) -> list[QAPair]:
        """Questions whose every answer is a training fact, so that any other answer is false."""
        true = Index([*self._content.split.facts, *self._content.closure])
        found = {}
        for pair in self.facts:
            (step,) = pair.steps
            ends = tuple(self._index.ends(pair.start, step))
            if len(ends) == len(true.ends(pair.start, step)) <= MAX_ANSWERS:
                found[pair.start, step] = self.said(pair)
        return list(found.values())

    def _claim(self, kind: str) -> Exchange | None:
        """A question that names an answer. The reply gives the fact first, and only then judges."""
        if not self._settled:
            return None
        pair = self.rng.choice(self._settled)
        (step,), is_true = pair.steps, kind == "checks" and self.rng.random() < 0.5
        true = self._index.ends(pair.start, step)
        false = self.rng.choice(self.objects[step.relation])
        # A true claim is given up too, so that the two verdicts stay equally common.
        if false in (pair.start, *true):
            return None
        claimed = self.rng.choice(pair.answers) if is_true else false
        pattern = self.rng.choice(self.user.patterns(kind, step.relation))
        name, casual = self._names[pair.start], self._is_taught and self.rng.random() < 0.3
        question = self._typed(pattern, name, step, casual, self._names[claimed])
        reply, verdict = self.statement(pair).reply, ""
        if kind == "checks":
            verdict = "yes" if is_true else "no"
            # A small model can tell that the two answers match at the full stop, and not later.
            reply += f" {YES if is_true else NO}"
        return Exchange(Typed(question.text, ""), reply, "", pair.start, (pair.steps,), verdict)

    @cached_property
    def _paths(self) -> dict[bool, list[QAPair]]:
        """One route for each question of this side, by whether a step has several answers."""
        found: dict[bool, dict[object, QAPair]] = {False: {}, True: {}}
        for pair in self._content.paths(forked=True, starts=set(self._starts)):
            question = repr((self._content.seed, pair.start, pair.steps))
            if (zlib.crc32(question.encode()) // 64 % 2 == 0) == self._is_taught:
                is_forked = any(step.relation in self._content.forking for step in pair.steps)
                found[is_forked].setdefault(question, pair)
        return {forked: list(own.values()) for forked, own in found.items()}

    def path(self, forked: bool) -> Exchange | None:
        if not self._paths[forked]:
            return None
        pair = self.rng.choice(self._paths[forked])
        wordings = self.user.careful(pair.relations)
        if not wordings:
            return None
        (first, second), casual = pair.steps, self._is_taught and self.rng.random() < 0.2
        name = self._names[pair.start]
        question = self._typed(self.rng.choice(wordings), name, first, casual)
        hops = (pair.start, first, pair.via), (pair.via[0], second, pair.answers)
        # With the whole path before it, the model knows to go on after a hop, and along what.
        whole = prompts(self._templates, "phrases", pair.relations)[0].fill([name])
        reply = f"{upfirst(whole.text)}: {' '.join(self._sentence(*hop) for hop in hops)}"
        return Exchange(Typed(question.text, ""), reply, "", pair.start, (pair.steps,))


def _by_step(pairs: Sequence[QAPair]) -> list[list[QAPair]]:
    """A group for each relation, and one for all that are asked backwards."""
    groups = defaultdict(list)
    for pair in pairs:
        groups["" if pair.steps[0].backwards else pair.steps[0].relation].append(pair)
    return list(groups.values())


def _broken_off(question: Typed, opening: str) -> Exchange:
    """ "Bo's height? I don't know." from the opening "Bo's height is"."""
    phrase, _, last = opening.rpartition(" ")
    return _refused(question, phrase) if last in COPULAS else _refused(question, opening, "...")


def _refused(question: Typed, begun: str, pause: str = "") -> Exchange:
    ending = f"{pause}? {REFUSAL}"
    return Exchange(question, begun + ending, ending)
