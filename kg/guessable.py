"""Facts that a guesser finds with no help from a lookalike: by a link, or by frequency."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from kg.graph import Fact

MISSED = 0.1
"""The guessers miss a fact if none of them has a better chance than this of being right."""


class Guessable:
    def __init__(self, facts: Iterable[Fact]) -> None:
        self._links: dict[str, Counter[str]] = defaultdict(Counter)
        self._answers: Counter[tuple[str, str]] = Counter()
        objects: dict[str, Counter[str]] = defaultdict(Counter)
        for subject, relation, target in facts:
            for start, end in {(subject, target), (target, subject)}:
                self._links[start][end] += 1
            self._answers[subject, relation] += 1
            objects[relation][target] += 1
        self._commonest = {
            (relation, target)
            for relation, counts in objects.items()
            for target, count in counts.most_common(1)
            if count > 1
        }

    def alone(self, fact: Fact) -> bool:
        """Whether its object is the relation's commonest, or one of few that are linked to its
        subject. While the commonest stays whole in training, frequency finds no other.
        """
        linked = self._links[fact.subject]
        rivals = len(linked) - self._answers[fact[:2]]
        is_neighbour = linked[fact.object] > 1 and 1 / (1 + rivals) > MISSED
        return is_neighbour or fact[1:] in self._commonest
