"""Writes commands.md and api.md from the code. A test fails if they are out of date."""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from typer.main import get_command

import entailed
from entailed.api.parameters import (
    REQUIRED,
    SHARED,
    Parameter,
    docstring_of,
    parameters_of,
    type_name,
)
from entailed.cli.app import app
from kg.settings import FileSettings

_NOTICE = "<!-- docs/generate.py writes this page from the code. -->"


def _usage(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        return str(parameter.metavar or parameter.name.upper())
    name = "|".join([*parameter.opts, *parameter.secondary_opts])
    return name if parameter.is_flag else f"{name}={parameter.metavar or 'VALUE'}"


def _command(name: str, command: Any) -> Iterator[str]:
    if commands := getattr(command, "commands", {}):
        for own, each in commands.items():
            yield from _command(f"{name} {own}", each)
        return
    yield f"## {name}\n\n{' '.join(command.help.split())}"
    yield f"```sh\n{command.epilog.removeprefix('Example: ')}\n```"
    shown = [each for each in command.params if not each.hidden]
    reading = [each for each in shown if each.rich_help_panel and name != "import"]
    flags = [f"`{_usage(each)}`" for each in shown if each not in reading]
    flags += ["the options of [`import`](#import)"] if reading else []
    function = {"import": "import_graph"}.get(name, name.replace(" ", "_"))
    link = f" ([meanings](api.md#{function}))" if function in entailed.__all__ else ""
    yield f"It takes {', '.join(flags)}{link}."


def commands() -> Iterator[str]:
    yield f"# Commands\n\n{_NOTICE}"
    yield (
        "`--help` explains each command's flags, as does the [Python reference](api.md), whose\n"
        "parameters are named alike. The exit status is 0 when a command is done, 2 for bad\n"
        "input, with one line that says why, and 1 when the disk or the memory is full."
    )
    root: Any = get_command(app)
    for name in root.list_commands(None):
        yield from _command(name, root.commands[name])


def _function(name: str, function: Any) -> Iterator[str]:
    doc, parameters = docstring_of(function), parameters_of(function)
    positional = ", ".join(each.name for each in parameters if each.is_positional)
    keywords = "..." if any(not each.is_positional for each in parameters) else ""
    yield f"`entailed.{name}({', '.join(filter(None, [positional, keywords]))})`"
    yield from filter(None, [doc.short_description, doc.long_description])
    for example in doc.examples:
        yield f"```python\n{example.description}\n```"
    is_reading = name != "import_graph" and any(p.table is FileSettings for p in parameters)
    yield "\n".join(
        _item(each)
        for each in parameters
        if not (is_reading and each.table is FileSettings) and each.help != SHARED.get(each.name)
    )
    more = [f"`{each.name}`" for each in parameters if each.help == SHARED.get(each.name)]
    more += ["the options of [`import_graph`](#import_graph)"] * is_reading
    more += [
        re.sub(r"docs/([\w-]+)\.md", r"[\1](\1.md)", each.description.rstrip(".").lower())
        for each in doc.params
        if each.arg_name.startswith("**")
    ]
    if more:
        yield f"It also takes {', '.join(more)}."
    if doc.returns:
        yield f"**Returns.** {' '.join(doc.returns.description.split())}"


def _item(parameter: Parameter) -> str:
    kind = type_name(parameter.annotation).replace(" | ", "|")
    default = "" if parameter.default is REQUIRED else f"={parameter.default!r}"
    meaning = " ".join(parameter.help.split()).replace("<", "&lt;")
    return f"- `{parameter.name}: {kind}{default}`: {meaning}"


def api() -> Iterator[str]:
    yield f"# Python reference\n\n{_NOTICE}"
    yield "[Python](python.md) has a whole example. These parameters mean the same everywhere:"
    yield "\n".join(f"- `{name}`: {meaning}" for name, meaning in SHARED.items())
    for name in sorted(entailed.__all__, key=lambda name: (name[0].isupper(), name)):
        value = getattr(entailed, name)
        yield f"## {name}"
        if inspect.isfunction(value) or name == "ProbeCallback":
            yield from _function(name, value)
        else:
            yield inspect.getdoc(value) or ""


def pages() -> dict[str, str]:
    return {
        f"{page.__name__}.md": "\n\n".join(filter(None, page())) + "\n" for page in (commands, api)
    }


if __name__ == "__main__":
    for name, text in pages().items():
        Path(__file__).with_name(name).write_text(text, "utf-8")
