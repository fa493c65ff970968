"""Guessers that use no model. Each sees the training facts only, and is ranked like a model."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean

import numpy as np

from kg.graph import Fact
from kg.split import Split
from probes.queries import Candidates
from probes.ranking import Standing


def baselines(split: Split, facts: Sequence[Fact], candidates: Candidates) -> dict[str, float]:
    neighbours: dict[str, set[str]] = defaultdict(set)
    uses: Counter[tuple[str, str]] = Counter()
    for subject, relation, target in split.train:
        neighbours[subject].add(target)
        neighbours[target].add(subject)
        uses[relation, target] += 1

    correct = defaultdict(list)
    for relation in sorted({fact.relation for fact in facts}):
        pool = candidates.pools[relation]
        number = {entity: at for at, entity in enumerate(pool)}
        frequency = np.array([uses[relation, entity] for entity in pool])
        for fact in (fact for fact in facts if fact.relation == relation):
            near = np.zeros(len(pool))
            near[[number[entity] for entity in neighbours[fact.subject] if entity in number]] = 1
            true = [number[entity] for entity in candidates.answers[fact.subject, relation]]
            guesses = {
                "neighbour": near,
                "frequent_object": frequency,
                "unseen_object": frequency == 0,
            }
            for name, scores in guesses.items():
                standing = Standing.of(float(scores[number[fact.object]]), np.delete(scores, true))
                correct[name].append(standing.correct)
    return {name: fmean(values) for name, values in correct.items()}
