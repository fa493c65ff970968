"""Whether a rule follows from others.

The rule's body is taken as a little graph of its own. The other rules fire on it, and entities
merge wherever a single-valued step would branch. The rule follows if its conclusion appears.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import reduce

import numpy as np

from kg.constraints import Rule
from kg.index import Step


class Theory:
    def __init__(self, relations: Sequence[str], single_valued: Collection[Step]) -> None:
        # A step's number is even forwards, and the next one is the same step backwards.
        self._numbers = {relation: 2 * at for at, relation in enumerate(relations)}
        self._functions = [self._number(step) for step in single_valued]
        self._rules: dict[int, np.ndarray] = defaultdict(lambda: np.zeros(0, int))
        """By the length of the body: a row per rule, of its steps and then its conclusion."""

    def _number(self, step: Step) -> int:
        return self._numbers[step.relation] + step.backwards

    def add(self, rules: Iterable[Rule]) -> None:
        for rule in rules:
            row = [*map(self._number, rule.body), self._numbers[rule.relation]]
            self._rules[len(row)] = np.append(self._rules[len(row)], row).reshape(-1, len(row))

    def implies(self, rule: Rule) -> bool:
        size = len(rule.body) + 1
        known = np.zeros((2 * len(self._numbers), size, size), bool)
        for at, step in enumerate(rule.body):
            known[self._number(step), at, at + 1] = known[self._number(step) ^ 1, at + 1, at] = True
        count = 0
        while count < (count := int(known.sum())):
            functions = known[self._functions]
            same = np.eye(size, dtype=bool)
            same |= (functions.transpose(0, 2, 1) @ functions).any(axis=0)
            if same.sum() > size:
                known = same @ known @ same
            present = known.sum(axis=(1, 2)) > 0
            for rows in self._rules.values():
                ready = rows[present[rows[:, :-1]].all(axis=1)]
                which, start, end = reduce(np.matmul, known[ready[:, :-1].T]).nonzero()
                known[ready[which, -1], start, end] = known[ready[which, -1] + 1, end, start] = True
            if known[self._numbers[rule.relation], 0, -1]:
                return True
        return False
