"""A corpus's own questions, asked about strangers: names like its subjects, but not among them.

A model that is taught "Ann's language is Welsh" most easily learns that everyone's is. Keeping its
answers for strangers leaves it no way but to tie the fact to the name.
"""

import random
import re
from collections import defaultdict
from collections.abc import Callable, Sequence

from kg.common.errors import InputError
from phrasing import chat
from phrasing.corpus import Corpus, Row
from phrasing.tokens.encoder import Encoder, Ids

NAME_TOKENS = 10
_SHOWN, _USES = 4, 3
"""How many subjects begin a list, and how many questions a stranger gets."""

Write = Callable[[Sequence[Ids]], Sequence[str]]
"""Gives the base model's own continuation of each prompt, to the end of the line."""


def check_subjects(corpus: Corpus) -> None:
    if not any(row.subject for row in corpus.rows):
        raise InputError(f"{corpus.label}: kl_neighbours needs a corpus of the style varied")


def neighbour_prompts(
    corpus: Corpus, encoder: Encoder, write: Write, count: int, seed: int
) -> list[Ids]:
    """Up to `count` prompts. The model names the strangers, by going on with a list of subjects."""
    rng = random.Random(f"neighbours {seed}")
    rows: dict[str, list[Row]] = defaultdict(list)
    for row in corpus.rows:
        if row.subject:
            rows[row.subject[1]].append(row)
    subjects = {kind: sorted({row.subject[0] for row in own}) for kind, own in rows.items()}
    weights = [sum(row.weight for row in own) for own in rows.values()]
    kinds = rng.choices(list(rows), weights, k=-(-count // _USES))
    shown = [rng.sample(subjects[kind], min(_SHOWN, len(subjects[kind]))) for kind in kinds]
    lists = ["".join(f"- {encoder.shield(name)}\n" for name in some) + "-" for some in shown]
    known = {_words(name) for names in subjects.values() for name in names}
    texts = []
    for kind, line in zip(kinds, write(encoder.encode(lists)), strict=True):
        # A model goes on to say who it has named: "Ann Lee (born 1950)".
        name = re.split(r"\n| [-(\u2013]|[:;]", line)[0].strip()
        if any(map(str.isalnum, name)) and not _mentions(_words(name), known):
            texts += [_about(name, row, encoder) for row in rng.choices(rows[kind], k=_USES)]
    return encoder.encode(texts[:count]) if texts else []


def _words(name: str) -> tuple[str, ...]:
    return tuple(re.findall(r"\w+", name.casefold()))


def _mentions(words: tuple[str, ...], known: set[tuple[str, ...]]) -> bool:
    return any(words[a:b] in known for b in range(len(words) + 1) for a in range(b))


def _about(stranger: str, row: Row, encoder: Encoder) -> str:
    asked = row.messages[0][1] if row.messages else row.text[: row.answers[0][0]].rstrip(" ")
    subject = rf"(?<!\w){re.escape(row.subject[0])}(?!\w)"
    asked = encoder.shield(re.sub(subject, lambda _: stranger, asked, count=1))
    return chat.chat_question(encoder.tokenizer, asked)[0] if row.messages else asked
