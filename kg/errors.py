"""The one error that bad input raises, and the log that notices go to."""

import difflib
import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

log = logging.getLogger("entailed")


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
    if nearest := difflib.get_close_matches(name, choices, n=1):
        hint = f"did you mean {nearest[0]!r}?"
    else:
        hint = "known: " + (", ".join(choices[:12]) or "none") + (", ..." if choices[12:] else "")
    prefix = f"{where}: " if where else ""
    return InputError(f"{prefix}unknown {kind} {name!r}; {hint}")


def first_line(error: BaseException) -> str:
    """A library's message cut to what fits in one of ours."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)[:300]
