"""Prompts that come from no graph: a free question, and the starts of replayed text."""

import random
import re
from collections.abc import Iterator
from typing import Any

from kg.common import files
from phrasing.corpora import chat
from phrasing.sentences.prompt_templates import QUESTION_LAYOUTS
from phrasing.tokens.encoder import Encoder, Ids
from phrasing.wordings import WORDINGS

_COMMON_TOKENS = 8000
"""A vocabulary's first tokens are its most frequent."""


def as_prompt(question: str, in_chat: bool, layout: int = 0) -> str | chat.Messages:
    """A question as it is put to a chat model, or to one without a template."""
    question = question.strip()
    return (("user", question),) if in_chat else QUESTION_LAYOUTS[layout].format(question)


def prompt_ids(encoder: Encoder, prompt: str | chat.Messages) -> Ids:
    if isinstance(prompt, str):
        return encoder.encode([encoder.shield(prompt)])[0]
    turns = tuple((role, encoder.shield(content)) for role, content in prompt)
    return encoder.encode([chat.chat_question(encoder.tokenizer, turns)[0]])[0]


def question_prompt(encoder: Encoder, question: str, in_chat: bool, layout: int = 0) -> Ids:
    return prompt_ids(encoder, as_prompt(question, in_chat, layout))


def replay_prompts(encoder: Encoder, count: int, seed: int) -> list[Ids]:
    """Where the base model starts to write: at a random token, or after an ordinary question.

    No start is an end token. Taught sentences have none before them, so it would tell the two
    kinds of text apart, and the model would be kept only where nobody uses it.
    """
    rng, in_chat = random.Random(f"replay {seed}"), chat.has_template(encoder.tokenizer)
    questions = ordinary_questions(rng)
    tokens = [token for token in range(encoder.size) if token not in encoder.special_ids]
    start = encoder.encode([""])[0]
    prompts = []
    for number in range(count):
        # Three in four are of the kind that the model is for.
        if (number % 4 == 3) == in_chat:
            pool = tokens[:_COMMON_TOKENS] if rng.random() < 0.75 else tokens
            prompts.append((*start, rng.choice(pool)))
        else:
            layout = rng.randrange(len(QUESTION_LAYOUTS))
            prompts.append(question_prompt(encoder, next(questions), in_chat, layout))
    return prompts


def replay_wordings() -> tuple[dict[str, Any], dict[str, list[str]]]:
    """All of replay.toml, and its fillers as lists."""
    data = files.read_toml(WORDINGS / "replay.toml")
    return data, {key: re.split(r",\s+", text) for key, text in data["fillers"].items()}


def ordinary_questions(rng: random.Random) -> Iterator[str]:
    data, fillers = replay_wordings()
    fillers = {k: v for k, v in fillers.items() if f"{{{k}}}" in "".join(data["questions"])}
    while True:
        for pattern in rng.sample(data["questions"], len(data["questions"])):
            yield pattern.format(**{key: rng.choice(some) for key, some in fillers.items()})
