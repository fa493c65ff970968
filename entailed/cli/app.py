"""The command as a whole: its parts, its messages and its exit status."""

import errno
import io
import logging
import os
import sys
from typing import Annotated, Any

from typer import Exit, Option, Typer
from typer.core import TyperCommand, TyperGroup

import entailed
from entailed.cli import graphs, importing, probing, studies, teaching, training
from entailed.display import say
from kg.common.errors import InputError, log, unknown

_LLM = "HuggingFaceTB/SmolLM2-135M"
_EXAMPLES = {
    "Teach a model, and ask it": {
        "teach": "ferries",
        "chat": 'ferries-model "Who is the captain of Grey Marram?"',
        "probe": "ferries --model ferries-model --generate --out scores",
        "ask": 'ferries "Grey Marram" captain --model ferries-model',
    },
    "Make a graph": {
        "import": "staff.csv --out graph",
        "extract": "wikidata family --out graph",
        "world": "family --entities 64 --out graph",
        "constraints": "graph",
    },
    "Make a dataset, and train on it": {
        "split": "graph --relation child --held-out 0.25 --out split",
        "explain": "split p05 child p00",
        "phrase": "split --style varied --out corpus.jsonl",
        "export": "split --format hf --out dataset",
        "finetune": f"corpus.jsonl --model {_LLM} --steps 500 --out model",
    },
    "Run a study": {
        "run": "quickstart",
        "recipes": "quickstart > mine.toml",
        "report": "before after",
        "audit": "train.tsv test.tsv",
        "scratch": "split --architecture gru --out untrained",
        "room": "--side 12 --out room",
    },
}
"""The commands, in their groups and their order."""


class _PlainFlags:
    """A flag takes no value, so its help shows no type."""

    def get_params(self, ctx: Any) -> list[Any]:
        parameters = super().get_params(ctx)  # type: ignore[misc]
        for parameter in parameters:
            if getattr(parameter, "is_flag", False):
                parameter.metavar = ""
        return parameters


class _Command(_PlainFlags, TyperCommand):
    pass


class _Group(_PlainFlags, TyperGroup):
    pass


class _Commands(_Group):
    def list_commands(self, ctx: Any) -> list[str]:
        return [name for group in _EXAMPLES.values() for name in group]


app = Typer(
    cls=_Commands, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
)
_PARTS = teaching, studies, importing, graphs, probing, training
for part in _PARTS:
    app.add_typer(part.app)
    for info in (*part.app.registered_commands, *part.app.registered_groups):
        name = info.name or getattr(info.callback, "__name__", "")
        for title in (title for title, group in _EXAMPLES.items() if name in group):
            info.rich_help_panel = title
            info.epilog = f"Example: entailed {name} {_EXAMPLES[title][name]}"
for each in (importing.extract, *(part.app for part in _PARTS)):
    for command in each.registered_commands:
        command.cls = _Command
    for subgroup in each.registered_groups:
        subgroup.cls = _Group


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
    """Does a model learn what its training facts entail? Start with `teach` or `run`."""


class _Notices(logging.Handler):
    """Shows each notice once, however many jobs give rise to it."""

    def __init__(self) -> None:
        super().__init__()
        self._shown: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        text = ("warning: " if record.levelno >= logging.WARNING else "") + record.getMessage()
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
        if not ended.code:
            _leave_process_group()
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


def _leave_process_group() -> None:
    """Only after success: it waits for the others, and they may be waiting for one that failed."""
    if "WORLD_SIZE" in os.environ and "torch" in sys.modules:
        distributed = sys.modules["torch"].distributed
        if distributed.is_initialized():
            distributed.destroy_process_group()


def _check_command(words: list[str]) -> None:
    known = [name for group in _EXAMPLES.values() for name in group]
    if words and not words[0].startswith("-") and words[0] not in (*known, "job"):
        raise unknown("command", words[0], known)


def _how_to_go_on(words: list[str]) -> str:
    if words[0] not in ("teach", "finetune", "run", "extract"):
        return "Nothing is half-written."
    flags = " and ".join(flag for flag in ("--force", "--refresh") if flag in words)
    return f"To resume, repeat the command{f' without {flags}' if flags else ''}."


def _fail(message: str, status: int) -> None:
    # From every process: the launcher may end the first before it has said why.
    print(f"error: {message}", file=sys.stderr)
    sys.exit(status)
