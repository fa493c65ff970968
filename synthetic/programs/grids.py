"""One coloured blob on a grid, and programs that shift it."""

import numpy as np

from synthetic.programs.family import Family, Program, share_of

SIDE = 10


def _moves(*words: str) -> list[Program]:
    return [tuple(sorted(word)) for word in words]


def _displacements(shortest: int, longest: int) -> list[Program]:
    span = range(-longest, longest + 1)
    words = (
        "D" * down + "U" * -down + "R" * right + "L" * -right for down in span for right in span
    )
    return _moves(*sorted((word for word in words if shortest <= len(word) <= longest), key=len))


def _blob(rng: np.random.Generator) -> np.ndarray:
    """[cells, 2]: 6 to 20 cells, grown from 2x2 blocks so that each has two neighbours."""
    square, wanted = np.indices((2, 2)).reshape(2, -1).T, rng.integers(6, 18)
    cells = square
    while len(cells) < wanted:
        block = cells[rng.integers(len(cells))] - rng.integers(2, size=2) + square
        cells = np.unique(np.concatenate([cells, block]), axis=0)
    return cells - cells.min(axis=0)


class Grids(Family):
    primitives = ("U", "D", "L", "R")
    shape = (SIDE, SIDE)

    def __init__(self, shapes: int, colours: int, seed: int) -> None:
        self.symbols = [str(colour) for colour in range(colours + 1)]
        self.short, self.long = _displacements(1, 3), _displacements(4, 8)
        self.anchors = _moves("UUU", "DDD", "LLL", "RRR")
        self.published = {
            0.33: _moves("U", "DD", "DL", "DR", "LU", "DDL", "DRR"),
            0.66: {*self.short} - {*_moves("L", "LL", "RU", "DDR", "DLL", "RUU")},
        }
        rng, blobs = np.random.default_rng([seed, 0]), dict[bytes, np.ndarray]()
        while len(blobs) < shapes:
            if (cells := _blob(rng)).max() < SIDE - 1:
                blobs[cells.tobytes()] = cells
        # A blob's cells are repeated to one length, and each placement is (blob, top, left).
        self._cells = np.stack([np.resize(cells, (20, 2)) for cells in blobs.values()])
        self._room = SIDE - self._cells.max(axis=1)
        every = np.indices((shapes, SIDE, SIDE)).reshape(3, -1).T
        self._placements = every[self._fits(every)]
        self._seed = seed

    def _fits(self, placements: np.ndarray) -> np.ndarray:
        corners = placements[:, 1:]
        return ((corners >= 0) & (corners < self._room[placements[:, 0]])).all(axis=1)

    def _drawn(self, placements: np.ndarray, colours: np.ndarray) -> np.ndarray:
        grids = np.zeros((len(placements), SIDE, SIDE), np.uint8)
        cells = self._cells[placements[:, 0]] + placements[:, None, 1:]
        grids[np.arange(len(grids))[:, None], cells[..., 0], cells[..., 1]] = colours[:, None]
        return grids

    def pairs(
        self, program: Program, count: int, part: str, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        up, down, left, right = map(program.count, self.primitives)
        shift = np.array([0, down - up, right - left])
        allowed = self._placements[self._fits(self._placements + shift)]
        allowed = share_of(allowed, part, program, self._seed)
        starts = rng.choice(allowed, count) if len(allowed) else allowed
        colours = rng.integers(1, len(self.symbols), size=len(starts))
        return self._drawn(starts, colours), self._drawn(starts + shift, colours)

    def observations(self, count: int, rng: np.random.Generator) -> np.ndarray:
        starts = rng.choice(self._placements, count)
        return self._drawn(starts, rng.integers(1, len(self.symbols), size=count))
