"""The query sets of `teach`'s report. Nothing here has any effect on training."""

import random
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from kg.common import files
from kg.constraints import spell
from kg.graph import Fact
from kg.index import Index, Step, Steps
from kg.split import Split
from phrasing.content.augmentation import Augmentation, QAPair
from phrasing.sentences.phrasebook import Phrasebook
from phrasing.sentences.prompt_templates import joined_names, prompts
from phrasing.tokens.prompts import as_prompt
from probes.fact_probe import FactProbe
from probes.queries import along, choose_facts
from probes.query_sets import Query, QuerySet, Ranking
from probes.replies.judge import Judge, Recall, Word
from probes.settings import ProbeSettings

PLAIN, UNSEEN, PATHS, LISTS, CHECKED = 300, 300, 96, 32, 1500
"""The most queries of each kind. Beyond that, a seeded sample is asked."""
ORDINARY = Path(__file__).with_name("ordinary.toml")
_ORDINARY_TOKENS = 32


def sample(items: Sequence[Any], most: int, seed: int) -> list[Any]:
    return sorted(random.Random(f"exam {seed}").sample(items, min(most, len(items))))


def about_the_graph(
    content: Augmentation, phrasebook: Phrasebook, judge: Judge, changed: Sequence[Fact] = ()
) -> list[QuerySet]:
    """`changed` are the facts that an update brings."""
    split, seed, chat, unseen = content.split, content.seed, phrasebook.chat, phrasebook.unseen
    ask = unseen.templates.ask or {}
    has_unseen = ask.get("questions") or (ask.get("statements") and not chat)
    parts = {"taught": choose_facts(split, "train", None, seed)}
    if split.held_out:
        parts["held_out"] = choose_facts(split, "held-out", None, seed)
    found, plain, other = [], _Asker(split, phrasebook.as_taught, judge, seed), None
    if has_unseen:
        other = _Asker(split, unseen, judge, seed)
    for name, facts in parts.items():
        found.append(QuerySet(name, plain.queries(facts, PLAIN)))
        if other:
            found.append(QuerySet(f"{name}_unseen", other.queries(facts, UNSEEN)))
    found.append(QuerySet("changed", (other or plain).queries(changed, UNSEEN)))
    paths = sample([pair for pair in content.pairs if pair.via], PATHS, seed)
    if paths and has_unseen:
        found.append(_paths(split, paths, unseen, judge, seed))
    lists = [pair for pair in content.pairs if pair.is_list and not pair.steps[0].backwards]
    found.append(_lists(split.entities, sample(lists, LISTS, seed), unseen, judge))
    return [query_set for query_set in found if query_set.queries]


class _Asker:
    """Makes queries about a split's facts, in each wording of a phrasebook."""

    def __init__(
        self,
        split: Split,
        phrasebook: Phrasebook,
        judge: Judge,
        seed: int,
        paths: Mapping[str, Steps] | None = None,
    ) -> None:
        """With `paths`, each of the split's relations stands for those steps."""
        self._split, self._book, self._judge, self._seed = split, phrasebook, judge, seed
        self._paths = paths or {}
        named = {name: list(map(str, steps)) for name, steps in self._paths.items()}
        self._ways = phrasebook.wordings(split, named or None)
        settings = ProbeSettings(chat=phrasebook.chat, top=1)
        self._rankings = [Ranking(split, way, settings, any_rival=True) for way in self._ways]
        self._held_out = Index(split.held_out)

    def queries(self, facts: Sequence[Fact], most: int) -> list[Query]:
        every = range(len(self._ways) * len(facts))
        chosen = (divmod(at, len(facts)) for at in sample(every, most, self._seed))
        return [self._query(facts[at], wording) for wording, at in chosen]

    def _query(self, fact: Fact, wording: int) -> Query:
        (subject, relation, target), names = fact, self._split.entities
        way, chat, wanted = self._ways[wording], self._book.chat, None
        if fact in self._held_out:
            # Naming an answer that was taught does not count for a held-out fact.
            wanted = {names[each] for each in self._held_out.ends(subject, Step(relation))}
        steps = self._paths.get(relation, (Step(relation),))
        key = Recall(names[target], self._judge, names[subject], [steps], wanted)
        question = way.question(names[subject], relation)[0]
        opening = way.opening(names[subject], relation) or ""
        answer = way.answer(names[target], relation) + way.end
        draft = f"{opening} {answer}".lstrip(" " if chat else "")
        prompt = as_prompt(question, chat) if opening else None
        about: dict[str, Any] = {"wording": wording}
        if opening and self._book.templates.ask:
            # A rank comes after the reply's right opening, and so would not test the question.
            about |= {**fact._asdict(), "question": question.strip()}
            return Query(about, fact, None, key, prompt, draft=draft)
        return Query(about, fact, self._rankings[wording], key, prompt, draft=draft)


def _paths(
    split: Split, pairs: Sequence[QAPair], unseen: Phrasebook, judge: Judge, seed: int
) -> QuerySet:
    """Each path is asked as a relation of its own, which is named as a constraint would be."""
    names = {pair.steps: spell(pair.steps, (), True).text.removesuffix(" = 1") for pair in pairs}
    facts = [Fact(pair.start, names[pair.steps], *pair.answers) for pair in pairs]
    ends = along(split, {fact[:2]: pair.steps for fact, pair in zip(facts, pairs, strict=True)})
    asker = _Asker(ends, unseen, judge, seed, {name: steps for steps, name in names.items()})
    return QuerySet("paths_unseen", asker.queries(facts, PATHS))


def _lists(
    names: Mapping[str, str], pairs: Sequence[QAPair], unseen: Phrasebook, judge: Judge
) -> QuerySet:
    queries = []
    for at, pair in enumerate(pairs):
        if ways := prompts(unseen.templates, "ask.list-questions", pair.relations):
            question = ways[at % len(ways)].fill([names[pair.start]]).text
            expected = joined_names([names[answer] for answer in pair.answers], unseen.templates)
            key = Recall(expected, judge, names[pair.start], [pair.steps], is_list=True)
            prompt = as_prompt(question, unseen.chat)
            queries.append(Query({"question": question}, key=key, prompt=prompt))
    return QuerySet("lists_unseen", queries)


def restated(content: Augmentation) -> set[Fact]:
    """The held-out facts that a backward sentence of a training fact states in other words."""
    backwards = (pair for pair in content.pairs if pair.steps[0].backwards)
    joined = {(pair.start, answer) for pair in backwards for answer in pair.answers}
    shallowest = (fact for fact, depth in content.split.held_out.items() if depth == 1)
    return {fact for fact in shallowest if (fact.subject, fact.object) in joined}


def other_facts(split: Split) -> QuerySet:
    """Facts that should not be forgotten. Every seed asks the same, so that runs compare."""
    settings = ProbeSettings(top=1, limit=CHECKED)
    probe = FactProbe(split, Phrasebook.of_graph(split), settings, "all", seed=0, wordings=[0])
    return QuerySet("check", probe.queries(split, probe.facts))


def ordinary(chat: bool) -> QuerySet:
    queries = [
        Query({"question": question}, key=Word(word), prompt=as_prompt(question, chat))
        for question, word in files.read_toml(ORDINARY).items()
    ]
    return QuerySet("ordinary", queries, _ORDINARY_TOKENS)
