"""A monoid world with its actions hidden: an observation is one state."""

from itertools import product

import numpy as np

from kg.graph import Graph
from synthetic.programs.family import Family, Program, share_of


class States(Family):
    """Programs are the shortest words for each distinct function, other than staying put."""

    shape = (1, 1)

    def __init__(self, graph: Graph, seed: int) -> None:
        self.graph, self.symbols, self.primitives = graph, [*graph.entities], (*graph.relations,)
        number = {entity: at for at, entity in enumerate(self.symbols)}
        moves = {action: np.zeros(len(number), int) for action in self.primitives}
        for subject, action, target in graph.facts:
            moves[action][number[subject]] = number[target]
        self._ends: dict[Program, np.ndarray] = {(): np.arange(len(number))}
        seen = {self._ends[()].tobytes()}
        for _ in range(6):
            for stem, action in product(list(self._ends), self.primitives):
                if (ends := moves[action][self._ends[stem]]).tobytes() not in seen:
                    seen.add(ends.tobytes())
                    self._ends[*stem, action] = ends
        self.short = [program for program in self._ends if 1 <= len(program) <= 3]
        self.long = [program for program in self._ends if len(program) > 3]
        self.anchors = [program for program in self.short if len(program) == 1]
        self.primitives = tuple(action for (action,) in self.anchors)
        self._seed = seed

    def pairs(
        self, program: Program, count: int, part: str, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        allowed = share_of(self._ends[()], part, program, self._seed)
        x = rng.choice(allowed, count) if len(allowed) else allowed
        return x[:, None, None], self._ends[program][x][:, None, None]

    def observations(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.integers(len(self.symbols), size=(count, 1, 1))
