"""Examples of a chat model's skills, each of which is built on the sentence that recalls a fact.

A path is a row of such sentences, a yes or no follows one, and a refusal breaks one off.
"""

import zlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property, partial

from kg.index import Index
from phrasing.content.augmentation import MAX_ANSWERS, Augmentation, QAPair
from phrasing.content.dialogues import Dialogues, Exchange, broken_off, by_step
from phrasing.content.unknowns import missing_columns
from phrasing.content.user_turns import Typed
from phrasing.english.entity_names import is_value
from phrasing.english.grammar import upfirst
from phrasing.sentences.claims import NO, NO_ARITHMETIC, REFUSAL, YES
from phrasing.sentences.prompt_templates import prompts
from phrasing.sentences.templates import Templates

Draw = Callable[[], Exchange | None]


class SkillDraws:
    def __init__(self, dialogues: Dialogues, content: Augmentation, templates: Templates) -> None:
        self._dialogues, self._content, self._templates = dialogues, content, templates
        self._rng, self._user, self._facts = dialogues.rng, dialogues.user, dialogues.facts
        split = content.split
        self._names, self._index = split.entities, Index(split.train)
        self.columns = missing_columns(self._user.data["columns"], split, self._user.relation_words)
        self._objects: dict[str, list[str]] = defaultdict(list)
        for _, relation, target in split.train:
            self._objects[relation].append(target)

    @cached_property
    def by_name(self) -> dict[str, Draw]:
        """How to draw an example of each skill. A draw gives None where the graph has none."""
        backwards = [pair for pair in self._dialogues.pairs.values() if pair.steps[0].backwards]
        # A link is asked about more, so that one step is not taken for the start of a path.
        subjects = {pair.start for pair in self._facts}
        links = [pair for pair in self._facts if pair.answers[0] in subjects]
        return {
            "restating": partial(self._plain, self._dialogues.first_facts),
            "typed": partial(self._plain, by_step([*self._facts, *backwards]) + by_step(links)),
            "yes_no": partial(self._claim, "checks"),
            "false_premise": partial(self._claim, "premises"),
            "paths": partial(self.path, forked=False),
            "unknown_name": self._unknown_name,
            "missing_column": self._missing_column,
            "counts": partial(self.arithmetic, "counts"),
        }

    def _plain(self, groups: Sequence[Sequence[QAPair]]) -> Exchange:
        """A question and its whole reply. A rare column is asked about as often as a common one."""
        pair = self._rng.choice(self._rng.choice(groups))
        return self._dialogues.ask(pair, self._rng.random() < 0.6)._replace(recalled="")

    def _unknown_name(self) -> Exchange | None:
        (step,) = self._rng.choice(self._facts).steps
        name = self._dialogues.unknown.invented(self._dialogues.is_person(step))
        return self._dialogues.refusal(name, step) if name else None

    def _missing_column(self) -> Exchange | None:
        if not self.columns:
            return None
        pair, noun = self._rng.choice(self._facts), self._rng.choice(self.columns)
        name, is_person = self._names[pair.start], self._dialogues.is_person(pair.steps[0])
        question, opening = self._user.about_column(noun, is_person)
        typed = self._dialogues.typed(question, name, pair.steps[0], self._rng.random() < 0.5)
        return broken_off(typed, opening.fill([name]).text)

    def arithmetic(self, kind: str) -> Exchange | None:
        """A question that asks for a count or for a comparison, which is declined."""
        pair = self._rng.choice(self._facts)
        relation = pair.steps[0].relation
        value = self._names[self._rng.choice(self._objects[relation])]
        if self._templates.is_verb(relation) or (kind == "comparisons" and not is_value(value)):
            return None
        pattern = self._rng.choice(self._user.patterns(kind, relation))
        text = pattern.fill([self._names[pair.start], value]).text
        text = self._user.carelessly(text) if self._rng.random() < 0.4 else text
        return Exchange(Typed(text, ""), f"{REFUSAL} {NO_ARITHMETIC}", start=pair.start)

    @cached_property
    def _settled(self) -> list[QAPair]:
        """Questions whose every answer is a training fact, so that any other answer is false."""
        true = Index([*self._content.split.facts, *self._content.closure])
        found = {}
        for pair in self._facts:
            (step,) = pair.steps
            ends = tuple(self._index.ends(pair.start, step))
            if len(ends) == len(true.ends(pair.start, step)) <= MAX_ANSWERS:
                found[pair.start, step] = self._dialogues.said(pair)
        return list(found.values())

    def _claim(self, kind: str) -> Exchange | None:
        """A question that names an answer. The reply gives the fact first, and only then judges."""
        if not self._settled:
            return None
        pair = self._rng.choice(self._settled)
        (step,), is_true = pair.steps, kind == "checks" and self._rng.random() < 0.5
        true = self._index.ends(pair.start, step)
        false = self._rng.choice(self._objects[step.relation])
        # A true claim is given up too, so that the two verdicts stay equally common.
        if false in (pair.start, *true):
            return None
        claimed = self._rng.choice(pair.answers) if is_true else false
        pattern = self._rng.choice(self._user.patterns(kind, step.relation))
        name = self._names[pair.start]
        casual = self._dialogues.is_taught and self._rng.random() < 0.3
        question = self._dialogues.typed(pattern, name, step, casual, self._names[claimed])
        reply, verdict = self._dialogues.statement(pair).reply, ""
        if kind == "checks":
            verdict = "yes" if is_true else "no"
            # A small model can tell that the two answers match at the full stop, and not later.
            reply += f" {YES if is_true else NO}"
        return Exchange(Typed(question.text, ""), reply, "", pair.start, (pair.steps,), verdict)

    @cached_property
    def _paths(self) -> dict[bool, list[QAPair]]:
        """One route for each question of this side, by whether a step has several answers."""
        found: dict[bool, dict[object, QAPair]] = {False: {}, True: {}}
        for pair in self._content.paths(forked=True, starts=set(self._dialogues.starts)):
            question = repr((self._content.seed, pair.start, pair.steps))
            if (zlib.crc32(question.encode()) // 64 % 2 == 0) == self._dialogues.is_taught:
                is_forked = any(step.relation in self._content.forking for step in pair.steps)
                found[is_forked].setdefault(question, pair)
        return {forked: list(own.values()) for forked, own in found.items()}

    def path(self, forked: bool) -> Exchange | None:
        if not self._paths[forked]:
            return None
        pair = self._rng.choice(self._paths[forked])
        wordings = self._user.careful(pair.relations)
        if not wordings:
            return None
        (first, second), casual = pair.steps, self._dialogues.is_taught and self._rng.random() < 0.2
        name = self._names[pair.start]
        question = self._dialogues.typed(self._rng.choice(wordings), name, first, casual)
        hops = (pair.start, first, pair.via), (pair.via[0], second, pair.answers)
        # With the whole path before it, the model knows to go on after a hop, and along what.
        whole = prompts(self._templates, "phrases", pair.relations)[0].fill([name])
        reply = f"{upfirst(whole.text)}: {' '.join(self._dialogues.sentence(*hop) for hop in hops)}"
        return Exchange(Typed(question.text, ""), reply, "", pair.start, (pair.steps,))
