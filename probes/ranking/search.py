"""The scorer: a search of the name trie for every name that scores as high as an answer.

A prefix's log-probability bounds all its completions, so a branch that has fallen below the
answer is dropped and the rank is still exact. A question's answers and rivals are summed from the
same numbers, each computed once, so rounding cannot put a prefix on the wrong side of the bound.
"""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from finetune.models.passes.runner import Runner
from phrasing.tokens.encoder import Ids
from phrasing.tokens.trie import STOP, NameTrie
from probes.ranking.rank import Rank

_ROUNDING = 1e-8


@dataclass
class Search:
    """One prompt. Names are numbered as in the trie."""

    prompt: Ids
    trie: NameTrie
    answers: Sequence[int] = ()
    """The names to rank. With none, every name is scored."""
    filtered: Collection[int] = ()
    """Names that are not rivals: the answers, and all other true ones."""
    top: int | None = None
    """Stop once this many rivals are proven better than every answer."""
    floor: float = -math.inf
    """With no answers: leave out the names that score below this."""
    is_raw: bool = False
    """Whether a name that begins a longer one keeps its whole sum, as other tools have it."""
    is_whole: bool = False
    """Whether to score every rival, however far below the answers."""
    any_rival: bool = False
    """With `top`: whether any better rivals will do, and they need not be the likeliest."""

    scores: dict[int, float] = field(default_factory=dict, init=False)
    """Of the answers."""
    rivals: dict[int, float] = field(default_factory=dict, init=False)
    """Of the rivals that are at least as good as the worst answer."""
    stopped: bool = field(default=False, init=False)
    """Whether `top` ended the search, so that `rivals` may lack some."""

    _waves: int = field(default=0, init=False)

    def width(self) -> float:
        """How many branches to follow in the next wave."""
        if self.top is None:
            return math.inf
        self._waves += 1
        # A few of the likeliest branches usually settle it, and one if the answer is far down.
        few = 4 * self.top + 12
        return min(few, self.top + self._waves // 3) if self.any_rival else few

    def opening(self) -> list[int]:
        """The nodes on the way to the answers, parents first. They set the bound."""
        inner = (node for name in self.answers for _, node in list(self.trie.nodes(name))[:-1])
        return sorted({0, *inner})

    def open(self, nodes: list[int], log_probs: Sequence[np.ndarray]) -> list[tuple[float, int]]:
        """Score the answers, and return the branches beside their way that remain in play."""
        trie, reached, after = self.trie, {0: 0.0}, dict(zip(nodes, log_probs, strict=True))
        for name in self.answers:
            parent = 0
            for token, node in trie.nodes(name):
                edge = np.searchsorted(trie.edges(parent)[0], token)
                reached[node] = reached[parent] + after[parent][edge]
                parent = node
            self.scores[name] = reached[parent]
        self._floor = min(() if self.is_whole else self.scores.values(), default=self.floor)
        self._ceiling, self._better = max(self.scores.values(), default=math.inf), 0
        through = Counter(node for name in self.filtered for _, node in trie.nodes(name))
        self._closed = {*reached, *(n for n, count in through.items() if count == trie.sizes[n])}
        return [item for node in nodes for item in self.expand(node, reached[node], after[node])]

    def expand(self, node: int, score: float, log_probs: np.ndarray) -> list[tuple[float, int]]:
        """Record the names that end below a node, and return its other children still in play."""
        totals = score + log_probs
        alive = np.flatnonzero(totals >= self._floor)
        branches = []
        children = self.trie.edges(node)[1][alive]
        for total, child in zip(totals[alive].tolist(), children.tolist(), strict=True):
            if child in self._closed:
                continue
            if (name := int(self.trie.names[child])) < 0:
                branches.append((total, child))
            else:
                self.rivals[name] = total
                if total > self._ceiling:
                    self._better += 1
        self.stopped = self.top is not None and self._better >= self.top
        return branches


def normalized(search: Search, answer: int, priors: Mapping[int, float]) -> dict[str, float]:
    """Whether the answer wins by its score for each character, and by its gain on its prior."""
    texts, scores = search.trie.texts, {answer: search.scores[answer], **search.rivals}
    ways = {
        "correct_by_length": [score / len(texts[n].lstrip(" ")) for n, score in scores.items()],
        "correct_by_prior": [score - priors[n] for n, score in scores.items()],
    }
    return {key: Rank.of(own, rivals).correct for key, (own, *rivals) in ways.items()}


def _with_stop(search: Search, tokens: np.ndarray, log_probs: np.ndarray) -> np.ndarray:
    """A name that begins a longer one gets the probability that does not go on into that."""
    if tokens[0] == STOP:
        going_on = 0 if search.is_raw else np.exp(log_probs[1:]).sum()
        log_probs[0] = math.log(max(1 - going_on, _ROUNDING))
    return log_probs


def _next_log_probs(
    runner: Runner, asked: Sequence[tuple[Search, int]], known: dict[object, np.ndarray]
) -> list[np.ndarray]:
    """Of each node's edges. Whole sentences about different subjects begin alike, so what is
    computed for one is kept in `known` for the others.
    """
    wanted: dict[object, tuple[Search, Ids, np.ndarray]] = {}
    keys: list[object] = []
    for at, (search, node) in enumerate(asked):
        context, tokens = search.prompt + search.trie.paths[node], search.trie.edges(node)[0]
        keys.append((context, tokens.tobytes()) if search.is_raw else at)
        if not context:  # Nothing predicts a text's first token, so it is not scored.
            known[keys[-1]] = np.zeros(len(tokens))
        if keys[-1] not in known:
            wanted[keys[-1]] = search, context, tokens
    found = {}
    if wanted:
        searches, contexts, edges = zip(*wanted.values(), strict=True)
        values = map(_with_stop, searches, edges, runner.next_log_probs(contexts, edges))
        found = dict(zip(wanted, values, strict=True))
    known |= {key: value for key, value in found.items() if wanted[key][0].is_raw}
    return [found[key] if key in found else known[key] for key in keys]


def run(runner: Runner, searches: Sequence[Search]) -> None:
    """Complete the searches, in waves that each fill about one forward pass.

    Depth first, so that the keys and values in use stay few however many names there are.
    """
    runner.forget()
    known: dict[object, np.ndarray] = {}
    waiting = list(reversed(searches))
    active: list[tuple[Search, list[tuple[float, int]]]] = []
    while waiting or active:
        room = runner.budget
        expansions = []
        for search, branches in reversed(active):
            count = int(min(room, len(branches), search.width()))
            expansions += [(search, branches, *branches.pop()) for _ in range(count)]
            room -= count
        openings = []
        while waiting and room > 0:
            search = waiting.pop()
            openings.append((search, nodes := search.opening()))
            room -= len(search.prompt) + len(nodes)

        asked = [(search, node) for search, _, _, node in expansions]
        asked += [(search, node) for search, nodes in openings for node in nodes]
        results = iter(_next_log_probs(runner, asked, known))
        # The likeliest branch was popped first; its children must end up on top.
        for (search, branches, score, node), values in reversed(
            [(expansion, next(results)) for expansion in expansions]
        ):
            branches += sorted(search.expand(node, score, values))
        for search, nodes in openings:
            active.insert(0, (search, sorted(search.open(nodes, [next(results) for _ in nodes]))))
        active = [
            (search, branches) for search, branches in active if branches and not search.stopped
        ]
