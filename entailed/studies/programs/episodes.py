"""A task's episodes as tensors. Symbols are numbered by the symbolic tokenizer."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from entailed.studies.programs.settings import TaskSettings
from finetune.models.neo.codecs import Space
from finetune.models.scratch.untrained import word_tokenizer
from kg.common import files
from kg.common.errors import InputError
from phrasing.tokens.encoder import Encoder
from probes.programs.metrics import TestSet
from synthetic.monoids import monoid
from synthetic.programs import images
from synthetic.programs.arithmetic import Arithmetic
from synthetic.programs.family import Family
from synthetic.programs.grids import Grids
from synthetic.programs.states import States

_SETS = ("train", "validation", "id", "comp", "len")
_PRIMITIVE_PAIRS = 200


def fingerprint(task: TaskSettings) -> str:
    """`task.pictures`, with a folder given by what it holds."""
    if task.family != "image" or task.pictures in ("cifar10", "generated"):
        return task.pictures
    if not Path(task.pictures).is_dir():
        raise InputError(
            f'task.pictures: {task.pictures} is not a folder, "cifar10" or "generated"'
        )
    return files.digest([*map(files.digest_file, images.picture_files(Path(task.pictures)))])


class Task:
    def __init__(self, settings: TaskSettings, seed: int) -> None:
        self._settings, self._seed = settings, seed
        self.world, self.pictures = None, None
        self._family: Family
        if settings.family == "grid":
            self._family = Grids(settings.shapes, settings.colours, seed)
        elif settings.family == "arithmetic":
            self._family = Arithmetic(settings.digits, seed)
        elif settings.family == "image":
            pictures, self.pictures = images.load_pictures(settings.pictures, settings.side, seed)
            self._family = images.Images(pictures, seed)
        else:
            self.world = monoid(settings.world, settings.states, seed)
            self._family = States(self.world, seed)
        self.identity = settings.model_dump(exclude={"tests"})
        self.identity |= {"pictures": fingerprint(settings), "pictures_used": self.pictures}
        self._programs = self._family.programs(settings.alpha, seed)
        self.test_sets = [name for name in _SETS[2:] if self._programs[name]]
        symbols = self._family.symbols
        self.space = Space(self._family.shape, len(symbols))
        self._ids = np.arange(256, dtype=np.uint8)
        if symbols:
            ids = Encoder(word_tokenizer(symbols, symbolic=True)).encode(symbols)
            # Less the first token, the unknown word, which no observation holds.
            self._ids = (np.array(ids)[:, 0] - 1).astype(np.uint8 if len(ids) < 256 else np.int32)
        self.symbols = [symbols[at] for at in np.argsort(self._ids[: len(symbols)])]
        """By id."""
        self._made: dict[tuple[str, int], TestSet] = {}

    def _tensor(self, observed: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(self._ids[observed])

    def episodes(self, name: str, most: int | None = None) -> TestSet:
        count = self._settings.episodes if name == "train" else self._settings.tests
        count = most or count
        if (name, count) not in self._made:
            rng = np.random.default_rng([self._seed, 2, _SETS.index(name)])
            drawn: Any = self._family.episodes(self._programs[name], count, name, rng)
            names = [" ".join(program) for program in drawn.programs]
            self._made[name, count] = TestSet._make([*map(self._tensor, drawn[:4]), names])
        return self._made[name, count]

    def observations(self, count: int, rng: np.random.Generator) -> torch.Tensor:
        """For pretraining: single observations, of which no program is known."""
        if (drawn := self._family.observations(count, rng)) is not None:
            return self._tensor(drawn)
        train: Any = self.episodes("train")
        rows = rng.integers(len(train.programs), size=count)
        return torch.cat(
            [side[part] for side, part in zip(train, np.array_split(rows, 4), strict=False)]
        )

    def primitive_pairs(
        self, count: int | None = None, part: str = "comp"
    ) -> dict[str, tuple[torch.Tensor, torch.Tensor]]:
        rng, family = np.random.default_rng([self._seed, 3]), self._family
        count = count or _PRIMITIVE_PAIRS
        pairs = {p: family.pairs((p,), count, part, rng) for p in family.primitives}
        return {p: (self._tensor(x), self._tensor(y)) for p, (x, y) in pairs.items() if len(x)}
