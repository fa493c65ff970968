"""The chat form: a user begins a sentence, and the assistant finishes it from the first answer."""

from collections.abc import Mapping
from typing import Any

from kg.errors import InputError, first_line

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


def chat_question(tokenizer: Any, prompt: str) -> tuple[str, str]:
    """The prompt of a question in a model's own chat format, and the text before the name.

    They are cut from a whole conversation, since that is what a trainer saw. A template's
    generation prompt can differ from it.
    """
    messages = [{"role": "user", "content": prompt.strip()}]
    messages.append({"role": "assistant", "content": _MARK})
    if not getattr(tokenizer, "chat_template", None):
        raise InputError(f"--chat: the tokenizer of {tokenizer.name_or_path} has no chat template")
    try:
        lead, found, _ = tokenizer.apply_chat_template(messages, tokenize=False).partition(_MARK)
    except Exception as error:  # The template is the model's code.
        raise InputError(f"--chat: the chat template fails: {first_line(error)}") from error
    if not found:
        raise InputError("--chat: the chat template does not print the assistant's answer")
    return lead.rstrip(" "), lead[len(lead.rstrip(" ")) :]
