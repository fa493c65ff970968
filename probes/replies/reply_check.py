"""Checking a model's reply against the facts that it was taught, before anyone reads it.

The check only passes, trims or withholds the model's words. It never answers in their place.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import product
from typing import Literal, NamedTuple

from kg.graph import Fact
from kg.index import Step, Steps
from phrasing.content.mentions import Mentions
from phrasing.english.casual import words_of
from phrasing.english.entity_names import canonical, find_phrase
from phrasing.english.grammar import KNOWN
from phrasing.sentences.claims import NO, REFUSAL, YES, Claim, Reading
from phrasing.sentences.templates import Templates
from probes.replies.judge import Judge

NOT_FROM_THE_SHEET = "(Not from the sheet)"
_PRONOUNS = {"he", "she", "it", "they", "his", "her", "its", "their", "him", "them"}
_ALL = {"all", "every", "list"}
_SHOWN_COLUMNS = 12


class CheckedReply(NamedTuple):
    """A reply after the check against the facts. It has the `text` to show, and a `status`."""

    text: str
    """What to show the user."""
    status: Literal["confirmed", "withheld", "unrelated"]
    """Whether the facts bear the reply out, do not, or have nothing to do with it."""


class ReplyCheck:
    def __init__(self, facts: Collection[Fact], templates: Templates) -> None:
        """The facts are by name."""
        self._judge, self._mentions = Judge(facts, templates), Mentions(facts, templates)
        self._templates = templates

    def __call__(self, question: str, reply: str, earlier: str = "") -> CheckedReply:
        """`earlier` is the reply that was shown before, to which a pronoun may refer."""
        reading = self._judge.reader.read(reply)
        if reading.claims:
            text = self._confirmed(question, reading, earlier)
        elif values := self._judge.reader.values(reply):
            text = reply.strip() if self._is_bare_answer(question, set(values)) else ""
        elif self._is_about_the_sheet(question, reply, reading):
            text = ""
        else:
            return CheckedReply(f"{NOT_FROM_THE_SHEET} {reply.strip()}", "unrelated")
        if text:
            return CheckedReply(text, "confirmed")
        return CheckedReply(f"{REFUSAL} {self._why_not(question)}", "withheld")

    def _confirmed(self, question: str, reading: Reading, earlier: str) -> str:
        """The reply's claims, with its verdict if that holds. Empty if any claim fails."""
        reached: set[str] = set()
        if not _PRONOUNS.isdisjoint(words_of(question)) and not self._mentions.near_rows(question):
            claims = self._judge.reader.read(earlier).claims
            reached = {name for claim in claims for name in (claim.subject, *claim.values)}
        for claim in reading.claims:
            is_meant = claim.subject in reached or self._mentions.names(question, claim.subject)
            if not is_meant or not self._judge.is_true(claim):
                return ""
            reached.update((claim.subject, *claim.values))
        if self._asks_another_column(question, reading.claims):
            return ""
        if self._stops_short(question, reading) or self._is_reversed(question, reading.claims[0]):
            return ""
        sentences = [claim.text for claim in reading.claims]
        if reading.verdict and reading.verdict == self._verdict(question, reading.claims[-1]):
            sentences.append(YES if reading.verdict == "yes" else NO)
        elif reading.verdict and not self._mentions.columns(question):
            return ""  # It was asked whether something holds that the sheet has no column for.
        return " ".join(sentences)

    def _asks_another_column(self, question: str, claims: Sequence[Claim]) -> bool:
        question = _without(question, claims[0].subject)
        asked, first = self._mentions.columns(question), claims[0]
        has_inverse = any(self._is_inverse(relation, first) for relation in asked)
        if has_inverse or not asked.isdisjoint(claim.step.relation for claim in claims):
            return False
        return bool(asked) or self._mentions.names_an_absent_column(question)

    def _is_reversed(self, question: str, claim: Claim) -> bool:
        """As "Ann reports to Bo" is of "Who reports to Ann?"."""
        if claim.step.backwards or not self._templates.is_verb(claim.step.relation):
            return False
        verb, name = self._said_as(claim.step.relation), " ".join(words_of(claim.subject))
        asked = " ".join(words_of(question))
        return bool(re.search(rf"\b(which|what|who)\b.*{re.escape(f'{verb} {name}')}$", asked))

    def _is_inverse(self, relation: str, claim: Claim) -> bool:
        """As `manager` is of "Ann's reports are", which answers "Whose manager is Ann?"."""
        ends = self._judge.ends(claim.subject, claim.step)
        return self._judge.ends(claim.subject, Step(relation, True)) == ends

    def _stops_short(self, question: str, reading: Reading) -> bool:
        """Whether it gives one of several answers to a list, or the first hop of a path."""
        first, *others = reading.claims
        if others or first.step.backwards:
            return False
        words = words_of(_without(question, first.subject))
        entry = self._templates.relations.get(first.step.relation, {})
        wants_all = not _ALL.isdisjoint(words) or entry.get("plural", "").lower() in words
        if wants_all and self._judge.ends(first.subject, first.step) != set(first.values):
            return True
        onward = [r for r in self._judge.relations if self._judge.ends(first.values[0], Step(r))]
        asked, own = " ".join(words), self._said_as(first.step.relation)
        if own not in asked:
            onward = [relation for relation in onward if not self._is_inverse(relation, first)]
        rest = asked.replace(own, ",", 1)
        return any(find_phrase(rest, self._said_as(relation)) for relation in onward)

    def _said_as(self, relation: str) -> str:
        return " ".join(words_of(self._templates.words(relation).removeprefix("is ")))

    def _verdict(self, question: str, claim: Claim) -> str:
        """What the facts say to a question that plainly names one value. Nothing to any other."""
        rest = _without(question, claim.subject)
        own = words_of(" ".join([self._templates.words(claim.step.relation), *claim.values]))
        rest_words = set(words_of(re.sub(r"(?i)^yes or no\b", "", rest))).difference(own)
        if not KNOWN["comparing"].isdisjoint(rest_words) or re.search("[<>]", question):
            return ""
        if claim.step.relation not in self._mentions.columns(rest) and not self._templates.is_verb(
            claim.step.relation
        ):
            return ""
        back = claim.step.reversed
        named = {name for name in self._judge.names_in(rest) if self._judge.ends(name, back)}
        true = self._judge.ends(claim.subject, claim.step)
        if len(named) > 1:
            return ""
        if named:
            (value,) = named
            if value not in true:
                return "no"
            return "yes" if self._mentions.names(rest, value) or value[0] in "$€£" else ""
        # It may name a value that no row has, which is wrong if it is a figure and ours is another.
        figures = re.findall(r"\d[\d.:]*\d|\d", canonical(rest))
        ours = {figure for value in true for figure in re.findall(r"[\d.:]+", canonical(value))}
        return "no" if figures and ours and ours.isdisjoint(figures) else ""

    def _is_bare_answer(self, question: str, values: set[str]) -> bool:
        """Whether the values answer some way of going from a named thing along named columns."""
        subjects = {*self._mentions.near_rows(question), *self._judge.names_in(question)}
        for subject in (name for name in subjects if self._mentions.names(question, name)):
            for path in self._paths(self._mentions.columns(_without(question, subject))):
                true = set(self._judge.index.reach(subject, path))
                if values == true or (len(values) == 1 and values <= true):
                    return True
        return False

    @staticmethod
    def _paths(relations: set[str]) -> Iterator[Steps]:
        if len(relations) == 1:
            (only,) = relations
            yield from ((Step(only),), (Step(only, backwards=True),))
        pairs = product(relations, repeat=2)
        yield from ((Step(a), Step(b)) for a, b in pairs if a != b)

    def _is_about_the_sheet(self, question: str, reply: str, reading: Reading) -> bool:
        """For a reply that makes no claim that can be read."""
        mentions = self._mentions
        if reading.verdict and not reading.rest:
            return True
        if any(taught in reply for taught in (REFUSAL, YES, NO)):
            return True
        if mentions.near_rows(question) or mentions.names_their_kind(question):
            return True
        names = (name for name in self._judge.names_in(reply) if name in reply)
        # Teaching can leak a name into any reply, as in "The capital of France is Graz."
        proper = re.findall(r"(?<=[a-z,] )[A-Z]\w+", reply)
        has_name = any(" " in name or name in proper for name in names)
        return has_name or bool(mentions.columns(question))

    def _why_not(self, question: str) -> str:
        mentions, rows = self._mentions, self._mentions.near_rows(question)
        named = [row for row in rows if mentions.names(question, row)]
        if rows and not named:
            return f"The sheet does not tell that. Its nearest row is {rows[0].removesuffix('.')}."
        relations = self._judge.relations
        if named:
            relations = [r for r in relations if self._judge.ends(named[0], Step(r))]
            if not mentions.columns(question).isdisjoint(relations):
                return "The sheet does not bear out my reply; try asking in other words."
        entries = self._templates.relations
        nouns = [entries.get(r, {}).get("heading") or self._templates.noun(r) for r in relations]
        listed = ", ".join(nouns[:_SHOWN_COLUMNS]) + (" and more" if nouns[_SHOWN_COLUMNS:] else "")
        has = f"For {named[0]} it has" if named else "Its columns are"
        return f"The sheet does not tell that. {has}: {listed}."


def _without(question: str, name: str) -> str:
    return re.sub(re.escape(name), ",", question, count=1, flags=re.IGNORECASE)
