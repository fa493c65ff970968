"""Random walks through the training facts, drawn afresh for each step as symbolic tokens.

A walk of T steps is one row that predicts all of its T states. Shapes: B walks, W tokens a row.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from kg.graph import Fact, in_order
from phrasing.sentences.templates import SYMBOLIC, Templates
from phrasing.tokens.encoder import Encoder

IGNORED = -100


class Rows(NamedTuple):
    inputs: np.ndarray
    """[B, W]"""
    columns: tuple[int, ...]
    """The K columns whose next token may be predicted."""
    labels: np.ndarray
    """[B, K]: that token, or IGNORED."""
    tokens: int
    """How many tokens the sentences have, without padding."""


class Walks:
    """No stretch of two or more steps leads from the first to the second of a pair in `avoid`."""

    def __init__(
        self,
        facts: Collection[Fact],
        names: Mapping[str, str],
        style: str,
        length: int,
        encoder: Encoder,
        avoid: Collection[tuple[str, str]] = (),
    ) -> None:
        self.style, self.length = style, length
        symbolic = Templates.load(SYMBOLIC)

        def tokens(some: Collection[Fact]) -> np.ndarray:
            texts = [symbolic.statement(fact, names) for fact in some]
            return np.array(encoder.encode(texts))

        table = tokens(facts := in_order(facts))
        subjects, self._actions, self._objects = table[np.argsort(table[:, 0], kind="stable")].T
        self._size = encoder.size
        self._exits = np.bincount(subjects, minlength=self._size)
        self._first = np.cumsum(self._exits) - self._exits
        self._starts = np.flatnonzero(self._exits)
        self._avoid = np.zeros(0, int)
        if avoid:
            pairs = tokens([Fact(start, facts[0].relation, end) for start, end in avoid])
            self._avoid = np.unique(pairs[:, 0] * self._size + pairs[:, 2])

    def draw(self, rng: np.random.Generator, count: int) -> Rows:
        """The start and each outgoing fact are uniform. A walk that cannot go on stops there."""
        states = np.empty((count, self.length + 1), np.int64)
        actions, labels = np.empty((2, count, self.length), np.int64)
        states[:, 0] = self._starts[rng.integers(len(self._starts), size=count)]
        alive = np.ones(count, bool)
        for at, chance in enumerate(rng.random((self.length, count))):
            exits = self._exits[here := states[:, at]]
            alive &= exits > 0
            fact = np.where(alive, self._first[here] + (chance * exits).astype(int), 0)
            actions[:, at], states[:, at + 1] = self._actions[fact], self._objects[fact]
            if at and len(self._avoid):
                spans = states[:, :at] * self._size + states[:, at + 1, None]
                alive &= ~np.isin(spans, self._avoid).any(axis=1)
            labels[:, at] = np.where(alive, states[:, at + 1], IGNORED)
        steps = int((labels != IGNORED).sum())
        if self.style == "compositional":
            inputs = np.concatenate([states[:, :1], actions], axis=1)
            return Rows(inputs, tuple(range(1, self.length + 1)), labels, steps + 2 * count)
        inputs = np.stack([states[:, :-1], actions], axis=2).reshape(count, -1)
        return Rows(inputs, tuple(range(1, 2 * self.length, 2)), labels, 2 * steps + count)
