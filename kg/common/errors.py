"""The one error that bad input raises, and the log that notices go to."""

import difflib
import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

log = logging.getLogger("entailed")
_OTHER_WORDS = {
    word: ours
    for ours, words in {
        "lr": "learning_rate",
        "steps": "epochs num_epochs num_train_epochs max_steps iterations",
        "batch_size": "per_device_train_batch_size bs",
        "warmup": "warmup_steps warmup_ratio",
        "clip": "max_grad_norm",
        "lora": "lora_r lora_rank",
        "precision": "bf16 fp16 dtype",
        "save_every": "save_steps",
        "trackers": "report_to",
        "weight_decay": "wd",
        "finetune": "train fit sft fine_tune",
        "probe": "eval evaluate test score",
        "chat": "generate talk",
        "import": "load",
    }.items()
    for word in words.split()
}
"""What other tools call our keys and commands."""


@contextmanager
def quiet() -> Iterator[None]:
    """Drop notices that are not warnings."""
    level = log.level
    log.setLevel(max(level, logging.WARNING))
    try:
        yield
    finally:
        log.setLevel(level)


class InputError(ValueError):
    """Something the user gave cannot be used. The message is complete without a traceback."""


def unknown(kind: str, name: str, known: Iterable[str], where: object = None) -> InputError:
    """The error for a name that is not among `known`, with the nearest that is."""
    choices = sorted(set(known))
    meant = _OTHER_WORDS.get(name.rpartition(".")[2].lower().replace("-", "_"), "").split()
    nearest = [each for word in meant for each in choices if each.rpartition(".")[2] == word]
    if nearest := nearest or difflib.get_close_matches(name[:200], choices, n=1):
        hint = f"did you mean {nearest[0]!r}?"
    else:
        hint = "known: " + (", ".join(choices[:12]) or "none") + (", ..." if choices[12:] else "")
    prefix = f"{where}: " if where else ""
    return InputError(f"{prefix}unknown {kind} {name!r}; {hint}")


def first_line(error: BaseException) -> str:
    """A library's message cut to what fits in one of ours."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)[:300]
