"""The augmentation of the style `varied`: each fact in many wordings, both ways, and in paths."""

import random
from collections import Counter, defaultdict
from collections.abc import Collection, Container, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from kg.closure import close
from kg.common.errors import InputError, unknown
from kg.constraints import compile_rules, parse
from kg.graph import Fact
from kg.index import Index, Step, Steps
from kg.split import Split
from phrasing.english.entity_names import is_value
from phrasing.english.slots import Pattern
from phrasing.sentences.descriptions import with_several_answers
from phrasing.sentences.prompt_templates import (
    STATEMENT_LAYOUTS,
    all_prompts,
    joined_names,
    prompts,
    question_layouts,
    with_answer,
)
from phrasing.sentences.templates import BACK, Templates

PARTS = ("wordings", "backwards", "lists", "paths", "forked-paths")
"""What can be left out, to see what it contributes."""
MAX_FACTS = 100_000
_LONGEST_NAME = 1000
MAX_ANSWERS = 12
"""A question with more answers is not taught as a list, backwards or as a path."""
_AMONG_SEVERAL, _LIST, _FORKED_PATH = 0.6, 0.25, 0.15
"""How often these are met, where any other fact or path is met once. The first is a fact, said
forwards, of a relation with several answers: each time, it counts against those not yet known."""
_ROWS, _FEWEST_WORDINGS = 500_000, 6


class QAPair(NamedTuple):
    """A question and its answer, whatever their wording: where some steps lead from an entity."""

    start: str
    steps: Steps
    answers: tuple[str, ...]
    is_list: bool
    weight: float
    via: tuple[str, ...] = ()
    """The entities on the way."""

    @property
    def relations(self) -> tuple[str, ...]:
        return tuple(map(str, self.steps))


def check_parts(without: Collection[str]) -> None:
    for name in without:
        if name not in PARTS:
            raise unknown("part", name, PARTS)


def check_size(split: Split, most: int = MAX_FACTS) -> None:
    if len(split.train) > most:
        raise InputError(
            f"{len(split.train):,} facts are over the limit of {most:,}; take a sample of the "
            "graph with --entities"
        )
    longest = max(split.entities.values(), key=len)
    if len(longest) > _LONGEST_NAME:
        raise InputError(f"the name {longest[:40]!r}... has over {_LONGEST_NAME:,} characters")


def left_out_of_teaching(split: Split, in_sentences: bool, most_extra: int) -> list[str]:
    """In sentences, a path is a skill. With bare answers, a list says each of its facts again."""
    if in_sentences:
        return ["paths"]
    return ["paths", "lists"] if len(split.train) > 4 * most_extra else ["forked-paths"]


class Augmentation:
    """A split's question-answer pairs. They come from its training facts and constraints alone."""

    def __init__(
        self,
        split: Split,
        without: Collection[str] = (),
        avoid: Collection[tuple[str, str]] = (),
        seed: int = 0,
        most_extra: int | None = None,
    ) -> None:
        """`most_extra` bounds the pairs that go backwards or along a path."""
        check_size(split)
        self._most_extra = most_extra
        self._ways: dict[object, list[list[Pattern]]] = {}
        self.split, self._without, self._avoid, self.seed = split, without, avoid, seed
        self._index, self._questions = Index(split.train), dict[object, list[Pattern]]()
        self._edges: dict[str, set[tuple[str, str]]] = defaultdict(set)
        for subject, relation, target in split.train:
            self._edges[relation].add((subject, target))
        self.forking = with_several_answers(split.train)
        """The relations whose questions have several answers."""
        if taken := [relation for relation in self._edges if relation.startswith(BACK)]:
            raise InputError(f"the relation {taken[0]!r} has the name of a reversed one; rename it")

    @cached_property
    def pairs(self) -> list[QAPair]:
        found: list[QAPair] = []
        for relation in sorted(self._edges):
            found += self._along(Step(relation))
            if "backwards" not in self._without and not self._has_values(relation):
                found += self._along(Step(relation, backwards=True))
        if "paths" not in self._without:
            found += self.paths(forked="forked-paths" not in self._without)
        return found if self._most_extra is None else _with_few_extras(found, self._most_extra)

    @cached_property
    def order(self) -> list[str]:
        """The entities that questions start from, shuffled."""
        starts = sorted({pair.start for pair in self.pairs})
        return random.Random(f"order {self.seed}").sample(starts, len(starts))

    def _has_values(self, relation: str) -> bool:
        names = [self.split.entities[target] for _, target in self._edges[relation]]
        return 2 * sum(map(is_value, names)) > len(names)

    @cached_property
    def _entailed(self) -> Index:
        """The facts that follow from the training facts. They are never said: a list that lacks
        one would be false, and a list that has it would give it away, so that list is left out.
        """
        return Index(self.closure)

    @cached_property
    def closure(self) -> Collection[Fact]:
        """The facts that follow from the training facts, and are not among them."""
        split = self.split
        rules = compile_rules(map(parse, split.constraints), self._index, split.entities)
        return close(split.train, rules)

    @cached_property
    def _untaught(self) -> dict[tuple[str, str], list[str]]:
        """The relations of those facts, by subject and object."""
        found = defaultdict(list)
        for subject, relation, target in self.closure:
            found[subject, target].append(relation)
        return found

    def _along(self, step: Step) -> Iterator[QAPair]:
        starts = sorted({o if step.backwards else s for s, o in self._edges[step.relation]})
        answers = {start: tuple(self._index.ends(start, step)) for start in starts}
        has_lists = "lists" not in self._without and any(ends[1:] for ends in answers.values())
        # A list that lacked a control would be false.
        has_lists = has_lists and not self.split.has_controls
        weight = _AMONG_SEVERAL if step.relation in self.forking and not step.backwards else 1.0
        for start, ends in answers.items():
            few = len(ends) <= MAX_ANSWERS
            if step.backwards and (not few or is_value(self.split.entities[start])):
                continue
            yield from (QAPair(start, (step,), (end,), False, weight) for end in ends)
            if has_lists and few and not self._entailed.ends(start, step):
                yield QAPair(start, (step,), ends, True, _LIST * weight * len(ends))

    def _undoes(self, first: str, second: str) -> bool:
        there, back = self._edges[first], self._edges[second]
        return 2 * sum((o, s) in back for s, o in there) >= min(len(there), len(back))

    def paths(self, forked: bool, starts: Container[str] | None = None) -> list[QAPair]:
        """Two steps forwards that do not turn back; at most two such questions for each fact."""
        exits: dict[str, set[str]] = defaultdict(set)
        for subject, relation, _ in self.split.train:
            exits[subject].add(relation)
        first = (fact for fact in self.split.train if starts is None or fact.subject in starts)
        asked = {(s, r, then) for s, r, o in first for then in exits.get(o, ())}
        onward = {pair for pair in {key[1:] for key in asked} if not self._undoes(*pair)}
        questions = sorted(key for key in asked if key[1:] in onward)
        if len(questions) > (most := 2 * len(self.split.train)):
            questions = sorted(random.Random(f"paths {self.seed}").sample(questions, most))
        return [
            pair
            for start, first, second in questions
            for pair in self._ends_of(start, Step(first), Step(second), forked)
        ]

    def _ends_of(self, start: str, first: Step, second: Step, forked: bool) -> list[QAPair]:
        is_forked = bool({first.relation, second.relation} & self.forking)
        if is_forked and not forked:
            return []
        routes: dict[str, str] = {}
        for middle in self._index.ends(start, first):
            for end in self._index.ends(middle, second):
                if end != start and (start, end) not in self._avoid:
                    routes.setdefault(end, middle)
                if len(routes) > MAX_ANSWERS:
                    return []
        weight = _FORKED_PATH if is_forked else 1.0
        return [
            QAPair(start, (first, second), (end,), False, weight / len(routes), (middle,))
            for end, middle in routes.items()
        ]

    def rows(self, templates: Templates, chat: bool) -> Iterator[dict[str, Any]]:
        """`templates` must hold the bank. With `chat`, every row is a bare question."""
        rng, names = random.Random(f"wordings {self.seed}"), self.split.entities
        most = max(_FEWEST_WORDINGS, _ROWS // len(self.pairs))
        for pair in self.pairs:
            ways = self.wordings(templates, pair, chat)
            if len(ways) > most:
                ways = [ways[0], *rng.sample(ways[1:], most - 1)]
            said = names[pair.start], joined_names([names[e] for e in pair.answers], templates)
            for layouts in ways:
                text, answers = rng.choice(layouts).fill(said)
                yield {
                    "text": text,
                    "path": path_of(pair),
                    "subject": [said[0], pair.relations[0]],
                    "answers": answers,
                    "weight": pair.weight / len(ways),
                }

    def wordings(self, templates: Templates, pair: QAPair, chat: bool) -> list[list[Pattern]]:
        key = pair.steps, pair.is_list, self.withheld(pair), chat, id(templates)
        if key not in self._ways:
            self._ways[key] = self._wordings(templates, pair, chat, key[2])
        return self._ways[key]

    def withheld(self, pair: QAPair) -> tuple[str, ...]:
        """The relations of untaught facts that join this pair's start to one of its answers."""
        found = (self._untaught.get((pair.start, answer), ()) for answer in pair.answers)
        return tuple(sorted({relation for relations in found for relation in relations}))

    def questions(self, templates: Templates, pair: QAPair) -> list[Pattern]:
        """The bank's questions for a pair, less those that would give a withheld fact away."""
        key = pair.steps, pair.is_list, self.withheld(pair)
        if key not in self._questions:
            ways = self.wordings(templates, pair, True)
            self._questions[key] = [
                Pattern([way.texts[0], way.texts[1].rstrip(" ")], way.slots[:1], way.definite)
                for way, *_ in ways
            ]
        return self._questions[key]

    def _wordings(
        self, templates: Templates, pair: QAPair, chat: bool, withheld: Sequence[str]
    ) -> list[list[Pattern]]:
        """Each wording in each of its layouts. The first is the one that a probe asks in.

        "Who does Ann manage?" asks backwards along `manager`, but also along `manages`. If a fact
        of that relation is withheld, such a wording would give it away, and is left out.
        """
        taken = {_gist(each) for name in withheld for each in all_prompts(templates, name)}
        path, end, prefix = (
            pair.relations,
            templates.end,
            "list-" if pair.is_list else "",
        )
        forms: dict[str, Sequence[str]] = {"questions": ["{}"]}
        if not chat:
            questions = question_layouts(templates)
            forms = {"statements": STATEMENT_LAYOUTS, "questions": questions}
        ways = [
            [with_answer(prompt, layout, end) for layout in layouts]
            for form, layouts in forms.items()
            for prompt in prompts(templates, prefix + form, path)
            if _gist(prompt) not in taken
        ]
        if len(path) == 1 and not (chat or pair.is_list or pair.steps[0].backwards):
            keys = templates.keys(f"relations.{path[0]}.paraphrases")
            own = templates.statements(path[0]) + [templates.pattern(key, path) for key in keys]
            ways[:0] = [[pattern] for pattern in own]
        return [layouts[:1] for layouts in ways[:1]] if "wordings" in self._without else ways


def _with_few_extras(pairs: list[QAPair], most: int) -> list[QAPair]:
    """Each relation's backward pairs, and each kind of path, are kept whole or not at all.

    The smallest go first.
    """
    extra = Counter(pair.steps for pair in pairs if pair.via or pair.steps[0].backwards)
    left_out, total = set(), 0
    for steps in sorted(extra, key=lambda steps: (len(steps), extra[steps], steps)):
        if total + extra[steps] > most:
            left_out.add(steps)
        else:
            total += extra[steps]
    return [pair for pair in pairs if pair.steps not in left_out]


def _gist(prompt: Pattern) -> tuple[str, ...]:
    return tuple(text.strip().casefold() for text in prompt.texts)


def path_of(pair: QAPair) -> list[str]:
    """A list has no one end, so its path stops at the relation."""
    stops = [pair.start, *pair.via]
    walked = [part for pair in zip(stops, pair.relations, strict=True) for part in pair]
    return walked if pair.is_list else [*walked, *pair.answers]
