"""Writes commands.md and api.md from the code. A test fails if they are out of date."""

import inspect
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from typer.main import get_command

import entailed
from entailed.cli.app import app

_NOTICE = "<!-- docs/generate.py writes this page from the code. -->"


def _cell(text: str) -> str:
    return " ".join(text.split()).replace("|", "\\|").replace("<", "&lt;")


def _row(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        name = parameter.metavar or parameter.name.upper()
    else:
        name = " / ".join([*parameter.opts, *parameter.secondary_opts])
        name += "" if parameter.is_flag else f" {parameter.metavar or 'VALUE'}"
    is_shown = parameter.default not in (None, [], ()) and parameter.default is not False
    default = "required" if parameter.required else f"`{parameter.default}`" if is_shown else ""
    return f"| `{_cell(name)}` | {default} | {_cell(parameter.help or '')} |"


def _command(name: str, command: Any) -> Iterator[str]:
    yield f"## {name}\n\n{' '.join(command.help.split())}"
    if command.epilog:
        yield f"```sh\n{command.epilog.removeprefix('Example: ')}\n```"
    for own, each in getattr(command, "commands", {}).items():
        yield from _command(f"{name} {own}", each)
    if rows := [_row(each) for each in command.params if not each.hidden]:
        yield "\n".join(["| Argument | Default | Meaning |", "|---|---|---|", *rows])


def commands() -> Iterator[str]:
    yield f"# Commands\n\n{_NOTICE}"
    yield (
        "Each command shows the same with `--help`. The exit status is 0 when it is done, 2 for\n"
        "bad input, with one line that says why, and 1 when the disk or the memory is full.\n"
        "No output replaces other work without `--force`."
    )
    root: Any = get_command(app)
    for name in root.list_commands(None):
        yield from _command(name, root.commands[name])


def _signature(name: str, function: Any) -> str:
    own = inspect.signature(function).parameters.values()
    bare = inspect.Signature([each.replace(annotation=each.empty) for each in own])
    lines = textwrap.wrap(f"entailed.{name}{bare}", 92, subsequent_indent="    ")
    return "\n".join(lines)


def api() -> Iterator[str]:
    yield f"# Python reference\n\n{_NOTICE}"
    yield "[Python](python.md) has an example, and says what each function returns."
    for name in entailed.__all__:
        value = getattr(entailed, name)
        yield f"## {name}"
        if inspect.isfunction(value) or name == "ProbeCallback":
            yield f"```text\n{_signature(name, value)}\n```"
        yield inspect.getdoc(value) or ""


def pages() -> dict[str, str]:
    return {f"{page.__name__}.md": "\n\n".join(page()) + "\n" for page in (commands, api)}


if __name__ == "__main__":
    for name, text in pages().items():
        Path(__file__).with_name(name).write_text(text, "utf-8")
