"""What a model says when it is left to answer: greedy decoding, and reading a name off it."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from finetune.models.passes.decoding import decode, decode_from_drafts, end_tokens
from finetune.models.passes.runner import Runner, max_positions
from finetune.models.passes.selfcheck import checked_runner
from finetune.models.sources.live import LiveModel
from kg.common.errors import InputError
from phrasing.corpora.chat import Messages, takes_a_system_prompt
from phrasing.tokens.encoder import Encoder, Ids
from phrasing.tokens.prompts import prompt_ids, question_prompt
from probes.ranking.search import Search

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


class Reply(NamedTuple):
    text: str
    stopped: bool
    """Whether the model ended it, and not the limit."""


class Request(NamedTuple):
    prompt: Ids
    max_tokens: int
    is_chat: bool
    """Outside a chat, a reply ends with its line."""
    draft: Ids = ()


def write_replies(runner: Runner, encoder: Encoder, requests: Sequence[Request]) -> list[Reply]:
    """The greedy reply to each. What the model would write of a draft is taken in one pass."""
    if not requests:
        return []
    ends, positions = end_tokens(runner.model, encoder), max_positions(runner.model.config)
    limits = [min(each.max_tokens, positions - len(each.prompt) + 1) for each in requests]

    def has_stopped(number: int, ids: Ids) -> bool:
        is_chat = requests[number].is_chat
        return ids[-1] in ends or (not is_chat and "\n" in encoder.decode(ids).lstrip())

    def is_done(number: int, ids: Ids) -> bool:
        return len(ids) >= limits[number] or has_stopped(number, ids)

    prompts = [each.prompt for each in requests]
    drafts = [each.draft[: limit - 1] for each, limit in zip(requests, limits, strict=True)]
    replies = []
    for number, ids in enumerate(decode_from_drafts(runner, prompts, drafts, max(limits), is_done)):
        text = encoder.decode([token for token in ids if token not in ends]).strip()
        text = text if requests[number].is_chat else text.split("\n")[0]
        replies.append(Reply(text, has_stopped(number, ids)))
    return replies


class Replier:
    """Answers free text. With `remember`, a chat model also sees the turns before."""

    def __init__(self, model: LiveModel, system: str | None = None, remember: bool = False) -> None:
        self._is_chat, self._remembers = model.talks_in_chat, remember
        if system and not (self._is_chat and takes_a_system_prompt(model.tokenizer)):
            raise InputError(f"--system: {model.name} has no chat template that takes one")
        self._model, self._encoder = model.weights, Encoder(model.tokenizer)
        self._system: Messages = (("system", system),) if system else ()
        self._earlier: Messages = ()
        self._runner: Runner | None = None
        self._checked = 0

    def reply(self, question: str, limit: int) -> str:
        if not question.strip():
            raise InputError("the question is empty")
        positions = max_positions(self._model.config)
        most, prompt = min(MAX_QUESTION, positions), self._prompt(question)
        while self._earlier and len(prompt) + limit > most:
            self._earlier = self._earlier[2:]
            prompt = self._prompt(question)
        if len(prompt) > most:
            raise InputError(f"the question has {len(prompt):,} tokens, and the limit is {most:,}")
        if not self._runner or min(len(prompt) + limit, positions) > self._checked:
            self._checked = min(2 * (len(prompt) + limit), positions)
            self._runner = checked_runner(self._model, "cached-trie", self._checked)
        self._runner.forget()
        (reply,) = write_replies(
            self._runner, self._encoder, [Request(prompt, limit, self._is_chat)]
        )
        if self._remembers and self._is_chat:
            self._earlier += (("user", question.strip()), ("assistant", reply.text))
        return reply.text

    def _prompt(self, question: str) -> Ids:
        if not self._is_chat:
            return question_prompt(self._encoder, question, in_chat=False)
        turns = (*self._system, *self._earlier, ("user", question.strip()))
        return prompt_ids(self._encoder, turns)
