"""Reading a recipe, and resolving its parents, overrides and sweeps into each arm's settings."""

import itertools
import json
import math
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike, fspath
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from entailed.runs.kind import Flat, Kind
from kg.common import files
from kg.common.errors import InputError, unknown
from kg.common.settings import Settings, flatten, keys_of, validate
from phrasing.sentences.template_files import is_template

MAX_JOBS = 1000
_SMALL = "-small"
_FOLDER = Path(__file__).with_name("recipes")
KindOf = Callable[[Mapping[str, Any], object], Kind]


class StudySettings(Settings):
    description: str = ""
    seeds: list[Annotated[int, Field(ge=0)]] = Field(default=[0, 1, 2], min_length=1)


class Arm(NamedTuple):
    name: str
    """With the values that a sweep gave it, as in `compositional,lr=0.001`."""
    settings: Any


@dataclass(frozen=True)
class Recipe:
    name: str
    kind: Kind
    description: str
    seeds: list[int]
    arms: list[Arm]
    swept: list[str]
    usual_size: int | None
    """The entities that the recipe's own graph has, where the user gave another."""
    defaults: Flat
    """Those that a run began with, of the keys whose default has changed since."""


def shipped() -> dict[str, Path]:
    """A file with two sizes is the recipes NAME and NAME-small."""
    found = {}
    for path in sorted(_FOLDER.glob("*.toml"), key=lambda path: path.stem):
        found[path.stem] = path
        if _has_sizes(path):
            found[path.stem + _SMALL] = path
    return found


def _has_sizes(path: Path) -> bool:
    return path.parent == _FOLDER and "[small]" in files.read_text(path).splitlines()


def _layers(recipe: files.PathLike, path: Path) -> list[dict[str, Any]]:
    """A file's table or, if it has two sizes, what they share and then the one that is named."""
    table = files.read_toml(path)
    if not _has_sizes(path):
        return [table]
    shared = {key: value for key, value in table.items() if key not in ("small", "large")}
    return [shared, table["small" if str(recipe) == path.stem + _SMALL else "large"]]


@contextmanager
def naming_keys(kind: Kind) -> Iterator[None]:
    """The stages name their own commands' flags, and `run` takes those as a recipe's keys."""
    keys = {"--" + key.split(".")[1].replace("_", "-"): key for key in keys_of(kind.settings)}
    keys |= {flag.removesuffix("s"): key for flag, key in keys.items()} | keys
    keys |= {"--remedy": "phrase.remedies", "--model": "model.name", "--states": "graph.entities"}
    try:
        yield
    except InputError as error:
        message = re.sub(
            r"(?<![\w-])--[a-z-]+", lambda flag: keys.get(flag[0], flag[0]), str(error)
        )
        raise InputError(re.sub(r"\bpass (?=[a-z]+\.[a-z])", "set ", message)) from error


def locate(recipe: files.PathLike, folder: Path = Path(), where: object = None) -> Path:
    if str(recipe) in shipped():
        return shipped()[str(recipe)]
    if Path(recipe).suffix != ".toml" and not (folder / recipe).is_file():
        raise unknown("recipe", str(recipe), shipped(), where)
    return folder / recipe


class Study:
    """A recipe with all that it extends, as flat tables of dotted keys."""

    def __init__(
        self, recipe: files.PathLike, kind_of: KindOf, table: dict[str, Any] | None = None
    ) -> None:
        """With a `table`, the recipe is that, and no file is read for it."""
        self.name, self.path = Path(recipe).stem, locate(recipe)
        layers = _layers(recipe, self.path) if table is None else [table]
        self._chain = list(_with_parents(self.path, layers, ()))
        self.kind = kind_of({k: v for _, table in self._chain for k, v in table.items()}, self.path)
        self.about: Flat = {}
        self.base: Flat = {}
        self.sweep: Flat = {}
        self.arms: dict[str, Flat] = {}
        for path, table in self._chain:
            for name in _names(table, "drop", path):
                self._drop(name, path)
            own = {k: v for k, v in table.items() if k not in ("study", "extends", "drop")}
            self._update(own, path.parent, path)

    def _drop(self, name: str, where: Path) -> None:
        tables = {"": self.base, "sweep.": self.sweep, "arms.": self.arms}
        found = [
            (t, key)
            for prefix, t in tables.items()
            for key in t
            if f"{prefix}{key}.".startswith(f"{name}.")
        ]
        if not found:
            raise InputError(f"{where}: drop: what it extends has no {name}")
        for table, key in found:
            del table[key]

    def _update(self, table: Mapping[str, Any], folder: Path, where: object) -> None:
        """Lay a table over what is there. Its relative paths start at `folder`."""
        if isinstance(table.get("arms"), Mapping):
            for name in table["arms"]:
                self._arm(name, where)
        base, sweep = {}, {}
        arms: dict[str, Flat] = {}
        for dotted, value in flatten(table).items():
            section, _, rest = dotted.partition(".")
            value = fspath(value) if isinstance(value, PathLike) else value
            if dotted in StudySettings.model_fields:
                self.about[dotted] = [value] if dotted == "seeds" and type(value) is int else value
            elif section == "arms" and "." in rest:
                name, _, rest = rest.partition(".")
                key = self._full_key(rest, where)
                arms.setdefault(name, {})[key] = self._anchored(key, value, folder)
            elif section == "sweep" and rest:
                if not isinstance(value, list) or not value:
                    raise InputError(f"{where}: {dotted} must list the values to try")
                key = self._full_key(rest, where)
                sweep[key] = [self._anchored(key, each, folder) for each in value]
            else:
                key = self._full_key(dotted, where)
                base[key] = self._anchored(key, value, folder)
        self.base = self.kind.overlay(self.base, base)
        self.sweep = {key: v for key, v in self.sweep.items() if key not in base} | sweep
        for name, own in arms.items():
            self.arms[name] = self.kind.overlay(self._arm(name, where), own)

    def _arm(self, name: str, where: object) -> Flat:
        if not re.fullmatch(r"[A-Za-z0-9][\w-]*", name):
            raise InputError(f"{where}: the arm name {name!r} must be letters, digits, - and _")
        return self.arms.setdefault(name, {})

    def _full_key(self, key: str, where: object) -> str:
        """A key with its table, which may be left off where only one table has the key."""
        keys, meant = keys_of(self.kind.settings), self.kind.short.get(key, key)
        matches = [full for full in keys if meant in (full, full.split(".")[1])]
        if len(matches) > 1:
            raise InputError(f"{where}: {key} could be {' or '.join(matches)}")
        if not matches:
            known = keys if "." in key else [full.split(".")[1] for full in keys]
            raise unknown("key", key, [*known, *StudySettings.model_fields, "extends"], where)
        return matches[0]

    def _anchored(self, key: str, value: Any, folder: Path) -> Any:
        if not isinstance(value, str) or is_template(value):
            return value
        if key in self.kind.files:
            is_path = value not in self.kind.files[key] or (folder / value).is_file()
        else:
            is_path = key in self.kind.folders and (folder / value).is_dir()
        return str((folder / Path(value).expanduser()).resolve()) if is_path else value

    def resolve(
        self,
        graph: Path | None,
        overrides: Mapping[str, Any],
        max_jobs: int = MAX_JOBS,
        defaults: Flat | None = None,
    ) -> Recipe:
        kind, usual_size = self.kind, self.base.get("graph.entities") if graph else None
        if graph:
            kind.use_graph(self.base, self.arms, self.sweep, graph)
        self._update(overrides, Path.cwd(), "--set")
        defaults = {k: v for k, v in (defaults or {}).items() if k in keys_of(kind.settings)}
        self.base = kind.overlay(defaults, self.base)
        about = validate(StudySettings, self.about, self.path)
        if len(set(about.seeds)) < len(about.seeds):
            raise InputError(f"{self.path}: seeds = {about.seeds} repeats a seed")
        if not (listed := kind.arms(self.arms)):
            raise InputError(f"{self.path}: needs at least one [arms.NAME] table")
        sweeps = {
            name: {key: values for key, values in self.sweep.items() if kind.is_swept(key, own)}
            for name, own in listed.items()
        }
        points = sum(math.prod(map(len, sweep.values())) for sweep in sweeps.values())
        if (jobs := points * len(about.seeds)) > max_jobs:
            raise InputError(
                f"{self.path}: its arms, sweeps and seeds make {jobs:,} jobs, over the limit of "
                f"{max_jobs:,}; try fewer values, or raise --max-jobs"
            )
        arms = [
            self._at(name, dict(zip(sweep, values, strict=True)), listed[name])
            for name, sweep in sweeps.items()
            for values in itertools.product(*sweep.values())
        ]
        if len({arm.name.lower() for arm in arms}) < len(arms):
            raise InputError(f"{self.path}: two arms have one name; does a sweep repeat a value?")
        name, swept = self.name, list(self.sweep)
        return Recipe(name, kind, about.description, about.seeds, arms, swept, usual_size, defaults)

    def _at(self, name: str, point: Flat, own: Flat) -> Arm:
        where = f"{self.path}, arm {name}"
        label = name + "".join(f",{key.split('.')[1]}={value}" for key, value in point.items())
        flat = self.kind.combine(name, self.base, point, own, where)
        return Arm(label, self.settings(flat, where))

    def settings(self, flat: Flat, where: str) -> Any:
        tables: dict[str, Flat] = {table: {} for table in self.kind.settings.model_fields}
        for dotted, value in flat.items():
            table, key = dotted.split(".")
            tables[table][key] = value
        return validate(self.kind.settings, tables, where)

    def as_one_file(self) -> str:
        """With nothing left to extend. Each table keeps the last comment that stood above it."""
        texts = [files.read_text(path) for path, _ in self._chain]
        if len(texts) == 1:
            return texts[0]
        above = re.findall(
            r"(?m)((?:^#.*\n)+)(?:\[(?:small\.|large\.)?(.+)\]$|([\w-]+) = \{)", "\n".join(texts)
        )
        comments = {table or f"arms.{arm}": comment for comment, table, arm in above}
        tables: dict[str, Flat] = {"": {**self.about, "study": self.kind.job.study}}
        for dotted in (key for key in keys_of(self.kind.settings) if key in self.base):
            tables.setdefault(dotted.split(".")[0], {})[dotted.split(".")[1]] = self.base[dotted]
        tables |= {"sweep": self.sweep} if self.sweep else {}
        tables |= {f"arms.{name}": own for name, own in self.arms.items()}
        return "\n".join(
            (f"{comments.get(name, '')}[{name}]\n" if name else "")
            + "".join(f"{k} = {json.dumps(v, ensure_ascii=False)}\n" for k, v in table.items())
            for name, table in tables.items()
        )


def _with_parents(
    path: Path, layers: list[dict[str, Any]], children: tuple[Any, ...]
) -> Iterator[tuple[Path, dict[str, Any]]]:
    if (path.resolve(), layers) in children or len(children) > files.MAX_DEPTH:
        raise InputError(f"{path}: extends itself")
    for table in layers:
        for name in _names(table, "extends", path):
            parent = locate(name, path.parent, path)
            own = _layers(name, parent)
            yield from _with_parents(parent, own, (*children, (path.resolve(), layers)))
        yield path, table


def _names(table: Mapping[str, Any], key: str, where: Path) -> list[str]:
    names = [given] if isinstance(given := table.get(key, []), str) else given
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise InputError(f"{where}: {key} must be a name, or a list of names")
    return names
