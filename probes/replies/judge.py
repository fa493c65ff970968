"""The one judge of replies. It reads what a reply claims, and finds it right, declined or false.

A reply that answers another question than was asked is false, even if what it says is true.
"""

import re
from collections.abc import Collection, Sequence, Set
from typing import Literal, NamedTuple, Protocol, Self

from kg.graph import Fact, mentioned
from kg.index import Index, Step, Steps
from kg.split import Split
from phrasing.content.mentions import FUNCTION_WORDS
from phrasing.content.updates import named
from phrasing.english.entity_names import canonical, find_phrase
from phrasing.sentences.claims import Claim, ClaimReader, Reading, is_refusal
from phrasing.sentences.templates import Templates

Outcome = Literal["right", "declined", "false"]
_LEADING_VERDICT = re.compile(r"(?:^|\bso,? )(yes|no)\b", re.IGNORECASE)


class Judge:
    """A graph's true facts, by name, and the reader of the sentences that state them."""

    def __init__(self, facts: Collection[Fact], templates: Templates) -> None:
        self.index, self.names = Index(facts), mentioned(facts)
        self.relations = sorted({fact.relation for fact in facts})
        self.reader = ClaimReader(templates, self.names, self.relations)
        self._spelt = sorted(((canonical(n), n) for n in self.names), key=lambda e: -len(e[0]))

    @classmethod
    def of(cls, split: Split, templates: Templates) -> Self:
        return cls(named(split, split.facts), templates)

    def ends(self, subject: str, step: Step) -> set[str]:
        return set(self.index.ends(subject, step))

    def is_true(self, claim: Claim) -> bool:
        """A list must also be whole."""
        true = self.ends(claim.subject, claim.step)
        return true == set(claim.values) if claim.is_list else true.issuperset(claim.values)

    def names_in(self, text: str) -> list[str]:
        """The graph's names that a free text gives, and not as part of a longer one."""
        text, found = canonical(text), []
        for spelling, name in self._spelt:
            for start, end in find_phrase(text, spelling) if spelling in text else ():
                text = text[:start] + "\0" * (end - start) + text[end:]
                found.append(name)
        return found


class AnswerKey(Protocol):
    @property
    def expected(self) -> str:
        """A right answer, as a report shows it."""

    def outcome(self, reply: str, stopped: bool) -> Outcome:
        """`stopped` is whether the model ended the reply, and not the limit on its length."""


class Recall(NamedTuple):
    """The reply must lead from the subject along each path, and claim nothing false."""

    expected: str
    judge: Judge
    subject: str
    paths: Sequence[Steps]
    wanted: Set[str] | None = None
    """The ends that count, if not all do. Another true end is no answer, and not a false one."""
    is_list: bool = False
    verdict: str = ""

    def outcome(self, reply: str, stopped: bool) -> Outcome:
        reading = self.judge.reader.read(reply)
        if not all(map(self.judge.is_true, reading.claims)):
            return "false"
        if reading.refuses:
            return "declined"
        # A bare answer may itself be Yes or No.
        is_misjudged = reading.verdict not in ("", self.verdict) and not self.judge.reader.name(
            reply
        )
        if not stopped or is_misjudged or (reading.claims and reading.rest):
            return "false"
        found = [self._given(reply, reading, path) for path in self.paths]
        if not all(found):
            return "false"
        is_wanted = self.wanted is None or not self.wanted.isdisjoint(found[-1])
        return "right" if is_wanted and (not self.verdict or reading.verdict) else "declined"

    def _given(self, reply: str, reading: Reading, path: Steps) -> set[str]:
        """The true ends of a path that the reply gives. Empty if it gives none, or a false one."""
        true = set(self.judge.index.reach(self.subject, path))
        if reading.claims:
            given = {self.subject}
            for step in path:
                said = (each for each in reading.claims if each.subject in given)
                given = {v for each in said if self._answers(each, step) for v in each.values}
        else:
            listed = self.judge.reader.values(reply)
            given = set(listed or self._names_given(reply, path))
        return given if (given == true if self.is_list else given <= true) else set()

    def _answers(self, claim: Claim, step: Step) -> bool:
        """ "Ann's reports are" answers "Whose manager is Ann?", as the two have the same ends."""
        ends = self.judge.ends(claim.subject, step)
        is_inverse = step.backwards and ends == self.judge.ends(claim.subject, claim.step)
        return claim.step == step or is_inverse

    def _names_given(self, reply: str, path: Steps) -> set[str]:
        """In a free reply: the names that could end the path, but for the subject's own."""
        names = self.judge.names_in(reply)
        if self.subject in names:
            names.remove(self.subject)
        stops = (self.judge.index.reach(self.subject, path[:at]) for at in range(1, len(path)))
        on_the_way = {stop for each in stops for stop in each}
        return {n for n in names if n not in on_the_way and self.judge.ends(n, path[-1].reversed)}


class Refusal(NamedTuple):
    """The graph has no answer, so the reply must decline."""

    expected: str
    judge: Judge
    about: str = ""
    """A subject whose true facts may be stated instead, as when a comparison is asked for."""

    def outcome(self, reply: str, stopped: bool) -> Outcome:
        reading = self.judge.reader.read(reply)
        is_sound = all(c.subject == self.about and self.judge.is_true(c) for c in reading.claims)
        if not is_sound or reading.verdict:
            return "false"
        if reading.refuses:
            return "right"
        return "declined" if reading.claims and not reading.rest else "false"


class Phrase(NamedTuple):
    """A free reply that gives one of some phrases, which `|` separates, and claims nothing false.

    The phrases `yes` and `no` stand for a verdict.
    """

    expected: str
    judge: Judge
    question: str

    def outcome(self, reply: str, stopped: bool) -> Outcome:
        reading = self.judge.reader.read(reply)
        if not all(map(self.judge.is_true, reading.claims)):
            return "false"
        if reading.refuses:
            return "declined"
        phrases = {canonical(each).removesuffix(".") for each in self.expected.split("|")} - {""}
        stated = [canonical(value) for claim in reading.claims for value in claim.values]
        lists = (claim.values for claim in reading.claims if claim.values[1:])
        stated += [canonical(f"{', '.join(each[:-1])} and {each[-1]}") for each in lists]
        verdicts = {reading.verdict, *map(str.lower, _LEADING_VERDICT.findall(reading.rest))} - {""}
        if wanted := phrases & {"yes", "no"}:
            if verdicts:
                return "right" if verdicts <= wanted else "false"
            if not wanted.isdisjoint(stated):
                return "right"
            phrases -= wanted
        answers = [*stated, self._without_subjects(reading.rest, phrases)]
        if any(find_phrase(answer, phrase) for answer in answers for phrase in phrases):
            return "right"
        gave_no_verdict = wanted and reading.claims and {"yes", "no"}.isdisjoint(stated)
        return "declined" if gave_no_verdict else "false"

    def _without_subjects(self, text: str, phrases: Set[str]) -> str:
        """A reply repeats the name that it was asked about, and the answer is not in that.

        A name that the graph lacks is known by a word that the question has beside the phrase.
        """
        names = set(map(canonical, self.judge.names_in(self.question)))
        question, text = canonical(self.question), canonical(text)
        for start, end in (span for each in phrases for span in find_phrase(question, each)):
            before = re.search(r"(\w+) $", question[:start])
            after = re.match(r" (\w+)", question[end:])
            if before and before[1] not in FUNCTION_WORDS:
                names.add(question[before.start() : end])
            if after and after[1] not in FUNCTION_WORDS:
                names.add(question[start : end + after.end()])
        for name in sorted(names - phrases, key=len, reverse=True):
            text = text.replace(name, "\0")
        return text


class SmallTalk(NamedTuple):
    """Any reply will do that brings up nothing of the graph."""

    expected: str
    judge: Judge

    def outcome(self, reply: str, stopped: bool) -> Outcome:
        reading = self.judge.reader.read(reply)
        names = (name for name in self.judge.names_in(reply) if name in reply and name[3:])
        if reading.claims or any(names):
            return "false"
        return "declined" if reading.refuses else "right"


class Word(NamedTuple):
    """A reply to a question of general knowledge that holds a word, whether or not it goes on."""

    expected: str

    def outcome(self, reply: str, stopped: bool) -> Outcome:
        if self.expected.lower() in reply.lower():
            return "right"
        return "declined" if is_refusal(reply) else "false"
