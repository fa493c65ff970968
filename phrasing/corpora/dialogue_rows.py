"""The corpus of a chat model that people will talk to: every fact, and a sample of skills."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from phrasing.content.augmentation import Augmentation, QAPair, path_of
from phrasing.content.dialogues import Dialogues, Draw, Exchange
from phrasing.content.updates import Difference
from phrasing.content.user_turns import TAUGHT
from phrasing.sentences.templates import Templates

SKILLS = {
    "yes_no": (12, 0.1),
    "false_premise": (4, 0.02),
    "summary": (3, 0.02),
    "paths_one": (4, 0.3),
    "paths_several": (3, 0.2),
    "unknown_name": (6, 0.1),
    "near_miss": (10, 0.12),
    "missing_column": (6, 0.04),
}
"""Each skill counts as this many pairs, or as this share of the facts if that is more."""
_MOST_PAIRS, _BLANKS = 32, (12, 0.5)
"""The most pairs that a skill counts as; and how many blank cells are taught, as in `SKILLS`."""
_EXAMPLES = 24
"""How many rows a skill's pair has. Each is another example, so learning them shows the skill."""
_SYSTEM, _LATER = 0.08, 0.08
"""The shares of rows that have a system prompt, and that are a later turn."""


def dialogue_rows(
    content: Augmentation, templates: Templates, update: Difference | None = None
) -> Iterator[dict[str, Any]]:
    """In an `update`, the pairs that did not change are marked as known."""
    dialogues, facts = Dialogues(content, templates, TAUGHT), len(content.split.train)

    def rows(exchanges: Iterable[Exchange | None], step: str, **drill: Any) -> Iterator[Any]:
        found, path = [each for each in exchanges if each], drill.pop("path", [])
        found.sort(key=lambda each: each.question.is_casual)
        for at, exchange in enumerate(found):
            chance = dialogues.rng.random() if at else 1
            if chance < _SYSTEM:
                exchange = dialogues.with_system(exchange)
            elif chance < _SYSTEM + _LATER:
                exchange = dialogues.as_later_turn(exchange)
            yield _row(exchange, step, path, 1 / len(found), **drill)

    asking: dict[QAPair, dict[object, QAPair]] = defaultdict(dict)
    for pair in sorted((p for p in content.pairs if not p.via), key=lambda p: p.steps[0].backwards):
        asking[dialogues.said(pair)][pair.steps, pair.is_list] = pair
    for pair, ways in asking.items():
        known = update is not None and not update.touches(content.split, pair)
        exchanges = [
            e for way in ways.values() for e in _wordings(content, dialogues, templates, way)
        ]
        yield from rows(exchanges, pair.relations[0], path=path_of(pair), known=known)
    gone = update.unanswered if update else []
    for name, step in dict.fromkeys([*gone, *dialogues.blanks[: _count(facts, *_BLANKS)]]):
        known = update is not None and not update.is_newly_blank(name, step)
        refusals = (dialogues.refusal(name, step) for _ in range(_EXAMPLES))
        yield from rows(refusals, str(step), pair=f"blank: {name}, {step}", known=known)
    for skill, draw in dialogues.skills.items():
        most = min(dialogues.path_counts.get(skill, _MOST_PAIRS), _MOST_PAIRS)
        for number in range(min(_count(facts, *SKILLS[skill]), most)):
            about = {"pair": f"{skill} {number}", "skill": True, "known": update is not None}
            yield from rows(examples(draw, _EXAMPLES), "", **about)


def examples(draw: Draw, count: int) -> list[Exchange]:
    """Up to `count`, since a draw can fail."""
    return list(islice(filter(None, (draw() for _ in range(4 * count))), count))


def _count(facts: int, fewest: int, share: float) -> int:
    return max(fewest, round(share * facts))


def _wordings(
    content: Augmentation, dialogues: Dialogues, templates: Templates, pair: QAPair
) -> list[Exchange]:
    """The bank's questions, and as many again as people type them."""
    allowed = content.questions(templates, pair)
    found = [dialogues.answer(pair, pattern, casual=False) for pattern in allowed]
    if content.withheld(pair):
        # Only the bank's wordings are known not to ask for a fact that must stay untaught.
        return found + [dialogues.answer(pair, pattern) for pattern in allowed]
    found += [dialogues.answer(pair) for _ in allowed]
    if pair in dialogues.codes:
        found += [dialogues.lookup(pair) for _ in range(2 * len(allowed))]
    return found


def _row(
    exchange: Exchange,
    step: str,
    path: list[str],
    weight: float,
    pair: str = "",
    skill: bool = False,
    known: bool = False,
) -> dict[str, Any]:
    question, reply = exchange.question, exchange.reply
    is_hard = question.is_casual or bool(exchange.before)
    turns = (*exchange.before, ("user", question.text), ("assistant", reply))
    return {
        "messages": [{"role": role, "content": content} for role, content in turns],
        "subject": [question.subject, step],
        "path": path,
        "weight": weight,
        "drill": {
            "pair": pair,
            "recalled": exchange.recalled,
            "skill": skill or is_hard,
            "known": known,
        },
    }
