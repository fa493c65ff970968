"""The query sets that try a chat model as people would. None of their wordings is trained on."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import islice

from kg.index import Step
from phrasing.content.augmentation import Augmentation, QAPair
from phrasing.content.dialogues import Dialogues, Exchange
from phrasing.content.skills import Draw, SkillDraws
from phrasing.content.updates import Difference
from phrasing.content.user_turns import TESTED, Typed
from phrasing.sentences.claims import REFUSAL
from phrasing.sentences.phrasebook import Phrasebook
from probes.query_sets import Query, QuerySet
from probes.replies.judge import AnswerKey, Judge, Recall, Refusal, SmallTalk

SIZES = {
    "typed": 48,
    "by_heading": 12,
    "system_prompt": 12,
    "later_turn": 12,
    "by_value": 16,
    "lookup": 12,
    "yes_no": 24,
    "false_premise": 12,
    "paths_one": 24,
    "paths_several": 16,
    "unknown_name": 24,
    "near_miss": 24,
    "blank_cell": 12,
    "missing_column": 24,
    "counts": 8,
    "comparisons": 12,
    "small_talk": 8,
    "removed": 24,
}
"""The most queries of each set."""
_REPLY_TOKENS = {"small_talk": 24}


def in_dialogue(
    content: Augmentation, phrasebook: Phrasebook, judge: Judge, update: Difference | None = None
) -> list[QuerySet]:
    draws, found = _Draws(content, phrasebook, update).by_name(), []
    for name, size in SIZES.items():
        examples = islice(filter(None, (draws[name]() for _ in range(12 * size))), 3 * size)
        drawn = list({(each.before, each.question.text): each for each in examples}.values())
        chosen = _half_of_each(drawn, size) if name == "yes_no" else drawn[:size]
        queries = [_query(each, _key(name, each, content, judge)) for each in chosen]
        found.append(QuerySet(name, queries, _REPLY_TOKENS.get(name)))
    return [query_set for query_set in found if query_set.queries]


class _Draws:
    def __init__(
        self, content: Augmentation, phrasebook: Phrasebook, update: Difference | None
    ) -> None:
        self._dialogues = dialogues = Dialogues(content, phrasebook.unseen.templates, TESTED)
        self._skills = SkillDraws(dialogues, content, phrasebook.unseen.templates)
        self._names, self._choice = content.split.entities, dialogues.rng.choice
        backwards = [pair for pair in content.pairs if pair.steps[0].backwards]
        self._codes = list(filter(dialogues.is_code, backwards))
        self._values = [pair for pair in backwards if not dialogues.is_code(pair)]
        entries = phrasebook.templates.relations
        self._headed = [p for p in dialogues.facts if "heading" in entries[p.relations[0]]]
        self._gone = [cell for cell in update.unanswered if not cell[1].backwards] if update else []
        self._peers: dict[str, list[str]] = defaultdict(list)
        for pair in dialogues.facts:
            self._peers[pair.relations[0]].append(self._names[pair.start])

    def by_name(self) -> dict[str, Draw]:
        dialogues, choice = self._dialogues, self._choice
        return self._skills.by_name | {
            "typed": lambda: dialogues.answer(choice(dialogues.facts)),
            "by_heading": partial(self._in_wording, "headings", self._headed),
            "system_prompt": lambda: dialogues.with_system(self._careful()),
            "later_turn": lambda: dialogues.as_later_turn(self._careful()),
            "by_value": partial(self._in_wording, "by-value", self._values),
            "lookup": partial(self._in_wording, "lookups", self._codes),
            "paths_one": partial(self._skills.path, False),
            "paths_several": partial(self._skills.path, True),
            "near_miss": self._near_miss,
            "blank_cell": partial(self._refusal, dialogues.blanks),
            "missing_column": self._missing_column,
            "comparisons": partial(self._skills.arithmetic, "comparisons"),
            "small_talk": lambda: Exchange(
                Typed(choice(dialogues.user.data["small-talk"]), ""), ""
            ),
            "removed": partial(self._refusal, self._gone),
        }

    def _careful(self) -> Exchange:
        pair = self._choice(self._dialogues.facts)
        pattern = self._choice(self._dialogues.user.careful(pair.relations))
        return self._dialogues.answer(pair, pattern, casual=False)

    def _in_wording(self, key: str, pairs: Sequence[QAPair]) -> Exchange | None:
        if not pairs:
            return None
        pair = self._choice(pairs)
        pattern = self._choice(self._dialogues.user.patterns(key, pair.steps[0].relation))
        return self._dialogues.answer(pair, pattern, casual=False)

    def _refusal(self, cells: Sequence[tuple[str, Step]]) -> Exchange | None:
        return self._dialogues.refusal(*self._choice(cells)) if cells else None

    def _near_miss(self) -> Exchange | None:
        """The next of a series, or a name with a word from another real one."""
        pair = self._choice(self._dialogues.facts)
        name, other = self._names[pair.start], self._choice(self._peers[pair.relations[0]])
        words, others = name.split(), other.split()
        candidates = [_next_of_series(name)]
        if words[1:] and others[1:]:
            candidates += [" ".join([*words[:-1], others[-1]]), " ".join([others[0], *words[1:]])]
        missed = self._choice(candidates)
        if not self._dialogues.unknown.is_new(missed):
            return None
        wording = self._choice(self._dialogues.user.careful(pair.relations))
        return Exchange(Typed(wording.fill([missed]).text, missed), f"{missed}...? {REFUSAL}")

    def _missing_column(self) -> Exchange | None:
        """Half are asked as people do, in other words than the column's name."""
        dialogues = self._dialogues
        asked = dialogues.user.data["column-questions"]
        nouns = [noun for noun in self._skills.columns if noun in asked]
        if not nouns or dialogues.rng.random() < 0.5:
            return self._skills.by_name["missing_column"]()
        name, noun = self._names[self._choice(dialogues.facts).start], self._choice(nouns)
        return Exchange(Typed(asked[noun].replace("{}", name), name), f"{name}'s {noun}? {REFUSAL}")


def _next_of_series(name: str) -> str:
    """Room 5 after Room 4, and Dune II after Dune."""
    if not (numbers := list(re.finditer(r"\d{1,9}", name))):
        return f"{name} II"
    last = numbers[-1]
    return name[: last.start()] + str(int(last[0]) + 1).zfill(len(last[0])) + name[last.end() :]


def _half_of_each(exchanges: list[Exchange], size: int) -> list[Exchange]:
    yes, no = ([each for each in exchanges if each.verdict == word] for word in ("yes", "no"))
    return [each for couple in zip(yes, no, strict=False) for each in couple][:size]


def _key(part: str, exchange: Exchange, content: Augmentation, judge: Judge) -> AnswerKey:
    subject = content.split.entities.get(exchange.start, "")
    if part == "small_talk":
        return SmallTalk("nothing from the sheet", judge)
    if not exchange.paths:
        return Refusal(REFUSAL, judge, subject)
    is_list = part == "by_value" and len(exchange.path) == 2
    return Recall(exchange.reply, judge, subject, exchange.paths, None, is_list, exchange.verdict)


def _query(exchange: Exchange, key: AnswerKey) -> Query:
    question = exchange.question.text
    about = {"question": question, **({"before": exchange.before} if exchange.before else {})}
    return Query(
        about, key=key, prompt=(*exchange.before, ("user", question)), draft=exchange.reply
    )
