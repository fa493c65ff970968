"""The user's side of a dialogue: a question as it is typed, and what may come before it."""

import copy
import random
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from kg.common import files
from kg.graph import Fact
from kg.split import Split
from phrasing.english.casual import (
    Spellings,
    parts_of,
    short_names,
    with_slip,
    without_care,
    words_of,
)
from phrasing.english.entity_names import is_value
from phrasing.english.headings import parts_of as parts_of_heading
from phrasing.english.inflection import lemmas
from phrasing.english.slots import Pattern, Slot
from phrasing.sentences.prompt_templates import prompts, reply_opening
from phrasing.sentences.templates import BACK, Templates
from phrasing.wordings import WORDINGS

TAUGHT, TESTED = "taught", "tested"
_BEFORE_THE = re.compile(r"\b(of|for|on|is|does|did|would|about|makes|supplies|sells|use|that) $")
_ALIASES = {"alias", "aliases", "aka", "also known as", "other names", "nickname", "nicknames"}


@cache
def dialogue_data() -> dict[str, Any]:
    return files.read_toml(WORDINGS / "dialogues.toml")


class Typed(NamedTuple):
    text: str
    subject: str
    """As it stands in the text."""


def _everyday_questions(
    words: Mapping[str, Sequence[str]], side: str
) -> tuple[dict[str, list[str]], set[str]]:
    """By relation, the everyday ways to ask for it; and the other names that its column could have.

    A relation must have one of a group's headings whole, since an end date is no date of starting.
    """
    data = dialogue_data()
    neutral = set(data["neutral-words"].split())
    headings = {name: " ".join(w for w in own if w not in neutral) for name, own in words.items()}
    questions: dict[str, list[str]] = defaultdict(list)
    known: set[str] = set()
    for group in data["everyday"]:
        own = [heading.strip() for heading in group["headings"].split(",")]
        synonyms = {word for heading in own for word in heading.split()}
        related = [relation for relation in words if synonyms.intersection(words[relation])]
        meant = [relation for relation in words if headings[relation] in own]
        if meant:
            known |= synonyms
        # With a price and a sale price, "how much" could mean either.
        if len(meant) == 1 and (len(related) == 1 or group.get("generic")):
            questions[meant[0]] += group[side]
    # A question that two relations would share is given to neither.
    uses = Counter(text for own in questions.values() for text in own)
    return {name: [t for t in own if uses[t] == 1] for name, own in questions.items()}, known


def _without_unit(heading: str) -> str:
    return " ".join(parts_of_heading(heading)[0])


def other_nouns(templates: Templates, relations: Collection[str]) -> dict[str, list[str]]:
    """What else people call each column: its heading as typed, and that without its unit.

    A name that two columns would share is given to neither.
    """
    found = {}
    for relation in relations:
        said = templates.words(relation)
        heading = templates.relations.get(relation, {}).get("heading", said)
        found[relation] = {said, heading, _without_unit(heading)}
    uses = Counter(words for own in found.values() for words in set(map(words_of, own)))
    usual = {words_of(templates.words(name)) for name in relations if not templates.is_verb(name)}
    usable = {words for words, count in uses.items() if count == 1} - usual
    return {name: sorted(n for n in own if words_of(n) in usable) for name, own in found.items()}


def column_words(templates: Templates, relation: str) -> set[str]:
    """The words by which a question may name a relation, its everyday synonyms included."""
    entry: Mapping[str, Any] = templates.relations.get(relation, {})
    own = words_of(templates.words(relation))
    found = {*own, *words_of(entry.get("heading", "")), *words_of(entry.get("plural", ""))}
    bare = words_of(_without_unit(templates.words(relation)))
    found |= _everyday_questions({relation: bare}, TAUGHT)[1]
    if "verb" in entry:
        found -= set(words_of(entry.get("plural", "")))
    return found | {lemma for word in found for lemma in lemmas(word).values()}


def aliases_of(facts: Iterable[Fact]) -> dict[str, set[str]]:
    """The other names that a column such as `Nickname` gives. The facts are by name."""
    aliases: dict[str, set[str]] = defaultdict(set)
    for subject, relation, target in facts:
        if " ".join(words_of(relation.replace("_", " "))) in _ALIASES:
            aliases[subject].update((target, *re.split("[,;] *", target)))
    return dict(aliases)


def _other_names(split: Split, reserved: set[str], gone: Collection[str]) -> dict[str, list[str]]:
    """For each name, its short forms, and its aliases, which count twice. None fits two things."""
    names = [name for name in (*split.entities.values(), *gone) if not is_value(name)]
    aliases = aliases_of(Fact(split.entities[s], r, split.entities[o]) for s, r, o in split.train)
    listed = {alias for own in aliases.values() for alias in own}
    subjects = {split.entities[fact.subject] for fact in split.train}
    names = [name for name in names if name in subjects or name not in listed]
    holders = defaultdict(set)
    for name in names:
        for text in (*parts_of(name), *aliases.get(name, ())):
            holders[words_of(text)].add(name)
    return {
        name: [
            text
            for text in (*short, *2 * sorted(aliases.get(name, ())))
            if holders[words_of(text)] == {name}
        ]
        for name, short in short_names(names, reserved).items()
    }


class UserTurns:
    """Its `side` is TAUGHT or TESTED, and the two have no wording in common."""

    def __init__(
        self,
        split: Split,
        templates: Templates,
        side: str,
        rng: random.Random,
        gone: Collection[str] = (),
    ) -> None:
        """`gone` are names that the graph once had. No short name may be taken for one."""
        self.templates, self.data = templates, dialogue_data()[side]
        self._side, self._rng = side, rng
        self._wordings: dict[object, list[Pattern]] = {}
        self._columns: dict[tuple[str, bool], UserTurns] = {}
        words = {relation: words_of(templates.words(relation)) for relation in split.relations}
        bare = {relation: words_of(_without_unit(templates.words(relation))) for relation in words}
        self._everyday, synonyms = _everyday_questions(bare, side)
        self._nouns = other_nouns(templates, split.relations) if side == TAUGHT else {}
        headings = [*split.relations, *split.source.get("subject_columns", {}).values()]
        self.relation_words = synonyms.union(*words.values(), *map(words_of, headings))
        """The words of the graph's relations and headings, and their everyday synonyms."""
        self.spellings = Spellings(split.entities.values())
        self._ever = Spellings([*split.entities.values(), *gone]) if gone else self.spellings
        self._other_names = _other_names(split, self.relation_words, gone)

    def about_column(self, noun: str, is_person: bool) -> tuple[Pattern, Pattern]:
        """Draw a question about a column of this name, with the opening of a reply."""
        column = f"column {noun}"
        if (noun, is_person) not in self._columns:
            entry = {"noun": noun, "subject_who": "who" if is_person else "what"}
            other = self._columns[noun, is_person] = copy.copy(self)
            other.templates = self.templates.changed(relations={column: entry})
            other._wordings = {}
        other = self._columns[noun, is_person]
        return other.casual(column), reply_opening(other.templates, column)

    def patterns(self, key: str, relation: str) -> list[Pattern]:
        """The wordings that dialogues.toml lists under a key."""
        is_verb = self.templates.is_verb(relation)
        sources = self.data.get(f"verb-{key}" if is_verb else key, self.data[key])
        return [self.templates.filled_in(source, relation) for source in sources]

    def careful(self, path: Sequence[str], is_list: bool = False) -> list[Pattern]:
        """Whole questions along a path."""
        key = tuple(path), is_list
        if key not in self._wordings:
            table = "" if self._side == TAUGHT else "ask."
            kind = f"{table}{'list-' if is_list else ''}questions"
            self._wordings[key] = prompts(self.templates, kind, path)
        return self._wordings[key]

    def casual(self, step: str, is_list: bool = False) -> Pattern:
        """Draw a whole question, some bare keywords, an everyday way to ask, or the heading."""
        if (nouns := self._nouns.get(step)) and self._rng.random() < 0.5:
            return self.about_column(self._rng.choice(nouns), is_person=False)[0]
        kinds = [self.careful([step], is_list)]
        if not is_list and not step.startswith(BACK):
            halves = (text.split("{}") for text in self._everyday.get(step, ()))
            kinds += [
                self.patterns("keywords", step),
                [Pattern(t, [Slot(0, False)]) for t in halves],
            ]
        return self._rng.choice(self._rng.choice([kind for kind in kinds if kind]))

    def carelessly(self, text: str) -> str:
        return without_care(text, self._rng)

    def _with_slip(self, name: str) -> str:
        """The name with a slip in it, unless that could be taken for another name."""
        typed = with_slip(name, self._rng)
        changed = (word for word in words_of(typed) if word not in words_of(name))
        return name if any(len(self._ever.words_like(word)) != 1 for word in changed) else typed

    def typed(
        self, pattern: Pattern, name: str, is_person: bool, other: str, is_value: bool
    ) -> Typed:
        """A question in a hurry. A name of the graph's may be cut short, or have a slip in it.

        An alias is itself a value, so it does not stand for a name that `is_value`.
        """
        rng, short = self._rng, self._other_names.get(name, [])
        if is_value:
            short = [text for text in short if words_of(text) not in self.spellings.whole]
        is_known = name in self._other_names
        subject = rng.choice(short) if short and rng.random() < 0.4 else name
        texts, slip = list(pattern.texts), rng.random()
        if slip < 0.15 and is_known:
            subject = self._with_slip(subject)
        elif slip > 0.88 and is_known:
            at = max(range(len(texts)), key=lambda at: len(texts[at]))
            texts[at] = with_slip(texts[at], rng)
        takes_the = (
            not is_person
            and _BEFORE_THE.search(texts[0])
            and " " in name
            and not subject.lower().startswith("the ")
        )
        said = f"the {subject}" if takes_the and rng.random() < 0.5 else subject
        names = [other, said] if [slot.name for slot in pattern.slots] == [1] else [said, other]
        text = Pattern(texts, pattern.slots).fill(names).text
        return Typed(without_care(text, rng), subject)
