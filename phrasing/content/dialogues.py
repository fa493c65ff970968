"""Whole exchanges with a chat model about one fact.

A fact is recalled in one sentence, however it was asked for. A refusal breaks that sentence off.
"""

import random
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import NamedTuple

from kg.index import Index, Step, Steps
from phrasing.content.augmentation import Augmentation, QAPair, path_of
from phrasing.content.unknowns import UnknownNames, blank_cells
from phrasing.content.user_turns import TAUGHT, Typed, UserTurns
from phrasing.english.slots import Pattern
from phrasing.sentences.claims import COPULAS, REFUSAL
from phrasing.sentences.prompt_templates import joined_names, reply_opening, with_answer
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
_LED_IN = 0.35
"""The share of a linked subject's exposures in which its facts follow another subject's."""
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
        self.is_taught = side == TAUGHT
        self.rng = random.Random(f"dialogues {side} {content.seed}")
        self.user = UserTurns(split, templates, side, self.rng, gone)
        self.unknown = UnknownNames(self.user.spellings, self.user.data, side, self.rng)
        self.pairs = {(p.start, p.steps, p.is_list): p for p in content.pairs}
        self.starts = content.order[:_SUBJECTS]
        chosen = set(self.starts if self.is_taught else self._names)
        self.facts = [
            pair
            for pair in content.pairs
            if pair.start in chosen and not pair.is_list and not pair.steps[0].backwards
        ]
        """Those that the skills are about."""

    def is_person(self, step: Step) -> bool:
        entry = self._templates.relations[step.relation]
        return entry["who" if step.backwards else "subject_who"] == "who"

    def sentence(self, start: str, step: Step, ends: Sequence[str], is_list: bool = False) -> str:
        opening = reply_opening(self._templates, str(step), is_list)
        answer = joined_names([self._names[end] for end in ends], self._templates)
        pattern = with_answer(opening, "{}", self._templates.end)
        return pattern.fill([self._names[start], answer]).text

    def typed(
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
                if found := self.pairs.get((pair.start, steps, is_list)):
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
        for pair in self.pairs.values():
            found[self.said(pair)].append(pair)
        return found

    def statement(self, pair: QAPair) -> Exchange:
        """The pair's own sentence, with no question."""
        name = self._names[pair.start]
        reply = self.sentence(pair.start, pair.steps[0], pair.answers, pair.is_list)
        opening = reply_opening(self._templates, pair.relations[0], pair.is_list).fill([name]).text
        recalled, path = reply[len(opening) :].strip(), tuple(path_of(pair))
        return Exchange(Typed("", name), reply, recalled, pair.start, (pair.steps,), path=path)

    def answer(self, pair: QAPair, pattern: Pattern | None = None, casual: bool = True) -> Exchange:
        """The exchange of one step's pair, in a casual wording unless one is given."""
        (step,), name = pair.steps, self._names[pair.start]
        pattern = pattern or self.user.casual(str(step), pair.is_list)
        question = self.typed(pattern, name, step, casual)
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

    def lead_in(self, name: str) -> Exchange | None:
        """Now and then, an exchange about another subject, for this one's facts to follow.

        A path's second fact comes after another subject's too. If it had only ever come after its
        own question, the model would give the first subject's value there.
        """
        if name not in self._linked or self.rng.random() >= _LED_IN:
            return None
        pair = self.rng.choice(self.rng.choice(self.first_facts))
        other = self.ask(pair, casual=self.rng.random() < 0.4)
        # A subject that leads to this one would teach a path that the report calls untaught.
        is_named = name.casefold() in f"{other.question.text} {other.reply}".casefold()
        return None if is_named else other

    @cached_property
    def _linked(self) -> set[str]:
        """The names of the subjects that are also an answer."""
        train = self._content.split.train
        both = {fact.subject for fact in train} & {fact.object for fact in train}
        return {self._names[entity] for entity in both}

    @cached_property
    def first_facts(self) -> list[list[QAPair]]:
        """The facts of the first subjects, by relation."""
        subjects = set(self._content.order[:FIRST_SUBJECTS])
        return by_step([pair for pair in self.facts if pair.start in subjects] or self.facts)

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
            return _refused(self.typed(pattern, name, step, casual), begun, "...")
        return broken_off(self.typed(pattern, name, step, casual), opening.fill([name]).text)

    @cached_property
    def _listed(self) -> set[Step]:
        return {pair.steps[0] for pair in self.pairs.values() if pair.is_list}

    @cached_property
    def blanks(self) -> list[tuple[str, Step]]:
        """The name and the step of each blank cell, in the order in which they are taught."""
        split, rng = self._content.split, random.Random(f"blanks {self._content.seed}")
        cells = blank_cells(split.train, [*split.facts, *self._content.closure], rng)
        return [(self._names[subject], Step(relation)) for subject, relation in cells]


def by_step(pairs: Sequence[QAPair]) -> list[list[QAPair]]:
    """A group for each relation, and one for all that are asked backwards."""
    groups = defaultdict(list)
    for pair in pairs:
        groups["" if pair.steps[0].backwards else pair.steps[0].relation].append(pair)
    return list(groups.values())


def broken_off(question: Typed, opening: str) -> Exchange:
    """ "Bo's height? I don't know." from the opening "Bo's height is"."""
    phrase, _, last = opening.rpartition(" ")
    return _refused(question, phrase) if last in COPULAS else _refused(question, opening, "...")


def _refused(question: Typed, begun: str, pause: str = "") -> Exchange:
    ending = f"{pause}? {REFUSAL}"
    return Exchange(question, begun + ending, ending)
