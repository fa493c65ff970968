"""Anchors: questions whose answers teaching must not change.

Without them, a model that is taught that Ann's city is Lisbon moves the Eiffel Tower there too.
"""

import random
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from kg.common import files
from phrasing.corpora import chat
from phrasing.corpora.corpus import Row
from phrasing.corpora.curriculum import Curriculum
from phrasing.english.casual import words_of
from phrasing.sentences.prompt_templates import QUESTION_LAYOUTS
from phrasing.sentences.templates import BACK
from phrasing.tokens.encoder import Encoder, Example, Ids
from phrasing.tokens.exposures import subject_tokens
from phrasing.tokens.packing import common_length
from phrasing.tokens.prompts import ordinary_questions, question_prompt, replay_wordings
from phrasing.tokens.statements import Write, as_list, name_in
from phrasing.wordings import WORDINGS

_SHOWN = 3
"""How many subjects begin a list that the model goes on with."""


class Anchor(NamedTuple):
    prompt: Ids
    subject: range
    """Its subject's tokens. The range starts at its first own token even where it is empty."""


def own_start(encoder: Encoder, prompt: Ids) -> int:
    """Where a prompt stops being what a chat template puts before every question."""
    opening = question_prompt(encoder, "", True) if chat.has_template(encoder.tokenizer) else ()
    return max(1, min(common_length(opening, prompt), len(prompt) - 1))


def ordinary(curriculum: Curriculum, encoder: Encoder, count: int, seed: int) -> list[Anchor]:
    """A fixed list of questions, and `count` more, less those that name one of the subjects."""
    rng, in_chat = random.Random(f"ordinary {seed}"), chat.has_template(encoder.tokenizer)
    anchors = []
    listed = files.read_toml(WORDINGS / "anchors.toml")["questions"].splitlines()
    taught = set(map(words_of, curriculum.names))
    for question in (*listed, *islice(ordinary_questions(rng), count)):
        if _mentions(words_of(question), taught):
            continue
        prompt = question_prompt(encoder, question, in_chat, rng.randrange(len(QUESTION_LAYOUTS)))
        start = own_start(encoder, prompt)
        anchors.append(Anchor(prompt, range(start, start)))
    return anchors


def about_others(
    curriculum: Curriculum, encoder: Encoder, write: Write, famous: int, similar: int, seed: int
) -> list[Anchor]:
    """The corpus's own questions, about subjects that it does not name.

    A `famous` subject is from a fixed list. A `similar` one is named by the model, which goes on
    with a list of the subjects that the same question is taught for.
    """
    rng = random.Random(f"anchors {seed}")
    rows = _plain_questions(curriculum)
    if not rows:
        return []
    wordings, fillers = replay_wordings()
    kinds = list(wordings["statements"])
    asked = [(rng.choice(rows), rng.choice(fillers[rng.choice(kinds)])) for _ in range(famous)]
    if similar:
        chosen = rng.choices(rows, k=similar)
        lines = write(encoder.encode([encoder.shield(each) for each in _lists(rows, chosen, rng)]))
        asked += [(row, name_in(line)) for row, line in zip(chosen, lines, strict=True)]
    taught = set(map(words_of, curriculum.names))
    taught |= {words_of(row.answer) for row in rows}
    return [
        _about(name.strip(), row, encoder)
        for row, name in asked
        if name and not _mentions(words_of(name), taught)
    ]


def sample_answers(curriculum: Curriculum, encoder: Encoder, count: int) -> list[Example]:
    """Some questions with their answers. In plain text, as a chat model seldom gives a bare one."""
    rows = [row for row in _plain_questions(curriculum) if not row.subject[1].startswith(BACK)]
    texts, spans = [], []
    for row in random.Random(0).choices(rows, k=count) if rows else ():
        asked = QUESTION_LAYOUTS[0].format(row.question) if row.messages else row.question
        texts.append(encoder.shield(f"{asked} {row.answer}"))
        spans.append([(len(asked) + 1, len(texts[-1]))])
    return encoder.examples(texts, spans) if texts else []


def _plain_questions(curriculum: Curriculum) -> list[Row]:
    """The rows that ask for a fact, with the subject's name in full and no turn before."""
    return [
        row
        for row in curriculum.sample.rows
        if row.subject and row.subject[1] and row.subject[0] in curriculum.names
        if len(row.messages) <= 2 and row.subject[0] in row.question
    ]


def _mentions(said: tuple[str, ...], known: set[tuple[str, ...]]) -> bool:
    return any(said[a:b] in known for b in range(len(said) + 1) for a in range(b))


def _lists(rows: Sequence[Row], chosen: Sequence[Row], rng: random.Random) -> list[str]:
    subjects: dict[str, list[str]] = {}
    for name, relation in sorted({row.subject for row in rows}):
        subjects.setdefault(relation, []).append(name)
    pools = (subjects[row.subject[1]] for row in chosen)
    return [as_list(rng.sample(pool, min(_SHOWN, len(pool)))) for pool in pools]


def _about(name: str, row: Row, encoder: Encoder) -> Anchor:
    question = row.question.replace(row.subject[0], name, 1)
    text = encoder.shield(question)
    if row.messages:
        text = chat.chat_question(encoder.tokenizer, text)[0]
    (prompt,) = encoder.encode([text])
    return Anchor(prompt, subject_tokens(encoder, prompt, text, question, name))
