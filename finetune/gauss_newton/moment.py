"""A sum of outer products, held as its lower triangle: whole, those of a 1.7B model take 2.9 GB."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import torch

from finetune.models.passes.precision import fp64_device
from finetune.models.passes.products import rough_products

_STRIP = 512


@dataclass
class Moment:
    strips: list[torch.Tensor]
    """The matrix's rows, a few at a time. Each strip goes as far as its last row's diagonal."""

    @classmethod
    def zero(cls, size: int, device: torch.device) -> Self:
        spans = ((start, min(start + _STRIP, size)) for start in range(0, size, _STRIP))
        return cls([torch.zeros(stop - start, stop, device=device) for start, stop in spans])

    def _spans(self) -> Iterator[tuple[torch.Tensor, int, int]]:
        return ((strip, strip.shape[1] - len(strip), strip.shape[1]) for strip in self.strips)

    def move_to(self, device: torch.device) -> None:
        self.strips = [strip.to(device) for strip in self.strips]

    def add(self, vectors: torch.Tensor) -> None:
        """Add v v' for each row v."""
        columns = vectors.T.float().contiguous()
        with rough_products(columns.device):
            for strip, start, stop in self._spans():
                strip.add_(torch.nn.functional.linear(columns[start:stop], columns[:stop]))

    def mean_diagonal(self) -> float:
        return float(torch.cat([strip.diagonal(start) for strip, start, _ in self._spans()]).mean())

    def inverse(self, damping: float) -> torch.Tensor:
        """In fp64, after adding `damping` to the diagonal."""
        size, device = self.strips[-1].shape[1], fp64_device(self.strips[-1].device)
        lower = torch.zeros(size, size, dtype=torch.float64, device=device)
        for strip, start, stop in self._spans():
            lower[start:stop, :stop] = strip.to(lower.device)
        lower.diagonal().add_(damping + 1e-30)
        # In place, and as the columns that LAPACK wants: each copy is 0.5 GB for a model of 1.7B.
        columns = lower.T
        torch.linalg.cholesky(columns, upper=True, out=columns)
        return torch.cholesky_inverse(columns, upper=True, out=columns).T
