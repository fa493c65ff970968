"""Token sequences laid out as tries, so that a shared prefix is computed once.

The trie is cut into rows of limited width, because attention costs the square of a row's width.
Shapes: B rows, W tokens to compute, P tokens whose keys and values are already stored.
"""

import math
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from phrasing.tokens.encoder import Ids


class Node(NamedTuple):
    prefix: Ids
    columns: list[int]
    """Where the prefix's tokens lie in the row: `c` for `new[c]`, `~c` for `stored[c]`."""


@dataclass
class Row:
    new: list[Node] = field(default_factory=list)
    stored: list[Ids] = field(default_factory=list)
    sequences: list[tuple[int, list[int]]] = field(default_factory=list)
    """Each sequence that ends in this row: its number, and the column of each of its tokens."""


class Sharing(NamedTuple):
    """How much sequences may share. Within a group that is all that they have in common."""

    limits: Sequence[int]
    """For each sequence, how many of its first tokens it may share with other groups."""
    groups: Sequence[int]


def common_length(first: Ids, second: Ids) -> int:
    count = 0
    for a, b in zip(first, second, strict=False):
        if a != b:
            break
        count += 1
    return count


def lay_out(
    sequences: Sequence[Ids],
    width: int | None,
    stored: Container[Ids] = (),
    sharing: Sharing | None = None,
) -> list[Row]:
    """Tries of about `width` new tokens or, without a width, plain rows that never branch.

    Prefixes in `stored` are not computed again, except where a sequence ends on one.
    A row is not cut within a group, unless it has grown to twice the width.
    """
    order = sorted(range(len(sequences)), key=sequences.__getitem__)
    if sharing:
        order.sort(key=lambda n: (sequences[n][: sharing.limits[n]], sharing.groups[n]))
    ordered = [sequences[number] for number in order]
    shares = [common_length(a, b) for a, b in zip([(), *ordered], ordered, strict=False)]
    in_group = [False] * len(order)
    for at, (before, number) in enumerate(pairwise(order) if sharing else (), 1):
        assert sharing
        in_group[at] = sharing.groups[before] == sharing.groups[number]
        if not in_group[at]:
            shares[at] = min(shares[at], sharing.limits[before], sharing.limits[number])
    if width and not stored:
        # Even rows waste the least on padding.
        total = sum(map(len, ordered)) - sum(shares)
        count = math.ceil(total / width)
        width = math.ceil((total + (count - 1) * sum(shares) / len(shares)) / count)

    rows: list[Row] = []
    columns: list[int] = []
    for number, ids, shared, stays in zip(order, ordered, shares, in_group, strict=True):
        branches = shared < len(columns)
        is_full = rows and (width is None or len(rows[-1].new) >= (2 * width if stays else width))
        if not rows or (branches and is_full):
            rows.append(Row())
            shared = 0
        row, columns = rows[-1], columns[:shared]
        for end in range(shared + 1, len(ids) + 1):
            prefix = ids[:end]
            if end < len(ids) and prefix in stored:
                columns = [*columns, ~len(row.stored)]
                row.stored.append(prefix)
            else:
                columns = [*columns, len(row.new)]
                row.new.append(Node(prefix, columns))
        row.sequences.append((number, columns))
    return rows


def passes(rows: Sequence[Row], budget: int) -> Iterator[list[Row]]:
    """Groups of rows that hold at most `budget` tokens, padding included, or one row."""
    group: list[Row] = []
    for row in sorted(rows, key=lambda row: -len(row.new)):
        if group and (len(group) + 1) * len(group[0].new) > budget:
            yield group
            group = []
        group.append(row)
    if group:
        yield group


def rounded(size: int, unit: int = 1) -> int:
    """The next multiple of `unit` among four sizes for each doubling."""
    unit = max(unit, 1 << max(size.bit_length() - 3, 0))
    return -(-size // unit) * unit


class Grid:
    """Rows padded into arrays."""

    def __init__(self, rows: Sequence[Row], width: int = 0, past: int = 0) -> None:
        """`width` and `past` are the least that it has."""
        self.rows = rows
        self.width = max(width, *(len(row.new) for row in rows))
        self.past = max(past, *(len(row.stored) for row in rows))
        self.tokens = np.zeros((len(rows), self.width), np.int64)
        """[B, W]"""
        self.positions = np.zeros((len(rows), self.past + self.width), np.int64)
        """[B, P + W]: each token's depth in its trie."""
        for at, row in enumerate(rows):
            self.tokens[at, : len(row.new)] = [node.prefix[-1] for node in row.new]
            self.positions[at, : len(row.stored)] = [len(prefix) - 1 for prefix in row.stored]
            new = slice(self.past, self.past + len(row.new))
            self.positions[at, new] = [len(node.prefix) - 1 for node in row.new]

    def real(self) -> np.ndarray:
        """[B, W]: which places are not padding."""
        return np.arange(self.width) < np.array([len(row.new) for row in self.rows])[:, None]

    def visible(self) -> np.ndarray:
        """[B, W, P + W]: a token sees itself and its ancestors. Padding sees itself."""
        visible = np.zeros((len(self.rows), self.width, self.past + self.width), bool)
        visible[:, np.arange(self.width), self.past + np.arange(self.width)] = True
        for at, row in enumerate(self.rows):
            seen = np.array([column for node in row.new for column in node.columns])
            seer = np.repeat(np.arange(len(row.new)), [len(node.columns) for node in row.new])
            visible[at, seer, np.where(seen < 0, ~seen, self.past + seen)] = True
        return visible
