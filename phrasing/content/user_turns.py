"""The user's side of a dialogue: a question as it is typed, and what may come before it."""

import random
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from kg.common import files
from kg.split import Split
from phrasing.english.casual import short_names, with_slip, without_care, words_of
from phrasing.english.entity_names import is_value
from phrasing.english.slots import Pattern, Slot
from phrasing.sentences.prompt_templates import prompts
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
    is_casual: bool = False


def _everyday_questions(
    words: Mapping[str, Sequence[str]], side: str
) -> tuple[dict[str, list[str]], set[str]]:
    """By relation, the everyday ways to ask for it; and all synonyms of the relations' `words`."""
    questions: dict[str, list[str]] = defaultdict(list)
    known: set[str] = set()
    for group in dialogue_data()["everyday"]:
        synonyms = set(group["words"].split())
        meant = [relation for relation, own in words.items() if synonyms.intersection(own)]
        if meant:
            known |= synonyms
        if len(meant) == 1:
            questions[meant[0]] += group[side]
    # A question that two relations would share is given to neither.
    uses = Counter(text for own in questions.values() for text in own)
    return {name: [t for t in own if uses[t] == 1] for name, own in questions.items()}, known


def _other_names(split: Split, reserved: set[str]) -> dict[str, list[str]]:
    """For each name, its short forms, and its aliases, which count twice."""
    names = split.entities
    found = short_names([name for name in names.values() if not is_value(name)], reserved)
    for subject, relation, target in split.train:
        if " ".join(words_of(relation.replace("_", " "))) in _ALIASES:
            found.setdefault(names[subject], []).extend(2 * re.split("[,;] *", names[target]))
    return found


class UserTurns:
    """Its `side` is TAUGHT or TESTED, and the two have no wording in common."""

    def __init__(self, split: Split, templates: Templates, side: str, rng: random.Random) -> None:
        self.templates, self.data = templates, dialogue_data()[side]
        self._side, self._rng = side, rng
        self._wordings: dict[object, list[Pattern]] = {}
        words = {relation: words_of(templates.words(relation)) for relation in split.relations}
        self._everyday, synonyms = _everyday_questions(words, side)
        self.relation_words = synonyms.union(*words.values())
        """The words for the graph's relations, and their everyday synonyms."""
        self._other_names = _other_names(split, self.relation_words)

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
        """Draw a whole question, some bare keywords, or an everyday way to ask."""
        kinds = [self.careful([step], is_list)]
        if not is_list and not step.startswith(BACK):
            halves = (text.split("{}") for text in self._everyday.get(step, ()))
            kinds += [
                self.patterns("keywords", step),
                [Pattern(t, [Slot(0, False)]) for t in halves],
            ]
        return self._rng.choice(self._rng.choice([kind for kind in kinds if kind]))

    def typed(
        self, pattern: Pattern, name: str, is_person: bool, other: str = "", may_slip: bool = True
    ) -> Typed:
        """A question in a hurry. A name of the graph's may be cut short, or have a slip in it."""
        rng, short = self._rng, self._other_names.get(name)
        is_known = name in self._other_names
        subject = rng.choice(short) if short and rng.random() < 0.4 else name
        texts, slip = list(pattern.texts), rng.random()
        if slip < 0.15 and is_known and may_slip:
            subject = with_slip(subject, rng)
        elif slip > 0.88 and is_known and may_slip:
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
        return Typed(without_care(text, rng), subject, is_casual=True)
