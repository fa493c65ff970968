"""A room and its folder, which is a graph's folder with frames and a floor plan added."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from kg.common import files
from kg.common.errors import InputError, first_line
from kg.graph import ROOM, Fact, Graph

Cell = tuple[int, int]
MOVES = {"L": (-1, 0), "R": (1, 0), "F": (0, 1), "B": (0, -1)}
"""Steps to the right and ahead. The heading never changes."""
FRAMES = "frames.npz"


@dataclass(frozen=True, repr=False)
class Room:
    graph: Graph
    frames: Mapping[str, np.ndarray]
    """By position: bytes, [side, side, 3]."""
    cells: Mapping[str, Cell]
    """By position: where it is on the floor, if that is known."""

    @classmethod
    def on_grid(
        cls,
        frames: Mapping[Cell, np.ndarray],
        ends: Mapping[tuple[Cell, str], Cell],
        source: Mapping[str, Any],
        seed: int,
    ) -> "Room":
        ids = {cell: f"x{cell[0]}z{cell[1]}" for cell in frames}
        facts = tuple(Fact(ids[cell], move, ids[end]) for (cell, move), end in ends.items())
        graph = Graph({name: name for name in ids.values()}, facts, source=source, seed=seed)
        return cls(graph, {ids[c]: frames[c] for c in ids}, {ids[c]: c for c in ids})

    def save(self, folder: files.PathLike, *, force: bool = False) -> None:
        ids = list(self.graph.entities)
        with ROOM.writing(folder, force) as stage:
            self.graph.save(stage)
            frames = np.stack([self.frames[position] for position in ids])
            np.savez_compressed(stage / FRAMES, ids=np.array(ids), frames=frames)
            rows = ((p, *map(str, self.cells[p])) for p in ids if p in self.cells)
            files.write_table(stage / "positions.tsv", ("id", "x", "z"), rows)

    @classmethod
    def load(cls, folder: Path) -> "Room":
        graph = Graph.load(folder)
        try:
            with np.load(folder / FRAMES) as stored:
                frames = dict(zip(stored["ids"].tolist(), stored["frames"], strict=True))
        except Exception as error:  # NumPy and zipfile raise many kinds.
            raise InputError(f"{folder / FRAMES}: cannot be read: {first_line(error)}") from None
        if missing := graph.entities.keys() - frames.keys():
            raise InputError(f"{folder / FRAMES}: has no frame for {min(missing)!r}")
        return cls(graph, frames, read_cells(folder / "positions.tsv"))


def is_room(folder: files.PathLike) -> bool:
    return Path(folder, FRAMES).exists()


def read_cells(path: Path) -> dict[str, Cell]:
    from kg.readers.dispatch import read_columns

    cells: dict[str, Cell] = {}
    for where, (position, x, z) in read_columns(path, ("id", "x", "z")) if path.exists() else ():
        try:
            cell = int(x), int(z)
        except ValueError:
            raise InputError(f"{where}: x and z count cells, so are whole numbers") from None
        if cells.setdefault(position, cell) != cell:
            raise InputError(f"{where}: {position} is given two places")
    return cells
