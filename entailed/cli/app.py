"""The command as a whole: its parts, its messages and its exit status."""

import errno
import io
import logging
import os
import sys
from typing import Annotated, Any

from typer import Exit, Option, Typer
from typer.main import get_command

import entailed
from entailed.cli import graphs, models, sources, studies, teaching
from entailed.display import say
from kg.errors import InputError, log, unknown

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
        _check_command(words := sys.argv[1:] if arguments is None else arguments)
        app(arguments, prog_name="entailed")
    except SystemExit as ended:
        if ended.code == 130:
            say(f"\nInterrupted. {_how_to_go_on(words)}", stderr=True)
        raise
    except MemoryError:
        _fail("out of memory", 1)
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


def _check_command(words: list[str]) -> None:
    command: Any = get_command(app)
    if words and not words[0].startswith("-") and words[0] not in command.commands:
        listed = [name for name, each in command.commands.items() if not each.hidden]
        raise unknown("command", words[0], listed)


def _how_to_go_on(words: list[str]) -> str:
    if words[0] not in ("teach", "finetune", "run", "extract"):
        return "Nothing is half-written."
    flags = " and ".join(flag for flag in ("--force", "--refresh") if flag in words)
    return f"To resume, repeat the command{f' without {flags}' if flags else ''}."


def _fail(message: str, status: int) -> None:
    # From every process: the launcher may end the first before it has said why.
    print(f"error: {message}", file=sys.stderr)
    sys.exit(status)
