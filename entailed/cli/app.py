"""The command as a whole: its parts, its messages and its exit status."""

import errno
import io
import logging
import os
import sys
from typing import Annotated

from typer import Exit, Option, Typer

import entailed
from entailed.cli import graphs, models, sources, studies, teaching
from entailed.display import say
from kg.errors import InputError, log

app = Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for part in (teaching, studies, sources, graphs, models):
    app.add_typer(part.app)


def _version(wanted: bool) -> None:
    if wanted:
        say(entailed.__version__)
        raise Exit


@app.callback()
def _main(
    version: Annotated[
        bool, Option("--version", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Does a model learn what its training facts entail? Start with `entailed run quickstart`."""


class _Notices(logging.Handler):
    """Shows each notice once, however many jobs give rise to it."""

    def __init__(self) -> None:
        super().__init__()
        self._shown: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        text = "warning: " * (record.levelno >= logging.WARNING) + record.getMessage()
        if text not in self._shown:
            self._shown.add(text)
            say(text, stderr=True)


def start(arguments: list[str] | None = None) -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(
            stream, io.TextIOWrapper
        ):  # A terminal that lacks a letter still gets the line.
            stream.reconfigure(errors="backslashreplace")
    handler, level = _Notices(), log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        app(arguments, prog_name="entailed")
    except InputError as error:
        _fail(str(error), 2)
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else str(error)
        _fail(cause, 1 if error.errno in (None, errno.ENOSPC, errno.EFBIG) else 2)
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
        if "WORLD_SIZE" in os.environ and "torch" in sys.modules:
            distributed = sys.modules["torch"].distributed
            if distributed.is_initialized():
                distributed.destroy_process_group()


def _fail(message: str, status: int) -> None:
    # From every process: the launcher may end the first before it has said why.
    print(f"error: {message}", file=sys.stderr)
    sys.exit(status)
