"""What a model says when it is left to answer: greedy decoding, and reading a name off it."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from finetune.models.decoding import decode, end_tokens
from finetune.models.runner import Runner, max_positions
from finetune.models.selfcheck import checked_runner
from kg.common.errors import InputError
from phrasing.tokens.encoder import Encoder, Ids
from phrasing.tokens.prompts import question_prompt
from probes.search import Search

MAX_QUESTION = 2048


class NameWriter:
    """Answers searches' prompts in the model's own words."""

    def __init__(self, runner: Runner, encoder: Encoder, names: Collection[str]) -> None:
        self._runner, self._encoder, self._names = runner, encoder, names
        self._ends = end_tokens(runner.model, encoder)

    def write(self, searches: Sequence[Search], closings: Sequence[str]) -> list[Ids]:
        def is_done(number: int, ids: Ids) -> bool:
            trie = searches[number].trie
            if trie.goes_on(ids):
                return False
            text = self._encoder.decode(ids).lstrip()
            closed = closings[number] in text or "\n" in text or ids[-1] in self._ends
            return closed or len(ids) >= trie.depth

        limit = max(search.trie.depth for search in searches)
        return decode(self._runner, [search.prompt for search in searches], limit, is_done)

    def read(self, ids: Ids, closing: str) -> tuple[str, bool]:
        """The answer without its closing mark, and whether the model ended it there."""
        ended = ids[-1] in self._ends
        text, newline, _ = self._encoder.decode(ids[:-1] if ended else ids).lstrip().partition("\n")
        cuts = [at for at in range(len(text)) if closing and text.startswith(closing, at)]
        answers = [text[:at].strip() for at in cuts] + ([text.strip()] if ended or newline else [])
        # A name may hold the closing mark itself, as "J. Smith" does.
        whole = [answer for answer in answers if answer in self._names]
        return next(iter(whole[::-1] + answers), text.strip()), bool(answers)


class Replier:
    """Answers free text, one question at a time and with no memory of the last."""

    def __init__(self, model: Any, encoder: Encoder, in_chat: bool) -> None:
        self._model, self._encoder, self._in_chat = model, encoder, in_chat
        self._runner: Runner | None = None
        self._checked = 0

    def replies(self, questions: Sequence[str], limit: int) -> list[str]:
        """Up to `limit` tokens each. Without a chat template, a reply ends with its line."""
        prompts = [question_prompt(self._encoder, text, self._in_chat) for text in questions]
        longest, positions = max(map(len, prompts)), max_positions(self._model.config)
        if longest > (most := min(MAX_QUESTION, positions)):
            raise InputError(f"the question has {longest:,} tokens, and the limit is {most:,}")
        limit = min(limit, positions - longest + 1)
        if not self._runner or longest + limit - 1 > self._checked:
            self._checked = min(2 * (longest + limit), positions)
            self._runner = checked_runner(self._model, "cached-trie", self._checked)
        self._runner.forget()
        written = write_replies(self._runner, self._encoder, prompts, limit, self._in_chat)
        return [reply.text for reply in written]


class Reply(NamedTuple):
    text: str
    stopped: bool
    """Whether the model ended it, and not the limit."""


def write_replies(
    runner: Runner, encoder: Encoder, prompts: Sequence[Ids], limit: int, in_chat: bool
) -> list[Reply]:
    """Greedy replies, as `chat` prints them. Without a chat template, one ends with its line."""
    ends = end_tokens(runner.model, encoder)

    def is_done(_: int, ids: Ids) -> bool:
        return ids[-1] in ends or (not in_chat and "\n" in encoder.decode(ids).lstrip())

    replies = []
    for ids in decode(runner, prompts, limit, is_done):
        text = encoder.decode([token for token in ids if token not in ends]).strip()
        replies.append(Reply(text if in_chat else text.split("\n")[0], is_done(0, ids)))
    return replies
