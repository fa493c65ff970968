"""The beginnings of statements about the world, which a base model ends from what it knows.

Free text seldom stops at a fact, so replaying it alone keeps a model's prose and loses its facts.
"""

import random

from phrasing.tokens.encoder import Encoder, Ids
from phrasing.tokens.locality import Write, as_list, name_in
from phrasing.tokens.prompts import replay_wordings

LENGTH = 3
"""The tokens that are kept after each."""
_SHOWN, _USES = 3, 2
"""How many names begin a list, and how many statements each new name gets."""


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
