"""Other facts of a relation, to put before a prompt as examples."""

import random
from collections import defaultdict
from collections.abc import Collection

from kg.common.errors import InputError
from kg.graph import Fact
from kg.split import Split


class Shots:
    """They are training facts, and name neither the subject nor any of its true answers."""

    def __init__(self, split: Split, count: int) -> None:
        self._names, self._count = split.entities, count
        self._facts: dict[str, list[Fact]] = defaultdict(list)
        for fact in random.Random("shots").sample(split.train, len(split.train)) if count else ():
            self._facts[fact.relation].append(fact)

    def draw(self, subject: str, relation: str, answers: Collection[str]) -> list[Fact]:
        """They depend on the question alone, so every model and every seed gets the same."""
        pool, found = self._facts[relation], list[Fact]()
        secret = [self._names[entity].casefold() for entity in (subject, *answers)]
        start = random.Random(f"shots {subject} {relation}").randrange(len(pool) or 1)
        for at in range(len(pool)):
            fact = pool[(start + at) % len(pool)]
            said = f" {self._names[fact.subject]} {self._names[fact.object]} ".casefold()
            if not any(f" {name} " in said for name in secret):
                found.append(fact)
            if len(found) == self._count:
                return found
        if self._count:
            raise InputError(
                f"--shots {self._count}: only {len(found)} facts of {relation!r} would not give "
                f"away the answer for {self._names[subject]}; ask for fewer, or pass --relation"
            )
        return found
