"""The candidates' continuations as a token trie."""

from collections.abc import Iterator, Sequence

import numpy as np

from kg.errors import InputError
from phrasing.tokens import Ids


class NameTrie:
    """Nodes are numbered from the root, 0. Each leaf is one whole continuation."""

    def __init__(self, continuations: Sequence[Ids], texts: Sequence[str]) -> None:
        self.continuations = continuations
        self.depth = max(map(len, continuations))
        self.paths: list[Ids] = [()]
        """The tokens from the root to each node."""
        self._children: list[dict[int, int]] = [{}]
        leaves: dict[int, int] = {}
        sizes = [0]
        # In sorted order, a continuation comes after any other that it starts with.
        for name in sorted(range(len(continuations)), key=continuations.__getitem__):
            node = 0
            sizes[0] += 1
            for token in continuations[name]:
                if token not in self._children[node]:
                    self._children[node][token] = len(self.paths)
                    self.paths.append((*self.paths[node], token))
                    self._children.append({})
                    sizes.append(0)
                node = self._children[node][token]
                sizes[node] += 1
                if node in leaves:
                    raise _prefix_error(
                        texts[leaves[node]], texts[name], continuations[name], self.paths[node]
                    )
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
        found = [int(self.names[node]) for node in self._walk(ids) if self.names[node] >= 0]
        return found[-1] if found else None

    def nodes(self, name: int) -> Iterator[int]:
        """The nodes of one continuation, from below the root to its leaf."""
        node = 0
        for token in self.continuations[name]:
            node = self._children[node][token]
            yield node


def _prefix_error(first: str, second: str, ids: Ids, shared: Ids) -> InputError:
    if ids == shared:
        return InputError(
            f"the tokenizer gives {first!r} and {second!r} the same tokens; "
            "use another model, or import with --rename"
        )
    return InputError(
        f"the tokens of {first!r} begin those of {second!r}, so the longer name could never win; "
        'choose another closing mark: put end = ";" in a file and pass it as --templates'
    )
