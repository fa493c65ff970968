"""Tables of settings: strict validation, KEY=VALUE overrides, and comparison with a stored copy."""

import tomllib
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from kg.common import files
from kg.common.errors import InputError, unknown


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)


S = TypeVar("S", bound=Settings)


def as_list(value: object) -> object:
    """`--set keep=[a,b]` arrives as text, since a shell strips the quotes that TOML needs."""
    if isinstance(value, str):
        return [part.strip() for part in value.strip("[]").split(",")]
    return value


Texts = Annotated[list[str], BeforeValidator(as_list)]


def option(default: Any, help: str, flag: str = "", metavar: str = "", **limits: Any) -> Any:
    """A key that is also a function's argument and a command's flag."""
    extra: dict[str, Any] = {"flag": flag, "metavar": metavar}
    return Field(default=default, description=help, json_schema_extra=extra, **limits)


def flag_of(name: str, field: Any) -> str:
    """How a key that `option` made is spelt on the command line."""
    return field.json_schema_extra["flag"] or "--" + name.replace("_", "-")


def keys_of(kind: type[Settings]) -> list[str]:
    """Every key, dotted where tables nest."""
    keys = []
    for name, field in kind.model_fields.items():
        inner = field.annotation
        if isinstance(inner, type) and issubclass(inner, Settings):
            keys += [f"{name}.{key}" for key in keys_of(inner)]
        else:
            keys.append(name)
    return keys


def validate(kind: type[S], values: Mapping[str, Any], where: object, strict: bool = True) -> S:
    try:
        return kind.model_validate(dict(values), strict=strict)
    except ValidationError as errors:
        error = errors.errors()[0]
        key = ".".join(map(str, error["loc"]))
        if error["type"] == "extra_forbidden":
            raise unknown("key", key, keys_of(kind), where) from None
        cause = error["msg"].removeprefix("Value error, ").replace("Input should", "should")
        if error["type"] == "value_error":
            raise InputError(f"{where}: {cause}") from None
        raise InputError(f"{where}: {key} = {error['input']!r}: {cause}") from None


def split_pairs(pairs: Iterable[str], flag: str) -> dict[str, str]:
    values: dict[str, str] = {}
    for pair in pairs:
        key, sign, value = (part.strip() for part in pair.partition("="))
        if not key or not sign:
            raise InputError(f"{flag} {pair}: expected KEY=VALUE")
        if values.setdefault(key, value) != value:
            raise InputError(f"{flag}: {key} is given two values")
    return values


def parse_pairs(pairs: Iterable[str], flag: str = "--set") -> dict[str, Any]:
    """`KEY=VALUE` strings. A value is read as TOML, or else taken as text."""
    values = {}
    for key, text in split_pairs(pairs, flag).items():
        try:
            files.check_depth(table := tomllib.loads(f"value = {text}"))
            values[key] = table["value"]
        except RecursionError:
            raise InputError(f"{flag} {key}: is nested too deeply") from None
        except ValueError:
            values[key] = {"none": None, "true": True, "false": False}.get(text.lower(), text)
    return values


def flatten(table: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    flat = {}
    for key, value in table.items():
        if isinstance(value, Mapping):
            flat.update(flatten(value, f"{prefix}{key}."))
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def defaults_of(kind: type[Settings]) -> dict[str, Any]:
    """The default of every key that has one, in tables as `model_dump` gives them."""
    found = {}
    for name, field in kind.model_fields.items():
        inner = field.annotation
        if isinstance(inner, type) and issubclass(inner, Settings):
            found[name] = defaults_of(inner)
        elif not field.is_required():
            found[name] = field.get_default(call_default_factory=True)
    return found


def check_unchanged(
    stored: Mapping[str, Any],
    wanted: Mapping[str, Any],
    kind: type[Settings],
    where: object,
    advice: str = "",
) -> None:
    """Refuse to continue work that was begun with other settings.

    A key that was added to `kind` after the work began had its default.
    """
    old, new = flatten(stored), flatten(wanted)
    old = {key: value for key, value in flatten(defaults_of(kind)).items() if key in new} | old
    for key in {**new, **old}:
        if old.get(key) != new.get(key):
            raise InputError(
                f"{where}: was started with {key} = {old.get(key)!r}, not {new.get(key)!r}; "
                f"{advice}choose another --out, or pass --force to start again"
            )
