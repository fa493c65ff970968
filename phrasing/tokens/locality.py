"""Locality prompts: a corpus's own questions, asked about similar subjects that it does not name.

A model that is taught "Ann's language is Welsh" most easily learns that everyone's is. Keeping its
answers for others leaves it no way but to tie the fact to the name.
"""

import random
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from kg.common.errors import InputError
from phrasing.corpora import chat
from phrasing.corpora.corpus import Corpus, Row
from phrasing.english.casual import words_of
from phrasing.sentences.prompt_templates import QUESTION_LAYOUTS
from phrasing.sentences.templates import BACK
from phrasing.tokens.encoder import Encoder, Example, Ids

NAME_TOKENS = 10
_SHOWN, _USES = 3, 3
"""How many subjects begin a list, and how many questions each new subject gets."""
_MOST_ANSWERS = 256

Write = Callable[[Sequence[Ids]], Sequence[str]]
"""Gives the base model's own continuation of each prompt, to the end of the line."""


class LocalityPrompt(NamedTuple):
    prompt: Ids
    answers: tuple[int, ...]
    """The first tokens of the answers that such questions are taught."""


def forward_rows(corpus: Corpus) -> list[Row]:
    if rows := [
        r for r in corpus.rows if r.is_plain_question and not r.subject[1].startswith(BACK)
    ]:
        return rows
    raise InputError(f"{corpus.label}: kl_neighbours needs a corpus of the style varied")


def sample_examples(corpus: Corpus, encoder: Encoder, count: int) -> list[Example]:
    """As plain text, since a chat model seldom begins its reply with the bare answer."""
    rows, texts, spans = forward_rows(corpus), [], []
    for row in random.Random(0).choices(rows, [row.weight for row in rows], k=count):
        asked, answer = halves(row)
        asked = QUESTION_LAYOUTS[0].format(asked) if row.messages else asked
        texts.append(encoder.shield(f"{asked} {answer}"))
        spans.append([(len(asked) + 1, len(texts[-1]))])
    return encoder.examples(texts, spans)


def locality_prompts(
    corpus: Corpus, encoder: Encoder, write: Write, count: int, seed: int
) -> list[LocalityPrompt]:
    """Up to `count`. The model names the new subjects, by going on with a list of subjects."""
    rng = random.Random(f"neighbours {seed}")
    if not (rows := _outward(_told_apart(forward_rows(corpus), encoder))):
        return []
    subjects = {kind: sorted({row.subject[0] for row in own}) for kind, own in rows.items()}
    weights = list(map(_weight, rows.values()))
    kinds = rng.choices(list(rows), weights, k=-(-count // _USES))
    answers = {kind: _first_tokens(rows[kind], encoder, rng) for kind in dict.fromkeys(kinds)}
    lists, openings = [], []
    for number, kind in enumerate(kinds):
        shown = rng.sample(subjects[kind], min(_SHOWN, len(subjects[kind])))
        # Two in three share a first word with a subject, as a car does with its make.
        first, *rest = shown[0].split()
        openings.append(f" {first}" if rest and number % 3 else "")
        lists.append(encoder.shield(as_list(shown) + openings[-1]))
    known = {words_of(row.subject[0]) for row in corpus.rows if row.is_plain_question}
    asked = []
    for kind, opening, line in zip(kinds, openings, write(encoder.encode(lists)), strict=True):
        if (name := name_in(opening + line)) and not mentions(words_of(name), known):
            asked += [(_about(name, r, encoder), kind) for r in rng.choices(rows[kind], k=_USES)]
    prompts = encoder.encode([text for text, _ in asked]) if asked else []
    return [LocalityPrompt(p, answers[kind]) for p, (_, kind) in zip(prompts, asked, strict=True)][
        :count
    ]


def as_list(names: Sequence[str]) -> str:
    """Left open for one more."""
    return "".join(f"- {name}\n" for name in names) + "-"


def name_in(line: str) -> str:
    """A model goes on to say who it has named: "Ann Lee (born 1950)". Empty if there is no name."""
    name = re.split(r"\n| [-(\u2013]|[:;]", line)[0].strip()
    return name if any(map(str.isalnum, name)) else ""


def _told_apart(rows: Sequence[Row], encoder: Encoder) -> Sequence[Row]:
    """Where many names are one token, without the rows whose very first token is the name.

    A model keeps little of which token came first, so there a subject looks like any other.
    """
    subjects = {row.subject[0] for row in rows}
    if encoder.encode([""])[0] or 4 * sum(map(encoder.is_one_token, subjects)) <= len(subjects):
        return rows
    return [row for row in rows if row.messages or not row.text.lstrip().startswith(row.subject[0])]


def _outward(rows: Sequence[Row]) -> dict[str, list[Row]]:
    """By relation, without those whose answers are often subjects too, as a family's are.

    There every name must be learned as an answer, and holding them all down for others slows
    that for little gain. A graph made mostly of such relations is a world of its own.
    """
    by_relation, subjects = defaultdict(list), {row.subject[0] for row in rows}
    for row in rows:
        by_relation[row.subject[1]].append(row)
    kept = {
        relation: own
        for relation, own in by_relation.items()
        if 4 * _weight([row for row in own if halves(row)[1] in subjects]) <= _weight(own)
    }
    return kept if 2 * sum(map(_weight, kept.values())) >= _weight(rows) else {}


def _weight(rows: Sequence[Row]) -> float:
    return sum(row.weight for row in rows)


def halves(row: Row) -> tuple[str, str]:
    if row.messages:
        answer = row.drill.recalled if row.drill else row.messages[-1][1]
        return row.messages[0][1], answer.removesuffix(".")
    start, end = row.answers[0]
    return row.text[:start].rstrip(" "), row.text[start:end]


def _first_tokens(rows: Sequence[Row], encoder: Encoder, rng: random.Random) -> tuple[int, ...]:
    said = {halves(row)[1]: row for row in rows}
    firsts = set()
    for answer in rng.sample(sorted(said), min(len(said), _MOST_ANSWERS)):
        asked, before = _prompt(halves(said[answer])[0], said[answer], encoder)
        firsts.add(encoder.continuations(asked, [before + encoder.shield(answer)])[1][0][0])
    return tuple(sorted(firsts))


def mentions(said: tuple[str, ...], known: set[tuple[str, ...]]) -> bool:
    return any(said[a:b] in known for b in range(len(said) + 1) for a in range(b))


def _about(name: str, row: Row, encoder: Encoder) -> str:
    subject = rf"(?<!\w){re.escape(row.subject[0])}(?!\w)"
    return _prompt(re.sub(subject, lambda _: name, halves(row)[0], count=1), row, encoder)[0]


def _prompt(asked: str, row: Row, encoder: Encoder) -> tuple[str, str]:
    """In the row's form; and what stands between that and an answer."""
    asked = encoder.shield(asked)
    return chat.chat_question(encoder.tokenizer, asked) if row.messages else (asked, " ")
