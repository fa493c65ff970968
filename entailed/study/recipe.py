"""Reading a recipe, and resolving its overrides and sweeps into the settings of each arm."""

import itertools
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from entailed.study.config import TRAINING_TABLES, ArmSettings, StudySettings
from entailed.study.kinds import Kind, kind_of
from kg import files
from kg.errors import InputError, unknown
from kg.settings import Settings, flatten, keys_of, validate
from phrasing.templates import BUILT_IN, STYLES
from probes.settings import SHIPPED

MAX_JOBS = 1000
_FOLDER = Path(__file__).with_name("recipes")
# Keys that name a file, or else one of these.
_BUILT_IN = {
    "phrase.templates": BUILT_IN,
    "probe.reworded": BUILT_IN,
    "probe.general_text": (SHIPPED,),
}
_PATHS = ("graph.path", "phrase.corpus", "phrase.function", *_BUILT_IN)
_SOURCES = ("graph.path", "graph.world", "graph.wikidata", "graph.room")
# Keys that shape one source of graphs only.
_SHAPING = {
    **dict.fromkeys(("graph.children", "graph.period", "graph.beta"), "graph.world"),
    **dict.fromkeys(("graph.side", "graph.scene"), "graph.room"),
    **dict.fromkeys(("graph.root", "graph.offices"), "graph.wikidata"),
}
# Setting one key of a group unsets the others.
_ALTERNATIVES = (
    ("train.steps", "train.tokens"),
    ("split.held_out", "split.derived"),
    ("phrase.style", "phrase.function", "phrase.corpus"),
    _SOURCES,
    ("model.name", "model.architecture"),
    ("train.tie", "train.untie"),
)

Flat = dict[str, Any]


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
    usual_size: int | None
    """The entities that the recipe's own graph has, where the user gave another."""


def shipped() -> dict[str, Path]:
    paths = sorted(_FOLDER.glob("*.toml"), key=lambda path: (path.stem != "quickstart", path.stem))
    return {path.stem: path for path in paths}


def locate(recipe: files.PathLike) -> Path:
    if str(recipe) in shipped():
        return shipped()[str(recipe)]
    if Path(recipe).suffix != ".toml" and not Path(recipe).is_file():
        raise unknown("recipe", str(recipe), shipped())
    return Path(recipe)


def load(
    recipe: files.PathLike,
    graph: Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    max_jobs: int = MAX_JOBS,
) -> Recipe:
    path = locate(recipe)
    table = files.read_toml(path)
    study = _Study(kind := kind_of(table, path))
    study.update({key: table[key] for key in table if key != "study"}, path.parent, path)
    usual_size = None
    if graph is not None:
        if kind.settings is not ArmSettings:
            raise InputError(f"--graph: {path.stem} is not a study of a graph's facts")
        usual_size = study.base.get("graph.entities")
        study.use_graph(graph)
    study.update(overrides or {}, Path.cwd(), "--set")
    about = validate(StudySettings, study.about, path)
    if len(set(about.seeds)) < len(about.seeds):
        raise InputError(f"{path}: seeds = {about.seeds} repeats a seed")
    arms = study.resolve(path, max_jobs // len(about.seeds), max_jobs)
    return Recipe(path.stem, kind, about.description, about.seeds, arms, usual_size)


class _Study:
    """A recipe as flat tables of dotted keys."""

    def __init__(self, kind: Kind) -> None:
        self.kind = kind
        self.about: Flat = {}
        self.base: Flat = {}
        self.sweep: Flat = {}
        self.arms: dict[str, Flat] = {}
        self.own_graph = False

    def update(self, table: Mapping[str, Any], folder: Path, where: object) -> None:
        """Lay a table over what is there. Its relative paths start at `folder`."""
        if isinstance(table.get("arms"), Mapping):
            for name in table["arms"]:
                self._arm(name, where)
        base, sweep = {}, {}
        arms: dict[str, Flat] = {}
        for dotted, value in flatten(table).items():
            section, _, rest = dotted.partition(".")
            if dotted in StudySettings.model_fields:
                self.about[dotted] = [value] if dotted == "seeds" and type(value) is int else value
            elif section == "arms" and "." in rest:
                name, _, rest = rest.partition(".")
                key = _full_key(self.kind, rest, where)
                arms.setdefault(name, {})[key] = _anchored(key, value, folder)
            elif section == "sweep" and rest:
                if not isinstance(value, list) or not value:
                    raise InputError(f"{where}: {dotted} must list the values to try")
                key = _full_key(self.kind, rest, where)
                sweep[key] = [_anchored(key, each, folder) for each in value]
            else:
                key = _full_key(self.kind, dotted, where)
                base[key] = _anchored(key, value, folder)
        self.base = _overlay(self.base, base)
        self.sweep = {key: v for key, v in self.sweep.items() if key not in base} | sweep
        for name, own in arms.items():
            self.arms[name] = _overlay(self._arm(name, where), own)

    def use_graph(self, path: Path) -> None:
        """In place of every graph that the recipe names. An arm that only sizes one still does."""
        for table in (self.base, *self.arms.values()):
            if table is self.base or table.keys() & set(_SOURCES):
                for key in [key for key in table if key.startswith("graph.")]:
                    del table[key]
        self.base["graph.path"] = str(path.resolve())
        self.own_graph = True

    def _arm(self, name: str, where: object) -> Flat:
        if not re.fullmatch(r"[A-Za-z0-9][\w-]*", name):
            raise InputError(f"{where}: the arm name {name!r} must be letters, digits, - and _")
        return self.arms.setdefault(name, {})

    def resolve(self, where: Path, most_arms: int, max_jobs: int) -> list[Arm]:
        of_facts = self.kind.settings is ArmSettings
        arms = {"untrained": {}, **self.arms} if of_facts else self.arms
        if len(arms) == 1 and of_facts:
            arms |= {style: {} for style in STYLES}
        if not arms:
            raise InputError(f"{where}: needs at least one [arms.NAME] table")
        resolved: list[Arm] = []
        for name, own in arms.items():
            implied: Flat = {"phrase.style": name} if of_facts and name in STYLES else {}
            if of_facts and name == "untrained":
                own = _overlay(own, {"train.steps": 0})
            trains = own.get("train.steps") != 0
            swept = [key for key in self.sweep if key not in own and (trains or _probed(key))]
            if len(resolved) + math.prod(len(self.sweep[key]) for key in swept) > most_arms:
                raise InputError(
                    f"{where}: its arms, sweeps and seeds make over {max_jobs:,} jobs; "
                    "try fewer values, or raise --max-jobs"
                )
            for values in itertools.product(*(self.sweep[key] for key in swept)):
                point = dict(zip(swept, values, strict=True))
                flat = _overlay(_overlay(_overlay(self.base, implied), point), own)
                self._check_varied(flat, point, own, where)
                label = name + "".join(f",{k.split('.')[1]}={v}" for k, v in point.items())
                resolved.append(Arm(label, _settings(self.kind, flat, f"{where}, arm {name}")))
        if len({arm.name.lower() for arm in resolved}) < len(resolved):
            raise InputError(f"{where}: two arms have one name; does a sweep repeat a value?")
        return resolved

    def _check_varied(self, flat: Flat, point: Flat, own: Flat, where: Path) -> None:
        """Arms must not differ in name by a key that their graph ignores, or that replaces it."""
        for key in (*point, *own):
            source = _SHAPING.get(key)
            ignored = source and not flat.get(source)
            if flat.get(key) is None:
                continue
            if ignored or (self.own_graph and key in _SOURCES and key in point):
                raise InputError(
                    f"{where}: varies {key}, which does nothing to the graph that is given; "
                    f"end that with --set {'' if key in point else 'arms.NAME.'}{key}=none"
                )


def _probed(key: str) -> bool:
    """Whether a key matters to a model that is not trained."""
    return key == "phrase.templates" or not key.startswith(TRAINING_TABLES)


def _full_key(kind: Kind, key: str, where: object) -> str:
    """A key with its table, which may be left off where only one table has the key."""
    keys = keys_of(kind.settings)
    matches = [full for full in keys if kind.short.get(key, key) in (full, full.split(".")[1])]
    if len(matches) > 1:
        raise InputError(f"{where}: {key} could be {' or '.join(matches)}")
    if not matches:
        known = keys if "." in key else [full.split(".")[1] for full in keys]
        raise unknown("key", key, [*known, *StudySettings.model_fields], where)
    return matches[0]


def _anchored(key: str, value: Any, folder: Path) -> Any:
    if value in _BUILT_IN.get(key, ()) and not (folder / value).is_file():
        return value
    if isinstance(value, str) and (
        key in _PATHS
        or (key in ("model.name", "task.pictures", "graph.room") and (folder / value).is_dir())
    ):
        return str((folder / Path(value).expanduser()).resolve())
    return value


def _overlay(under: Flat, over: Flat) -> Flat:
    chosen = {key for key, value in over.items() if value is not None and value is not False}
    replaced = {key for group in _ALTERNATIVES if chosen.intersection(group) for key in group}
    return {key: value for key, value in under.items() if key not in replaced} | over


def _settings(kind: Kind, flat: Flat, where: str) -> Settings:
    tables: dict[str, Flat] = {table: {} for table in kind.settings.model_fields}
    for dotted, value in flat.items():
        table, key = dotted.split(".")
        tables.setdefault(table, {})[key] = value
    settings = validate(kind.settings, tables, where)
    if not isinstance(settings, ArmSettings):
        return settings
    phrase = settings.phrase
    if settings.trains and sum(map(bool, (phrase.style, phrase.function, phrase.corpus))) != 1:
        raise InputError(f"{where}: needs one of phrase.style, phrase.function or phrase.corpus")
    return settings
