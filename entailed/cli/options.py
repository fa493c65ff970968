"""A command's options, made from the parameters of the function that it calls."""

import inspect
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

from typer import Argument, Option

from entailed.api.parameters import (
    REQUIRED,
    SHARED,
    Parameter,
    alternatives,
    docstring_of,
    parameters_of,
)
from kg.common.settings import Settings, parse_pairs, split_pairs, validate
from kg.settings import FileSettings

Force = Annotated[bool, Option("--force", help=SHARED["force"])]
Overrides = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Any other setting. Repeatable.")
]
SOURCES = "FILE...|GRAPH|SPLIT"
_FLAGS = {
    "constraints": ["--constraint"],
    "offices": ["--office"],
    "relations": ["--relation"],
    "wordings": ["--wording"],
    "world.entities": ["--entities", "--states"],
}
"""Those that are not spelt as their parameters. A repeatable flag is in the singular."""
_METAVARS = {
    **dict.fromkeys(("templates", "questions", "labels", "valid"), "FILE"),
    **dict.fromkeys(("set", "slurm"), "KEY=VALUE"),
    **dict.fromkeys(("check", "graph"), "GRAPH"),
    **dict.fromkeys(("root", "offices"), "QID"),
    "model": "NAME_OR_DIR",
    "out": "PATH",
    "endpoint": "URL",
}
_READING = "Reading a file, as `import` does"


def of(
    function: Callable[..., Any],
    *metavars: str,
    without: Collection[str] = (),
    optional: Collection[str] = (),
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command the parameters of a public function. It takes them as `**given`.

    `metavars` show the positional ones, and one that has "..." takes several values. An option
    that is left at its default is not passed on.
    """
    parameters = [
        each._replace(default=None) if each.name in optional else each
        for each in parameters_of(function)
        if each.name not in without
    ]

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        *own, _ = inspect.signature(command).parameters.values()
        shown = iter(metavars)
        made = [
            _argument(each, next(shown, "")) if each.is_positional else _option(each, function)
            for each in parameters
        ]
        made += [each.replace(kind=each.KEYWORD_ONLY) for each in own]

        def call(**values: Any) -> None:
            for each in parameters:
                value = values.pop(each.name)
                if value not in (None, [], each.default):
                    values[each.name] = _parsed(each.name, value)
            command(**values)

        call.__name__ = command.__name__
        call.__doc__ = command.__doc__ or docstring_of(function).short_description
        call.__annotations__ = {each.name: each.annotation for each in made}
        call.__signature__ = inspect.Signature(made)  # type: ignore[attr-defined]
        return call

    return decorate


def _argument(parameter: Parameter, metavar: str) -> inspect.Parameter:
    kind = list[str] if "..." in metavar else str
    return _declared(parameter, kind, Argument(metavar=metavar or None, help=parameter.help))


def _option(parameter: Parameter, function: Callable[..., Any]) -> inspect.Parameter:
    name, kind = parameter.name, _typed_as(parameter.annotation)
    flags = _FLAGS.get(f"{function.__name__}.{name}") or _FLAGS.get(name)
    flags = flags or [parameter.flag or "--" + name.replace("_", "-")]
    if kind is bool and parameter.default is None:
        flags = [f"--{name}/--no-{name}"]
    option = Option(
        *flags,
        metavar=parameter.metavar or _METAVARS.get(name),
        help=parameter.help + (" Repeatable." if get_origin(kind) and name != "columns" else ""),
        rich_help_panel=_READING if parameter.table is FileSettings else None,
        min=0 if name == "seed" else None,
    )
    return _declared(parameter, kind, option)


def _declared(parameter: Parameter, kind: Any, declaration: Any) -> inspect.Parameter:
    default = None if parameter.default == () else parameter.default
    kind = kind if default is REQUIRED else kind | None
    hint: Any = Annotated[kind, declaration]
    keyword = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(parameter.name, keyword, default=default, annotation=hint)


def _typed_as(annotation: Any) -> Any:
    """What a command line gives for a Python type. Anything that is no number or list is text."""
    kinds = alternatives(annotation)
    for kind in kinds:
        if get_origin(kind) in (Sequence, list, tuple, Mapping, dict):
            return list[int] if get_args(kind) == (int,) else list[str]
    return next((kind for kind in kinds if kind in (bool, int, float)), str)


def _parsed(name: str, value: Any) -> Any:
    if name == "columns":
        return ",".join(value)
    if name == "map":
        return split_pairs(value, "--map")
    return parse_pairs(value, f"--{name}") if name in ("set", "slurm") else value


def with_overrides(
    given: dict[str, Any], overrides: list[str] | None, table: type[Settings], prefix: str
) -> dict[str, Any]:
    """Add the keys of `--set`, which may have their table's `prefix`, as in a recipe."""
    settings = {k.removeprefix(prefix): v for k, v in parse_pairs(overrides or ()).items()}
    flags = {key: value for key, value in given.items() if key in table.model_fields}
    validate(table, flags | settings, "settings")
    return given | settings


def prepare_libraries() -> None:
    """Call before torch loads. Leaves the terminal to our progress bars, and to downloads'."""
    if Path("/sys/kernel/mm/transparent_hugepage").is_dir():
        # Each pass allocates its logits afresh; in small pages that takes a quarter of its time.
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    # In bf16 a CPU keeps a kernel for each shape that it meets: a gigabyte, at the usual 1,024.
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(name, "96")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    os.environ.setdefault("HF_DATASETS_DISABLE_PROGRESS_BARS", "1")
    from huggingface_hub.utils import enable_progress_bars
    from transformers.utils.logging import disable_progress_bar

    disable_progress_bar()
    if os.isatty(2) and "HF_HUB_DISABLE_PROGRESS_BARS" not in os.environ:
        enable_progress_bars()
