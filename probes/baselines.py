"""Guessers that use no model, ranked like one. Each sees the training facts, less the one asked."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean

import numpy as np

from kg.graph import Fact
from kg.split import Split
from probes.queries import Candidates
from probes.ranking import Rank

GUESSERS = ("neighbour", "frequent_object", "unseen_object", "lookalike")


def baselines(split: Split, facts: Sequence[Fact], candidates: Candidates) -> dict[str, float]:
    links: dict[str, Counter[str]] = defaultdict(Counter)
    stated: dict[str, list[tuple[str, str]]] = defaultdict(list)
    holders: dict[tuple[str, str], list[str]] = defaultdict(list)
    for subject, relation, target in split.train:
        for start, end in {(subject, target), (target, subject)}:
            links[start][end] += 1
        stated[subject].append((relation, target))
        holders[relation, target].append(subject)

    def copied(subject: str, relation: str, hidden: str) -> dict[str, int]:
        """The answers of other subjects, each scored by the facts that they share with this one.

        Siblings have the same grandparents, and copying one's answer needs no constraint.
        """
        known = (pair for pair in stated[subject] if pair != (relation, hidden))
        shared = Counter(other for pair in known for other in holders[pair])
        del shared[subject]
        closest_last = reversed(shared.most_common())
        return {
            o: count for other, count in closest_last for r, o in stated[other] if r == relation
        }

    correct, trained = defaultdict(list), set(split.train)
    for relation in sorted({fact.relation for fact in facts}):
        number = {entity: at for at, entity in enumerate(candidates.pools[relation])}
        frequencies = np.array([len(holders.get((relation, entity), ())) for entity in number])
        for fact in (fact for fact in facts if fact.relation == relation):
            subject, _, target = fact
            true = [number[entity] for entity in candidates.answers[subject, relation]]
            near, frequency = _spread(links[subject], number), frequencies.copy()
            if fact in trained:
                near[number[target]] -= 1
                frequency[number[target]] -= 1
            alike = _spread(copied(subject, relation, target), number)
            guesses = (near > 0, frequency, frequency == 0, alike)
            for name, scores in zip(GUESSERS, guesses, strict=True):
                rank = Rank.of(float(scores[number[target]]), np.delete(scores, true))
                correct[name].append(rank.correct)
    return {name: fmean(values) for name, values in correct.items()}


def _spread(scores: Mapping[str, int], number: Mapping[str, int]) -> np.ndarray:
    """A score for every candidate: 0 for those not named."""
    spread = np.zeros(len(number))
    for entity in scores.keys() & number.keys():
        spread[number[entity]] = scores[entity]
    return spread
