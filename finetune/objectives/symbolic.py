"""Next-token training for from-scratch models, on whole arrays with no Python work per sentence."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from finetune.batches import Batches, count_steps
from finetune.models.scratch import short_rows
from finetune.objectives.own_loss import Arrays
from finetune.settings import TrainSettings
from phrasing.tokens.encoder import Example
from phrasing.tokens.walks import IGNORED, Rows, Walks


class RowLoss(torch.nn.Module):
    def __init__(self, model: Any, layout: str) -> None:
        super().__init__()
        self.model = model
        self._logits = short_rows.own if layout == "rows" else short_rows.fastest(model)
        # A frame's logit is minus its squared error, so that is the loss if nothing normalises it.
        on_pixels = getattr(model.config, "frame_loss", None) == "pixels"
        self._loss: Any = functional.nll_loss if on_pixels else functional.cross_entropy

    def forward(
        self, inputs: torch.Tensor, labels: torch.Tensor, columns: list[int]
    ) -> dict[str, torch.Tensor]:
        logits = self._logits(self.model, inputs, columns).flatten(0, 1).float()
        return {"loss": self._loss(logits, labels.T.flatten(), reduction="sum")}


def _arrays(inputs: np.ndarray, columns: Sequence[int], labels: np.ndarray) -> Arrays:
    rows = {"inputs": inputs, "labels": labels}
    return Arrays(rows, int((labels != IGNORED).sum()), {"columns": list(columns)})


class ListedRows:
    """The batches of a corpus, padded on the right."""

    def __init__(self, examples: Sequence[Example], batches: Batches) -> None:
        self._batches, self.longest = batches, batches.longest
        self.tokens, self.count_steps = batches.tokens, batches.count_steps
        ids, labels = np.zeros((2, len(examples), self.longest), np.int64)
        labels += IGNORED
        for row, (tokens, targets) in enumerate(examples):
            ids[row, : len(tokens)] = tokens
            labels[row, : len(tokens)] = np.where(targets, tokens, IGNORED)
        self._columns = np.flatnonzero((labels[:, 1:] != IGNORED).any(axis=0))
        self._inputs, self._labels = ids[:, : self._columns[-1] + 1], labels[:, self._columns + 1]

    def __getitem__(self, step: int) -> Arrays:
        rows = self._batches.rows(step)
        return _arrays(self._inputs[rows], self._columns.tolist(), self._labels[rows])


class WalkedRows:
    """Fresh walks for each step, from the seed and the step's number alone."""

    def __init__(self, walks: Walks, settings: TrainSettings, seed: int) -> None:
        self._walks, self._settings, self._seed = walks, settings, seed
        self.longest = 2 * walks.length + 1
        self._last: tuple[int, Rows] | None = None

    def _draw(self, step: int) -> Rows:
        if not self._last or self._last[0] != step:
            rng = np.random.default_rng([self._seed, step])
            self._last = step, self._walks.draw(rng, self._settings.batch_size)
        return self._last[1]

    def __getitem__(self, step: int) -> Arrays:
        return _arrays(*self._draw(step)[:3])

    def tokens(self, step: int) -> int:
        return self._draw(step).tokens

    def count_steps(self) -> int:
        return count_steps(self._settings, self.tokens)
