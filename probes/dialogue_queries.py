"""The query sets that try a chat model as people would. None of their questions is trained on."""

from collections import defaultdict
from collections.abc import Container, Iterable
from functools import partial

from kg.index import Index, Step
from phrasing.content.augmentation import Augmentation
from phrasing.content.dialogues import REFUSAL, Dialogues, Draw, Exchange
from phrasing.content.updates import Difference
from phrasing.content.user_turns import TESTED
from phrasing.corpora.dialogue_rows import examples
from phrasing.sentences.phrasebook import Phrasebook
from probes.answer_keys import AllOf, AnswerKey, Names, Refusal, Verdict
from probes.query_sets import Query, QuerySet

SIZES = {
    "typed": 64,
    "system_prompt": 24,
    "later_turn": 24,
    "lookup": 16,
    "yes_no": 40,
    "false_premise": 16,
    "summary": 8,
    "paths_one": 40,
    "paths_several": 32,
    "unknown_name": 40,
    "near_miss": 40,
    "blank_cell": 24,
    "missing_column": 24,
    "removed": 24,
}
"""The most queries of each set."""


def in_dialogue(
    content: Augmentation,
    phrasebook: Phrasebook,
    trained: Container[str],
    update: Difference | None = None,
) -> list[QuerySet]:
    """`trained` has the corpus's questions, in lower case. Any that is drawn again is left out."""
    dialogues = Dialogues(content, phrasebook.unseen.templates, TESTED)
    choice, keys = dialogues.rng.choice, _Keys(content)

    def careful() -> Exchange:
        pair = choice(dialogues.facts)
        return dialogues.answer(pair, choice(dialogues.user.careful(pair.relations)), casual=False)

    def refusal(cells: list[tuple[str, Step]]) -> Exchange | None:
        return dialogues.refusal(*choice(cells)) if cells else None

    gone = [cell for cell in update.unanswered if not cell[1].backwards] if update else []
    draws: dict[str, Draw] = {
        "typed": lambda: dialogues.answer(choice(dialogues.facts)),
        "system_prompt": lambda: dialogues.with_system(careful()),
        "later_turn": lambda: dialogues.as_later_turn(careful()),
        "lookup": lambda: dialogues.lookup(choice(dialogues.codes)) if dialogues.codes else None,
        "blank_cell": partial(refusal, dialogues.blanks),
        "removed": partial(refusal, gone),
        **dialogues.skills,
    }
    found = []
    for name, size in SIZES.items():
        drawn = {
            (each.before, each.question.text): each for each in examples(draws[name], 3 * size)
        }
        fresh = [each for each in drawn.values() if each.question.text.lower() not in trained]
        chosen = _half_of_each(fresh, size) if name == "yes_no" else fresh[:size]
        found.append(QuerySet(name, [_query(each, keys.of(each)) for each in chosen]))
    return [query_set for query_set in found if query_set.queries]


def _half_of_each(exchanges: list[Exchange], size: int) -> list[Exchange]:
    yes, no = ([each for each in exchanges if each.verdict == word] for word in ("yes", "no"))
    return [each for couple in zip(yes, no, strict=False) for each in couple][:size]


def _query(exchange: Exchange, key: AnswerKey) -> Query:
    question = exchange.question.text
    about = {"question": question, **({"before": exchange.before} if exchange.before else {})}
    return Query(
        about, key=key, prompt=(*exchange.before, ("user", question)), draft=exchange.reply
    )


class _Keys:
    def __init__(self, content: Augmentation) -> None:
        self._names, self._true = content.split.entities, Index(content.split.facts)
        self._ends: dict[Step, set[str]] = defaultdict(set)
        for subject, relation, target in content.split.facts:
            self._ends[Step(relation)].add(target)
            self._ends[Step(relation, backwards=True)].add(subject)

    def of(self, exchange: Exchange) -> AnswerKey:
        """A reply must reach an end of each path, and name nothing false on the way."""
        if not exchange.paths:
            return Refusal(REFUSAL)
        start, paths = exchange.start, exchange.paths
        stops = [self._true.reach(start, p[: at + 1]) for p in paths for at in range(len(p))]
        allowed = self._named([start, *(entity for stop in stops for entity in stop)])
        options = self._named(end for path in paths for step in path for end in self._ends[step])
        keys: list[AnswerKey] = [
            Names(exchange.reply, self._names.values(), options, allowed, self._named(ends))
            for ends in (self._true.reach(start, path) for path in paths)
        ]
        keys += [Verdict(exchange.verdict)] if exchange.verdict else []
        return AllOf(exchange.reply, keys)

    def _named(self, entities: Iterable[str]) -> set[str]:
        return {self._names[entity] for entity in entities}
