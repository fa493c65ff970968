"""Guessers that use no model, ranked like one. Each sees the training facts, less the one asked."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain
from statistics import fmean

import numpy as np

from kg.graph import Fact
from kg.guessable import MISSED
from kg.split import Split
from probes.queries import Candidates, choose_facts
from probes.ranking.rank import Rank

GUESSERS = ("neighbour", "frequent_object", "unseen_object", "lookalike", "companion")
BASELINES = {
    "neighbour": "an entity that is linked to the subject",
    "frequent_object": "the relation's most frequent answer",
    "unseen_object": "an entity that is not yet an answer",
    "lookalike": "the answer of the most similar subject",
    "companion": "an entity that co-occurs with a known answer",
    "wrong_relation": "the model, asked about another relation",
}
"""Each one in words. All but the last are heuristics, which use no model."""
Guesses = Mapping[Fact, Mapping[str, float]]


def baselines(guessed: Guesses) -> dict[str, float]:
    return {name: fmean(each[name] for each in guessed.values()) for name in GUESSERS}


def best_guesser(split: Split) -> tuple[str, float, int]:
    """Its name, its accuracy on held-out facts, and how many it was asked: a sample, if many."""
    # A guess takes time for each candidate, and ten times as much for each fact of a hub.
    hub = max(Counter(chain.from_iterable(fact[::2] for fact in split.train)).values())
    limit = min(1000, max(100, 20_000_000 // (len(split.entities) + 10 * hub)))
    facts = choose_facts(split, "held-out", limit, 0)
    scores = baselines(guesses(split, facts, Candidates(split, typed=False)))
    name = max(scores, key=scores.__getitem__)
    return name, scores[name], len(facts)


def missed(guessed: Guesses) -> set[Fact]:
    return {fact for fact, each in guessed.items() if max(each.values()) <= MISSED}


def guesses(split: Split, facts: Sequence[Fact], candidates: Candidates) -> Guesses:
    """Each guesser's `correct` for each fact."""
    links: dict[str, Counter[str]] = defaultdict(Counter)
    stated: dict[str, list[tuple[str, str]]] = defaultdict(list)
    holders: dict[tuple[str, str], list[str]] = defaultdict(list)
    answers: dict[tuple[str, str], list[str]] = defaultdict(list)
    for subject, relation, target in split.train:
        for start, end in {(subject, target), (target, subject)}:
            links[start][end] += 1
        stated[subject].append((relation, target))
        holders[relation, target].append(subject)
        answers[subject, relation].append(target)
    lists_with: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for question, targets in answers.items():
        for target in targets if len(targets) > 1 else ():
            lists_with[target].append(question)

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

    def accompanying(subject: str, relation: str, hidden: str) -> Counter[str]:
        """How often each entity stands beside a known answer, in another relation's answers.

        Whoever has a child with one grandparent is a guess at another, and needs no constraint.
        """
        known = (each for each in answers.get((subject, relation), ()) if each != hidden)
        lists = {found for each in known for found in lists_with[each] if found[1] != relation}
        return Counter(chain.from_iterable(answers[found] for found in lists))

    correct: dict[Fact, dict[str, float]] = {fact: {} for fact in facts}
    trained = set(split.train)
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
            beside = _spread(accompanying(subject, relation, target), number)
            ways = (near > 0, frequency, frequency == 0, alike, beside)
            for name, scores in zip(GUESSERS, ways, strict=True):
                rank = Rank.of(float(scores[number[target]]), np.delete(scores, true))
                correct[fact][name] = rank.correct
    return correct


def _spread(scores: Mapping[str, int], number: Mapping[str, int]) -> np.ndarray:
    """A score for every candidate: 0 for those not named."""
    spread = np.zeros(len(number))
    for entity in scores.keys() & number.keys():
        spread[number[entity]] = scores[entity]
    return spread
