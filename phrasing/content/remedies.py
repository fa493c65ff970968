"""Remedies: more paths, and more ways to say one. Each reads training facts and no constraint."""

from collections.abc import Collection, Iterator, Sequence
from itertools import chain, count, product

from kg.common.errors import InputError, unknown
from kg.graph import Fact
from phrasing.english.slots import Pattern, Sentence
from phrasing.sentences.templates import BACK, Templates

REMEDIES = (
    "reversed",
    "reversed-english",
    "round-trips",
    "zero-hop",
    "word-reversal",
    "paraphrases",
    "documents",
    "masked",
    "hop-by-hop",
)
BEST = ("compositional", ("reversed",))
"""The style and remedies that `best` stands for."""
_WORDS = ("dax", "wug", "fep", "zib", "blick", "toma", "kiv", "lorp")


def check_remedies(remedies: Collection[str]) -> None:
    for name in remedies:
        if name not in REMEDIES:
            raise unknown("remedy", name, REMEDIES)
    if {"reversed", "reversed-english"} <= set(remedies):
        raise InputError("the remedies reversed and reversed-english are alternatives; choose one")


def walkable(facts: Collection[Fact], remedies: Collection[str]) -> Collection[Fact]:
    """The steps that a path may take."""
    if not {"reversed", "reversed-english"}.intersection(remedies):
        return facts
    if taken := [fact.relation for fact in facts if fact.relation.startswith(BACK)]:
        raise InputError(f"the relation {taken[0]!r} has the name of a reversed one; rename it")
    return [*facts, *(Fact(o, BACK + r, s) for s, r, o in facts)]


def made_up_nouns(relations: Collection[str], templates: Templates) -> dict[str, str]:
    """A word for each relation walked backwards, which says nothing of what it means."""
    taken = {templates.words(name) for r in relations for name in (r, BACK + r)}
    longer = ("".join(parts) for size in count(2) for parts in product(_WORDS, repeat=size))
    fresh = (word for word in chain(_WORDS, longer) if word not in taken)
    return {BACK + relation: next(fresh) for relation in sorted(relations)}


class Phraser:
    """The sentences of a path, each with what the path's weight is divided by for it."""

    def __init__(
        self, templates: Templates, style: str, remedies: Collection[str], relations: Sequence[str]
    ) -> None:
        self._style, self._remedies = style, remedies
        self._templates = templates
        if "reversed" in remedies:
            self._templates = templates.with_nouns(made_up_nouns(relations, templates))
        self._patterns: dict[tuple[str, ...], list[tuple[Pattern, int]]] = {}

    def __call__(
        self, names: Sequence[str], relations: tuple[str, ...]
    ) -> list[tuple[Sentence, int]]:
        if relations not in self._patterns:
            ways = [patterns for patterns in self._ways(relations) if patterns]
            self._patterns[relations] = [(f, len(ways) * len(way)) for way in ways for f in way]
        names = names if relations else [*names, *names]
        return [(pattern.fill(names), among) for pattern, among in self._patterns[relations]]

    def _ways(self, relations: tuple[str, ...]) -> Iterator[list[Pattern]]:
        templates, remedies, words = self._templates, self._remedies, self._templates.remedies
        if not relations:
            yield [templates.pattern("remedies.zero-hop", ("",))]
            return
        plain = self._plain(relations)
        is_fact = len(relations) == 1 and not self._in_english(relations)
        yield templates.statements(relations[0]) if is_fact else [plain]
        if "word-reversal" in remedies:
            yield [plain.backwards(words["backwards"], templates.is_symbolic)]
        if len(relations) > 1 and "documents" in remedies:
            document = self._plain(relations[:1])
            for at, relation in enumerate(relations[1:], 1):
                document = document.followed_by(words["gap"], self._plain((relation,)), at)
            yield [document]
        if len(relations) == 1 and "masked" in remedies:
            copies = {name: plain.hiding(name, words["mask"]) for name in (0, 1)}
            yield [copy.followed_by(words["gap"], plain.asking(n)) for n, copy in copies.items()]
        if is_fact and "paraphrases" in remedies:
            yield [templates.pattern(key, relations) for key in templates.paraphrases(relations[0])]

    def _in_english(self, relations: tuple[str, ...]) -> bool:
        return "reversed-english" in self._remedies and any(r.startswith(BACK) for r in relations)

    def _plain(self, relations: tuple[str, ...]) -> Pattern:
        if self._in_english(relations):
            return self._templates.pattern("remedies.reversed-english", relations, self._style)
        return self._templates.pattern(self._style, relations)
