"""The chat form: a user asks, or begins a sentence, and the assistant gives the answer."""

import re
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from kg.common.errors import InputError, first_line

Messages = tuple[tuple[str, str], ...]
"""The role and content of each turn."""
_TODAY = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")
_DAY = datetime(2024, 7, 26)
"""For templates that print today's date, which would change a score from one day to the next."""
_MARK = "\ue000answer\ue001"


def as_chat(row: Mapping[str, Any]) -> dict[str, Any]:
    """`messages` is for TRL and Axolotl; `instruction` and `output` are for LitGPT."""
    text = row["text"]
    cut = row["answers"][0][0] if row["answers"] else 0
    asked, answer = text[:cut].strip(), text[cut:].strip()
    if not asked:
        raise InputError(f"{text!r} has no answer after its start, and so no chat form")
    messages = [{"role": "user", "content": asked}, {"role": "assistant", "content": answer}]
    return {"messages": messages, "instruction": asked, "input": "", "output": answer}


def read_messages(given: Any, where: str) -> Messages:
    turns: list[Any] = given if isinstance(given, list) else [None]
    if not all(
        isinstance(turn, dict) and type(turn.get("role")) is type(turn.get("content")) is str
        for turn in turns
    ):
        raise InputError(f"{where}: `messages` must list turns, each with a `role` and a `content`")
    messages = tuple((turn["role"], turn["content"]) for turn in turns)
    if not any(role == "assistant" and content.strip() for role, content in messages[1:]):
        raise InputError(f"{where}: `messages` has no assistant's turn after the first turn")
    return messages


def has_template(tokenizer: Any) -> bool:
    return bool(getattr(tokenizer, "chat_template", None))


def _on_one_day(tokenizer: Any) -> str:
    return _TODAY.sub(lambda call: repr(_DAY.strftime(call[2])), tokenizer.get_chat_template())


def _render(tokenizer: Any, messages: Messages, template: str = "", is_open: bool = False) -> str:
    if not has_template(tokenizer):
        raise InputError(f"the tokenizer of {tokenizer.name_or_path} has no chat template")
    turns = [{"role": role, "content": content} for role, content in messages]
    try:
        template = template or _on_one_day(tokenizer)
        return tokenizer.apply_chat_template(
            turns, tokenize=False, chat_template=template, add_generation_prompt=is_open
        )
    except Exception as error:  # The template is the model's code.
        raise InputError(f"the chat template fails: {first_line(error)}") from error


def _around(tokenizer: Any, messages: Messages, turn: int) -> tuple[str, str]:
    """The text before and after one of the assistant's answers."""
    marked = (*messages[:turn], ("assistant", _MARK), *messages[turn + 1 :])
    before, found, after = _render(tokenizer, marked).partition(_MARK)
    if not found:
        raise InputError("the chat template does not print the assistant's answer")
    return before, after


def conversation(
    tokenizer: Any, messages: Messages, last_only: bool = False
) -> tuple[str, list[tuple[int, int]]]:
    """The text in a model's own chat format, and the span of each of the assistant's answers.

    A span takes in the blanks after it, so that the next token is the one that ends the turn.
    """
    text, spans = _render(tokenizer, messages), []
    for turn, (role, content) in enumerate(messages):
        is_wanted = turn == len(messages) - 1 if last_only else turn > 0
        if role == "assistant" and is_wanted and content.strip():
            before, after = _around(tokenizer, messages, turn)
            end, blanks = len(text) - len(after), len(after) - len(after.lstrip())
            # A template may move part of an answer, such as its reasoning, into the text before.
            start = next((at for at, c in enumerate(before) if text[at : at + 1] != c), len(before))
            spans.append((start, end + (blanks if after.strip() else 0)))
    return text, spans


def chat_question(
    tokenizer: Any, prompt: str | Messages, opening: str | None = None
) -> tuple[str, str]:
    """A question or a conversation in a model's own chat format, and the text before the answer.

    They are cut from a whole conversation, since that is what a trainer saw. A template's
    generation prompt can differ from it. The reply may be begun with an `opening`.
    """
    if opening is not None:
        return "".join(chat_question(tokenizer, prompt)) + opening, " "
    turns = (("user", prompt.strip()),) if isinstance(prompt, str) else prompt
    lead, _ = _around(tokenizer, turns, len(turns))
    return lead.rstrip(" "), lead[len(lead.rstrip(" ")) :]


def end_of_turn(tokenizer: Any) -> str:
    """What the template puts after the assistant's last answer."""
    return _around(tokenizer, (("user", "Hello"),), 1)[1].strip()


def takes_a_system_prompt(tokenizer: Any) -> bool:
    try:
        return _MARK in _render(tokenizer, (("system", _MARK), ("user", "Hello")))
    except InputError:
        return False


def served_template(tokenizer: Any) -> str:
    """The chat template, changed so that a server opens a reply just as training did.

    Llama 3.2's prints today's date, and Qwen3's puts an empty think block before a finished reply
    but not before a new one.
    """
    template, asked = _on_one_day(tokenizer), (("user", "Hello"),)
    trained = "".join(chat_question(tokenizer, asked))
    served = _render(tokenizer, asked, template, True)
    if served == trained or not trained.startswith(served):
        return template
    without_thought = "{%- set enable_thinking = false %}" + template
    if _render(tokenizer, asked, without_thought, True) == trained:
        return without_thought
    missing = repr(trained[len(served) :])
    return template + "{% if add_generation_prompt %}{{ " + missing + " }}{% endif %}"
