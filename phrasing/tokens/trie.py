"""The candidates' continuations as a token trie."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from kg.common.errors import InputError
from phrasing.tokens.encoder import Ids

MAX_TOKENS = 1024
STOP = -1
"""Ends a continuation that begins a longer one. It stands for every token that leads to no name."""


class NameTrie:
    """Nodes are numbered from the root, 0. Each leaf is one whole continuation."""

    def __init__(self, continuations: Sequence[Ids], texts: Sequence[str]) -> None:
        self.continuations, self.texts = continuations, texts
        self.depth = max(map(len, continuations))
        if self.depth > MAX_TOKENS:
            longest = max(texts, key=len).strip()
            raise InputError(
                f"the name {longest[:40]!r}... has over {MAX_TOKENS:,} tokens, the limit"
            )
        order = sorted(range(len(continuations)), key=continuations.__getitem__)
        self._spelling = list(continuations)
        # In sorted order, a continuation comes just before any other that starts with it.
        for name, later in pairwise(order):
            if (ids := continuations[name]) == continuations[later]:
                raise InputError(
                    f"the tokenizer gives {texts[name]!r} and {texts[later]!r} the same tokens; "
                    "use another model, or import with --rename"
                )
            if continuations[later][: len(ids)] == ids:
                self._spelling[name] = (*ids, STOP)
        self.longest = max(map(len, self._spelling))
        self.paths: list[Ids] = [()]
        """The tokens from the root to each node."""
        self._children: list[dict[int, int]] = [{}]
        leaves: dict[int, int] = {}
        sizes = [0]
        for name in order:
            node = 0
            sizes[0] += 1
            for token in self._spelling[name]:
                if token not in self._children[node]:
                    self._children[node][token] = len(self.paths)
                    self.paths.append((*self.paths[node], token))
                    self._children.append({})
                    sizes.append(0)
                node = self._children[node][token]
                sizes[node] += 1
            leaves[node] = name
        self.sizes = sizes
        """How many continuations pass through each node."""
        self.names = np.full(len(sizes), -1)
        """At each leaf, which continuation it is; -1 elsewhere."""
        self.names[list(leaves)] = list(leaves.values())
        self._edges: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    def edges(self, node: int) -> tuple[np.ndarray, np.ndarray]:
        """The tokens that can follow a node, in rising order, and the nodes that they lead to."""
        if node not in self._edges:
            children = self._children[node]
            self._edges[node] = np.array(list(children)), np.array(list(children.values()))
        return self._edges[node]

    def _walk(self, ids: Ids) -> list[int]:
        """The nodes below the root that these tokens pass, for as long as they keep to the trie."""
        nodes = [0]
        for token in ids:
            if token not in self._children[nodes[-1]]:
                break
            nodes.append(self._children[nodes[-1]][token])
        return nodes[1:]

    def goes_on(self, ids: Ids) -> bool:
        """Whether a longer continuation begins with these tokens."""
        nodes = self._walk(ids)
        return len(nodes) == len(ids) and bool(self._children[nodes[-1]])

    def spelt(self, ids: Ids) -> int | None:
        """The longest continuation that these tokens begin with."""
        ends = (self._children[node].get(STOP, node) for node in self._walk(ids))
        found = [int(self.names[node]) for node in ends if self.names[node] >= 0]
        return found[-1] if found else None

    def nodes(self, name: int) -> Iterator[tuple[int, int]]:
        """The nodes of one continuation, from below the root to its leaf, each after its token."""
        node = 0
        for token in self._spelling[name]:
            node = self._children[node][token]
            yield token, node
