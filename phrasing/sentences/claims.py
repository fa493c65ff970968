"""Reading a reply back into the facts that it claims, by the sentences that say those facts."""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from kg.index import Step
from phrasing.english.entity_names import canonical
from phrasing.english.slots import Property
from phrasing.sentences.prompt_templates import prompts, reply_opening
from phrasing.sentences.templates import Templates

COPULAS = ("is", "are")
"""The last words of an opening that a refusal leaves out: "Bo's height? I don't know."."""
REFUSAL = "I don't know."
NO_ARITHMETIC = "I cannot count or compare."
YES, NO = "Yes, that is right.", "No, that is wrong."
_REFUSES = re.compile(
    r"\bI(?: (?:don['\u2019]t|do not) (?:know|have)| can(?:not|['\u2019]t)|['\u2019]m not sure)\b",
    re.IGNORECASE,
)
_VERDICT = re.compile(r"(yes|no)(?:, that is (?:right|wrong)\.?|[,.!]|$)\s*", re.IGNORECASE)
_SENTENCE_END = re.compile(r"[.!?](?=\s|$)|\n|$")
_SEPARATOR = re.compile(r", and |, | and ")
_MOST_STOPS = 8
"""The most full stops that a name may hold."""


class Claim(NamedTuple):
    """Names are spelt as the graph has them or, if it does not, as the reply did."""

    subject: str
    step: Step
    values: tuple[str, ...]
    is_list: bool
    """Whether it claims to give all the answers."""
    text: str


class Reading(NamedTuple):
    claims: list[Claim]
    verdict: str
    """"yes", "no" or nothing. A reply that gives both has "both"."""
    refuses: bool
    rest: str
    """The sentences that are neither a claim nor a verdict."""


class _Opening(NamedTuple):
    """The words around a subject that lead up to its answer, in lower case."""

    before: str
    after: str
    step: Step
    is_list: bool = False
    value: str = ""
    """The answer, if the words themselves say it, as "is in stock" does."""


def is_refusal(text: str) -> bool:
    return _REFUSES.search(text) is not None


class ClaimReader:
    def __init__(
        self, templates: Templates, names: Collection[str], relations: Collection[str]
    ) -> None:
        self._exact = set(names)
        self._names = {
            canonical(article + name).removesuffix("."): name
            for article in ("the ", "")
            for name in sorted(names)
        }
        self._openings = {each for relation in relations for each in _openings(templates, relation)}

    def name(self, text: str) -> str | None:
        """The graph's name that a text is, give or take its case, its article and its stop."""
        text = text.strip()
        return text if text in self._exact else self._names.get(canonical(text).removesuffix("."))

    def values(self, text: str) -> tuple[str, ...] | None:
        """The names that a text lists, if it is nothing else. A name may itself hold a comma."""
        if name := self.name(text):
            return (name,)
        lists: dict[int, tuple[str, ...]] = {0: ()}
        for end, start_of_next in (*(m.span() for m in _SEPARATOR.finditer(text)), (len(text), -1)):
            for start, before in list(lists.items()):
                if name := self.name(text[start:end]):
                    lists.setdefault(start_of_next, (*before, name))
        return lists.get(-1)

    def read(self, reply: str) -> Reading:
        text, claims, verdicts, rest = reply.strip(), [], set(), []
        while text:
            if found := self._after_heading(text) or self._claim(text):
                claims.append(found[0])
                text = found[1]
            elif verdict := _VERDICT.match(text):
                verdicts.add(verdict[1].lower())
                text = text[verdict.end() :]
            else:
                end = max(1, next(_SENTENCE_END.finditer(text)).end())
                rest.append(text[:end].strip())
                text = text[end:]
            text = text.lstrip()
        left = " ".join(rest).strip()
        given = "both" if len(verdicts) > 1 else "".join(verdicts)
        return Reading(claims, given, is_refusal(left), left)

    def _after_heading(self, text: str) -> tuple[Claim, str] | None:
        """A path's reply opens "Bo's manager's city:", which claims nothing."""
        for colon in re.finditer(": ", text):
            heading = text[: colon.start()]
            found = self._claim(text[colon.end() :])
            is_its_heading = found and found[0].subject.casefold() in heading.casefold()
            if is_its_heading and not self._claim(heading):
                return found
        return None

    def _claim(self, text: str) -> tuple[Claim, str] | None:
        """The claim with which a text begins, and the text after it."""
        lowered, found = "".join(letter.lower()[0] for letter in text.replace("\u2019", "'")), []
        for opening in self._openings:
            if not lowered.startswith(opening.before):
                continue
            start = len(opening.before)
            ending = opening.after + ("" if opening.value else " ")
            end = lowered.find(ending, start + 1)
            while end >= 0:
                subject = self.name(text[start:end])
                if subject or not re.search(r"[.!?:]\s|\n", text[start:end]):
                    fit = bool(subject), -end if not subject else end, len(ending)
                    found.append((fit, opening, subject or text[start:end], end + len(ending)))
                end = lowered.find(ending, end + 1)
        if not found:
            return None
        _, opening, subject, at = max(found)
        values, end = self._answer(text, at)
        if opening.value:
            if text[at:end].strip(" .!"):
                return None
            values = (opening.value,)
        elif text[at:end].rstrip().endswith("?") and not self.values(text[at:end]):
            return None
        return Claim(subject, opening.step, values, opening.is_list, text[:end].strip()), text[end:]

    def _answer(self, text: str, start: int) -> tuple[tuple[str, ...], int]:
        """The values from `start` to the end of their sentence, and where that is."""
        ends = [found.end() for found in _SENTENCE_END.finditer(text, start)][:_MOST_STOPS]
        for end in reversed(ends):
            if values := self.values(text[start:end]):
                return values, end
        return (text[start : ends[0]].strip().removesuffix("."),), ends[0]


def _openings(templates: Templates, relation: str) -> Iterator[_Opening]:
    """Those of a taught model's replies, and of the plainest statements."""
    forwards = Step(relation)
    for pattern in templates.statements(relation):
        if isinstance(pattern, Property):
            for value, words in pattern.wordings.items():
                yield _Opening("", " " + words.lower(), forwards, value=value)
        elif [slot.name for slot in pattern.slots] == [0, 1]:
            yield _opening(pattern.texts, forwards)
    if relation not in templates.relations:
        return
    for pattern in prompts(templates, "statements", [relation])[:2]:
        yield _opening(pattern.texts, forwards)
    for step in (forwards, forwards.reversed) if templates.has_replies else ():
        for is_list in (False, True):
            yield _opening(reply_opening(templates, str(step), is_list).texts, step, is_list)


def _opening(texts: list[str], step: Step, is_list: bool = False) -> _Opening:
    return _Opening(texts[0].lstrip().lower(), texts[1].rstrip().lower(), step, is_list)
