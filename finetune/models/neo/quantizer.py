"""A codebook on the unit sphere."""

import torch
from torch import Tensor, nn
from torch.nn import functional

_COMMITMENT = 0.25


class Quantizer(nn.Module):
    book: Tensor

    def __init__(self, codes: int, size: int, ema: float | None) -> None:
        super().__init__()
        book, self._ema = torch.empty(codes, size).uniform_(-1 / codes, 1 / codes), ema
        if ema:
            self.register_buffer("book", book)
            self.counts: Tensor = nn.Buffer(torch.ones(codes))
        else:
            self.book = nn.Parameter(book)

    @property
    def codes(self) -> Tensor:
        return functional.normalize(self.book, dim=1)

    @staticmethod
    def distances(proposals: Tensor, codes: Tensor) -> Tensor:
        """Squared, between unit vectors."""
        return 2 - 2 * proposals @ codes.T

    def choose(self, proposals: Tensor, codes: Tensor, tau: float, noise: Tensor | None) -> Tensor:
        """The nearest code or, given Gumbel noise, a draw from softmax(-distance / tau)."""
        scores = -self.distances(proposals.detach(), codes.detach())
        return (scores if noise is None else scores + tau * noise).argmax(1)

    def loss(self, proposals: Tensor, chosen: Tensor) -> Tensor:
        """[B], from each row's proposal and the number of its code."""
        codes = self.codes[chosen]
        loss = _COMMITMENT * (proposals - codes.detach()).square().mean(1)
        return loss if self._ema else loss + (proposals.detach() - codes).square().mean(1)

    @torch.no_grad()
    def follow(self, proposals: Tensor, chosen: Tensor, counted: Tensor) -> None:
        """Move each code to the running mean of the counted rows that chose it, everywhere."""
        assert self._ema
        weights = functional.one_hot(chosen, len(self.book)).float() * counted[:, None]
        totals = weights.T @ functional.pad(proposals.float(), (0, 1), value=1)
        if torch.distributed.is_initialized():
            torch.distributed.all_reduce(totals)
        sums = (self.book * self.counts[:, None]).lerp(totals[:, :-1].float(), 1 - self._ema)
        self.counts.lerp_(totals[:, -1].float(), 1 - self._ema)
        used = totals[:, -1:] > 0
        self.book.copy_(torch.where(used, sums / self.counts[:, None], self.book))
