"""The beginnings of statements about the world, which a base model ends from what it knows.

Free text seldom stops at a fact, so it alone would keep a model's prose and lose its facts.
"""

import random
import re
from collections.abc import Callable, Sequence

from phrasing.tokens.encoder import Encoder, Ids
from phrasing.tokens.prompts import replay_wordings

NAME_TOKENS = 10
_SHOWN, _USES = 3, 2
"""How many names begin a list, and how many statements each new name gets."""

Write = Callable[[Sequence[Ids]], Sequence[str]]
"""Gives the base model's own continuation of each prompt, to the end of the line."""


def as_list(names: Sequence[str]) -> str:
    """A list of names that is left open for one more."""
    return "".join(f"- {name}\n" for name in names) + "-"


def name_in(line: str) -> str:
    """A model goes on to say who it has named: "Ann Lee (born 1950)". Empty if there is no name."""
    name = re.split(r"\n| [-(\u2013]|[:;]", line)[0].strip()
    return name if any(map(str.isalnum, name)) else ""


def openings(encoder: Encoder, write: Write, count: int, seed: int) -> list[Ids]:
    """The model names the subjects, so that they are many and are ones that it knows."""
    rng, (wordings, fillers) = random.Random(f"statements {seed}"), replay_wordings()
    patterns = wordings["statements"]
    kinds = rng.choices(list(patterns), list(map(len, patterns.values())), k=-(-count // _USES))
    shown = [rng.sample(fillers[kind], _SHOWN) for kind in kinds]
    texts = []
    lines = write(encoder.encode(list(map(as_list, shown))))
    for kind, names, line in zip(kinds, shown, lines, strict=True):
        for pattern in rng.sample(patterns[kind], _USES):
            text = pattern.format(name_in(line) or names[0])
            texts.append(encoder.shield(text[0].upper() + text[1:]))
    prompts = encoder.encode(texts[:count])
    # Half open a document, as they would for a tokenizer that adds a start token.
    if (start := encoder.tokenizer.bos_token_id) is not None and not encoder.encode([""])[0]:
        prompts[::2] = [(start, *prompt) for prompt in prompts[::2]]
    return prompts
