"""Can a NEO recipe's executor learn the primitives, when it is told which one each pair shows?

It gets the recipe's codec, rates and batches, and one fixed code for each primitive. If it fails
here, NEO cannot succeed.
"""

import argparse
from typing import Any

import numpy as np
import torch

from entailed.runs.recipe import Study
from entailed.studies.kinds import kind_of
from entailed.studies.programs.episodes import Task
from finetune.models.neo.batches import codec_batches
from finetune.models.neo.codecs import Codec
from finetune.models.neo.model import Neo
from finetune.objectives.own_loss import Arrays
from finetune.small_trainer import adapt_briefly, seeded
from kg.common.settings import parse_pairs
from probes.programs.metrics import every_code, score


class Labelled(Neo):
    def forward(self, x: Any, y: Any, code: Any) -> Any:
        ends = self.executor(self.codec.encode(x), self.quantizer.codes.detach()[code])
        return {"loss": self.miss(ends, y, self.codec.encode(y)).sum()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    given = parser.parse_args()
    recipe = Study(given.recipe, kind_of).resolve(None, parse_pairs(given.set))
    settings, seed = recipe.arms[0].settings, given.seed

    task = Task(settings.task, seed)
    codec = seeded(seed, lambda: Codec(settings.codec, task.space))
    adapt_briefly(codec, codec_batches(codec, task.observations), settings.codec.training, seed)
    model = seeded(seed, lambda: Labelled(settings.model, codec))
    pairs = list(task.primitive_pairs(settings.task.episodes // 4, "train").values())
    x, y = (torch.cat(side) for side in zip(*pairs, strict=True))
    codes = torch.cat([torch.full((len(each),), at) for at, (each, _) in enumerate(pairs)])

    def draw(rng: np.random.Generator, size: int, progress: float) -> Arrays:
        rows = torch.from_numpy(rng.integers(len(x), size=size))
        return Arrays({"x": x[rows], "y": y[rows], "code": codes[rows]}, size)

    adapt_briefly(model, draw, settings.train, seed)
    for code, (name, (start, end)) in enumerate(task.primitive_pairs(1000, "id").items()):
        right = score(True, every_code(model.eval(), start)[code], end).mean()
        print(f"{name}: {right:.1%} of new inputs")


if __name__ == "__main__":
    main()
