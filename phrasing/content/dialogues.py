"""Whole exchanges with a chat model: its replies in full sentences, and the skills that they show.

A fact is recalled in one sentence, however it was asked for. Every skill is built on that sentence.
A path is a row of them, a yes or no follows one, and a refusal breaks one off.
"""

import random
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

from kg.index import Index, Step, Steps
from phrasing.content.augmentation import MAX_ANSWERS, Augmentation, QAPair
from phrasing.content.unknowns import UnknownNames, blank_cells, missing_columns
from phrasing.content.user_turns import TAUGHT, Typed, UserTurns
from phrasing.english.entity_names import is_value
from phrasing.english.grammar import upfirst
from phrasing.english.slots import Pattern
from phrasing.sentences.prompt_templates import joined_names, prompts, reply_opening, with_answer
from phrasing.sentences.templates import Templates

REFUSAL = "I don't know."
_ABSENT = "\t"
"""Begins the name of a relation that the graph does not have. No real one holds a tab."""
_SUMMARISED = 3
"""The most relations that a reply about a whole subject tells of."""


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


Draw = Callable[[], Exchange | None]


class Dialogues:
    """Draws exchanges about a split's training facts, for one `side`: TAUGHT or TESTED.

    The two sides share no wording, no unknown name, no missing column and no path.
    """

    def __init__(self, content: Augmentation, templates: Templates, side: str) -> None:
        split, self._content = content.split, content
        self._names, self._index = split.entities, Index(split.train)
        self._half = int(side != TAUGHT)
        self.rng = random.Random(f"dialogues {side} {content.seed}")
        self.user = UserTurns(split, templates, side, self.rng)
        self._unknown = UnknownNames(self._names.values(), self.user.data, self._half, self.rng)
        self._columns = missing_columns(self.user.data["columns"], self.user.relation_words)
        absent = {
            f"{_ABSENT}{noun}\t{who}": {"noun": noun, "subject_who": who}
            for noun in self._columns
            for who in ("who", "what")
        }
        self._templates = templates.changed(relations=templates.table["relations"] | absent)
        self.user.templates = self._templates
        single = [pair for pair in content.pairs if not pair.via and not pair.is_list]
        self._pairs = {(p.start, p.steps, p.is_list): p for p in content.pairs if not p.via}
        self.facts = [pair for pair in single if not pair.steps[0].backwards]
        self._subjects: dict[str, list[str]] = defaultdict(list)
        self._objects: dict[str, list[str]] = defaultdict(list)
        for pair in self.facts:
            self._subjects[pair.steps[0].relation].append(self._names[pair.start])
            self._objects[pair.steps[0].relation].append(pair.answers[0])
        self.codes = [pair for pair in single if self._is_code(pair)]
        """The pairs that look a subject up by its code."""

    def _is_code(self, pair: QAPair) -> bool:
        step, code = pair.steps[0], self._names[pair.start]
        is_unique = step.backwards and len(self._index.ends(pair.start, step)) == 1
        return is_unique and " " not in code and any(map(str.isdigit, code))

    def _own_half(self, items: Sequence[Any]) -> list[Any]:
        order = random.Random(f"halves {self._content.seed}").sample(items, len(items))
        return order[self._half :: 2]

    def _is_person(self, step: Step) -> bool:
        entry = self._templates.table["relations"][step.relation]
        return entry["who" if step.backwards else "subject_who"] == "who"

    def _sentence(self, start: str, step: Step, ends: Sequence[str], is_list: bool = False) -> str:
        opening = reply_opening(self._templates, str(step), is_list)
        answer = joined_names([self._names[end] for end in ends], self._templates)
        pattern = with_answer(opening, "{}", self._templates.table["end"])
        return pattern.fill([self._names[start], answer]).text

    def _ask(self, pattern: Pattern, name: str, step: Step, casual: bool, other: str = "") -> Typed:
        if casual:
            is_real = not step.relation.startswith(_ABSENT)
            return self.user.typed(pattern, name, self._is_person(step), other, may_slip=is_real)
        return Typed(pattern.fill([name, other or name]).text, name)

    def said(self, pair: QAPair) -> QAPair:
        """The pair whose reply this one gets, so that no more is learned than must be.

        A backward question gets all its answers at once, and by the inverse relation if there is
        one: "Whose manager is Ann?" gets "Ann's reports are Bo and Cy."
        """
        (step,) = pair.steps
        if not step.backwards:
            return pair
        steps = (self._inverses.get(step, step),)
        whole = self._pairs.get((pair.start, steps, True))
        one = self._pairs.get((pair.start, steps, False))
        return whole or (one if one and one.answers == pair.answers else pair)

    @cached_property
    def _inverses(self) -> dict[Step, Step]:
        edges = defaultdict(set)
        for subject, relation, target in self._content.split.train:
            edges[Step(relation)].add((subject, target))
            edges[Step(relation, backwards=True)].add((target, subject))
        forwards = {
            frozenset(own): step for step, own in sorted(edges.items()) if not step.backwards
        }
        return {step: forwards.get(frozenset(own), step) for step, own in edges.items()}

    def answer(self, pair: QAPair, pattern: Pattern | None = None, casual: bool = True) -> Exchange:
        """The exchange of one step's pair, in a casual wording unless one is given."""
        (step,), name = pair.steps, self._names[pair.start]
        pattern = pattern or self.user.casual(str(step), pair.is_list)
        said = self.said(pair)
        reply = self._sentence(said.start, said.steps[0], said.answers, said.is_list)
        opening = reply_opening(self._templates, said.relations[0], said.is_list).fill([name]).text
        question = self._ask(pattern, name, step, casual)
        return Exchange(question, reply, reply[len(opening) :].strip(), pair.start, (pair.steps,))

    def lookup(self, pair: QAPair) -> Exchange:
        pattern = self.rng.choice(self.user.patterns("lookups", pair.steps[0].relation))
        return self.answer(pair, pattern, self.rng.random() < 0.5)

    def with_system(self, exchange: Exchange) -> Exchange:
        return exchange._replace(before=(("system", self.rng.choice(self.user.data["systems"])),))

    def as_later_turn(self, exchange: Exchange) -> Exchange:
        """After a greeting, or after a question about another fact."""
        asked, reply = self.rng.choice(self.user.data["greetings"])
        other = self.rng.choice(self.facts)
        if self.rng.random() < 0.75 and (other.start, (other.steps,)) != (
            exchange.start,
            exchange.paths,
        ):
            earlier = self.answer(other)
            asked, reply = earlier.question.text, earlier.reply
        return exchange._replace(before=(("user", asked), ("assistant", reply)))

    def refusal(
        self, name: str | None, step: Step, pattern: Pattern | None = None
    ) -> Exchange | None:
        """The reply begins as an answer would, so that it says what was understood."""
        if name is None:
            return None
        is_unknown = self._unknown.is_unknown(name)
        is_list = not pattern and step.relation in self._content.forking and self.rng.random() < 0.4
        is_list = is_list and bool(self.user.careful([str(step)], True))
        casual = self.rng.random() < 0.5
        if not pattern and casual:
            pattern = self.user.casual(str(step), is_list)
        pattern = pattern or self.rng.choice(self.user.careful([str(step)], is_list))
        opening = reply_opening(self._templates, str(step), is_list).fill([name]).text
        phrase, _, last = opening.rpartition(" ")
        if is_unknown:
            # A small model sees that a word is strange as it writes it, and not a few words later.
            said = self._unknown.up_to_the_unknown(name)
            opening = reply_opening(self._templates, str(step), is_list).texts[0] + said
            ending = f"...? {REFUSAL}"
        elif last in ("is", "are"):
            opening, ending = phrase, f"? {REFUSAL}"
        else:
            opening = reply_opening(self._templates, str(step)).fill([name]).text
            ending = f"...? {REFUSAL}"
        return Exchange(self._ask(pattern, name, step, casual), opening + ending, ending.strip())

    @cached_property
    def blanks(self) -> list[tuple[str, Step]]:
        """The name and the step of each blank cell, in the order in which they are taught."""
        split, rng = self._content.split, random.Random(f"blanks {self._content.seed}")
        cells = blank_cells(split.train, [*split.facts, *self._content.closure], rng)
        return [(self._names[subject], Step(relation)) for subject, relation in cells]

    @property
    def skills(self) -> dict[str, Draw]:
        """How to draw an example of each skill. A draw gives None where the graph has none."""
        return {
            "yes_no": partial(self._claim, "checks"),
            "false_premise": partial(self._claim, "premises"),
            "summary": self._summary,
            "paths_one": partial(self._path, False),
            "paths_several": partial(self._path, True),
            "unknown_name": self._unknown_name,
            "near_miss": self._near_miss,
            "missing_column": self._missing_column,
        }

    def _unknown_name(self) -> Exchange | None:
        (step,) = self.rng.choice(self.facts).steps
        return self.refusal(self._unknown.invented(self._is_person(step)), step)

    def _near_miss(self) -> Exchange | None:
        of_code = self.codes and self._half == 0 and self.rng.random() < 0.1
        pair = self.rng.choice(self.codes if of_code else self.facts)
        (step,), name = pair.steps, self._names[pair.start]
        missed = self._unknown.near_miss(name, self._subjects[step.relation], self._is_person(step))
        lookups = self.user.patterns("lookups", step.relation)
        return self.refusal(missed, step, self.rng.choice(lookups) if of_code else None)

    def _missing_column(self) -> Exchange | None:
        pair = self.rng.choice(self.facts)
        if not self._columns:
            return None
        who = "who" if self._is_person(pair.steps[0]) else "what"
        absent = Step(f"{_ABSENT}{self.rng.choice(self._columns)}\t{who}")
        exchange = self.refusal(self._names[pair.start], absent)
        return exchange and exchange._replace(question=Typed(exchange.question.text, ""))

    @cached_property
    def _settled(self) -> list[QAPair]:
        """Questions whose every answer is a training fact, so that any other answer is false."""
        true = Index([*self._content.split.facts, *self._content.closure])
        found = {}
        for pair in self.facts:
            (step,) = pair.steps
            ends = tuple(self._index.ends(pair.start, step))
            if len(ends) == len(true.ends(pair.start, step)) <= MAX_ANSWERS:
                is_list = step.relation in self._content.forking or len(ends) > 1
                found[pair.start, step] = pair._replace(answers=ends, is_list=is_list)
        return list(found.values())

    def _claim(self, kind: str) -> Exchange | None:
        """A question that names an answer. The reply gives the fact first, and only then judges."""
        if not self._settled:
            return None
        pair = self.rng.choice(self._settled)
        (step,), is_true = pair.steps, kind == "checks" and self.rng.random() < 0.5
        claimed = self.rng.choice(pair.answers if is_true else self._objects[step.relation])
        if not is_true and claimed in (pair.start, *pair.answers):
            return None
        pattern = self.rng.choice(self.user.patterns(kind, step.relation))
        name, casual = self._names[pair.start], self._half == 0 and self.rng.random() < 0.3
        question = self._ask(pattern, name, step, casual, self._names[claimed])
        reply, verdict = self._sentence(pair.start, step, pair.answers, pair.is_list), ""
        if kind == "checks":
            verdict = "yes" if is_true else "no"
            # A small model can tell that the two answers match at the full stop, and not later.
            reply += " Yes, that is right." if is_true else " No, that is wrong."
        return Exchange(Typed(question.text, ""), reply, "", pair.start, (pair.steps,), verdict)

    @cached_property
    def _summaries(self) -> list[list[QAPair]]:
        by_subject = defaultdict(list)
        for pair in sorted(self.facts, key=lambda p: -len(self._objects[p.steps[0].relation])):
            if len(self._index.ends(pair.start, pair.steps[0])) == 1:
                by_subject[pair.start].append(pair)
        rich = [own[:_SUMMARISED] for start, own in sorted(by_subject.items()) if own[1:]]
        return [own for own in rich if not is_value(self._names[own[0].start])]

    def _summary(self) -> Exchange | None:
        if not self._summaries:
            return None
        pairs = self.rng.choice(self._summaries)
        start, (step,) = pairs[0].start, pairs[0].steps
        pattern = self.rng.choice(self.user.patterns("summaries", step.relation))
        question = self._ask(pattern, self._names[start], step, self.rng.random() < 0.3)
        reply = " ".join(self._sentence(start, pair.steps[0], pair.answers) for pair in pairs)
        return Exchange(Typed(question.text, ""), reply, "", start, tuple(p.steps for p in pairs))

    @cached_property
    def _paths(self) -> dict[bool, list[QAPair]]:
        """One route for each question, by whether a step of it has several answers."""
        found: dict[bool, dict[object, QAPair]] = {False: {}, True: {}}
        for pair in self._content.paths(forked=True):
            is_forked = any(step.relation in self._content.forking for step in pair.steps)
            found[is_forked].setdefault((pair.start, pair.steps), pair)
        return {forked: self._own_half(list(own.values())) for forked, own in found.items()}

    @property
    def path_counts(self) -> dict[str, int]:
        return {"paths_one": len(self._paths[False]), "paths_several": len(self._paths[True])}

    def _path(self, forked: bool) -> Exchange | None:
        if not self._paths[forked]:
            return None
        pair = self.rng.choice(self._paths[forked])
        wordings = self.user.careful(pair.relations)
        if not wordings:
            return None
        (first, second), casual = pair.steps, self._half == 0 and self.rng.random() < 0.2
        question = self._ask(self.rng.choice(wordings), self._names[pair.start], first, casual)
        hops = (pair.start, first, pair.via), (pair.via[0], second, pair.answers)
        # With the whole path before it, the model knows to go on after a hop, and along what.
        whole = prompts(self._templates, "phrases", pair.relations)[0].fill(
            [self._names[pair.start]]
        )
        reply = f"{upfirst(whole.text)}: {' '.join(self._sentence(*hop) for hop in hops)}"
        return Exchange(Typed(question.text, ""), reply, "", pair.start, (pair.steps,))
