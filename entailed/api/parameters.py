"""The parameters of a public function, from which its command and its reference page are made.

A parameter is declared once: in the function's signature, with its meaning under `Args` in the
docstring, or as an `option` of a table of settings that the function is `taking`.
"""

import functools
import inspect
import re
from collections.abc import Callable, Collection, Sequence
from numbers import Integral, Real
from types import UnionType
from typing import Any, NamedTuple, TypeVar, Union, cast, get_args, get_origin

import docstring_parser

from kg.common.errors import InputError
from kg.common.settings import Settings, flag_of

F = TypeVar("F", bound=Callable[..., Any])
REQUIRED = inspect.Parameter.empty
SHARED = {
    "seed": "The seed of every random choice.",
    "force": "Replace what is already at the output.",
    "revision": "The model's branch, tag or commit on the hub.",
    "trust_remote_code": "Run code that comes with the model.",
    "device": "cpu, cuda, cuda:N or mps: the fastest unless given.",
}
"""The meanings of parameters that are the same in every function."""


class Parameter(NamedTuple):
    name: str
    annotation: Any
    default: Any
    help: str
    is_positional: bool = False
    table: type[Settings] | None = None
    """The table of settings that declares it, if one does."""
    flag: str = ""
    metavar: str = ""


def taking(table: type[Settings], without: Collection[str] = ()) -> Callable[[F], F]:
    """Show a table's options in a function's signature, where it has `**options`."""
    options = [
        Parameter(
            name,
            field.annotation,
            () if field.default == [] else field.default,
            field.description,
            table=table,
            flag=flag_of(name, field),
            metavar=field.json_schema_extra["metavar"],  # type: ignore[index, arg-type]
        )
        for name, field in table.model_fields.items()
        if field.description and name not in without
    ]

    def decorate(function: Any) -> Any:
        signature, keyword = inspect.signature(function), inspect.Parameter.KEYWORD_ONLY
        *named, rest = signature.parameters.values()
        named += [
            inspect.Parameter(each.name, keyword, default=each.default, annotation=each.annotation)
            for each in options
        ]
        function.__signature__ = signature.replace(parameters=[*named, rest])
        function.options = [*getattr(function, "options", ()), *options]
        return function

    return decorate


def docstring_of(function: Callable[..., Any]) -> docstring_parser.Docstring:
    return docstring_parser.parse(inspect.getdoc(function) or "", docstring_parser.Style.GOOGLE)


def parameters_of(function: Callable[..., Any]) -> list[Parameter]:
    options = {each.name: each for each in getattr(function, "options", ())}
    meanings = SHARED | {
        each.arg_name: " ".join(str(each.description).split())
        for each in docstring_of(function).params
    }
    return [
        options.get(name)
        or Parameter(name, p.annotation, p.default, meanings[name], p.kind != p.KEYWORD_ONLY)
        for name, p in inspect.signature(function).parameters.items()
        if p.kind != p.VAR_KEYWORD
    ]


def checking_types(function: F) -> F:
    """Refuse an argument of the wrong type by its name. A table checks its own options."""
    signature = inspect.signature(function)
    options = {each.name for each in getattr(function, "options", ())}

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        for name, value in signature.bind(*arguments, **keywords).arguments.items():
            if signature.parameters[name].kind == inspect.Parameter.VAR_KEYWORD:
                continue
            wanted = signature.parameters[name].annotation
            if name not in options and not _fits(value, wanted):
                raise InputError(
                    f"{function.__name__}: {name} must be {type_name(wanted)}, "
                    f"not {type(value).__name__}"
                )
        return function(*arguments, **keywords)

    return cast(F, call)


def alternatives(annotation: Any) -> tuple[Any, ...]:
    return get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)


def _fits(value: Any, annotation: Any) -> bool:
    for kind in alternatives(annotation):
        origin = {int: Integral, float: Real}.get(kind) or get_origin(kind) or kind
        if kind is Any or (kind is bool and isinstance(value, Integral)):
            return True
        if origin is Sequence and isinstance(value, Collection) and not isinstance(value, str):
            return all(_fits(each, get_args(kind)[0]) for each in value)
        if origin is not Sequence and isinstance(value, origin):
            return True
    return False


def type_name(annotation: Any) -> str:
    """A type as the reference shows it, without modules."""
    text = " | ".join(map(inspect.formatannotation, alternatives(annotation)))
    text = re.sub(r"(\w+\.)+", "", text).replace("NoneType", "None")
    return text.replace("str | PathLike[str]", "path")
