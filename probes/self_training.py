"""Self-training's step: the answers that a model is sure of, and that it was not taught."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from kg.graph import Fact, mentioned
from kg.split import Split
from phrasing.sentences.templates import Templates
from probes.query_sets import Ranking
from probes.ranking.candidate_scores import candidate_scores
from probes.ranking.prober import Prober
from probes.settings import ProbeSettings

_NEGLIGIBLE = math.log(1e-9)


class _Shape:
    """What a relation never does in the facts: give a second object or subject, or loop."""

    def __init__(self, facts: Sequence[Fact]) -> None:
        self._subjects = Counter(fact.subject for fact in facts)
        self._objects = Counter(fact.object for fact in facts)
        self._one_object = max(self._subjects.values()) == 1
        self._one_subject = max(self._objects.values()) == 1
        self._loops = any(fact.subject == fact.object for fact in facts)

    def allows(self, subject: str, target: str) -> bool:
        return not (
            (self._one_object and subject in self._subjects)
            or (self._one_subject and target in self._objects)
            or (subject == target and not self._loops)
        )

    def add(self, fact: Fact) -> None:
        self._subjects[fact.subject] += 1
        self._objects[fact.object] += 1


def guess(
    model: Any,
    tokenizer: Any,
    templates: Templates,
    names: Mapping[str, str],
    known: Collection[Fact],
    confidence: float,
    keep_shape: bool,
) -> dict[Fact, float]:
    """Ask about every entity and relation of the known facts. Nothing else of a split is seen."""
    entities = {entity: names[entity] for entity in sorted(mentioned(known))}
    split = Split(entities, tuple(known), {}, ())
    prober = Prober(Ranking(split, templates, ProbeSettings()), tokenizer)
    found: dict[Fact, float] = {}
    floor = _NEGLIGIBLE if keep_shape else math.log(confidence)
    for relation in prober.split.relations:
        scores = candidate_scores(model, prober, list(entities), relation, floor)
        facts = [fact for fact in known if fact.relation == relation]
        by_subject = dict(zip(entities, scores, strict=True))
        found |= dict(choose(by_subject, facts, confidence, keep_shape))
    return found


def choose(
    scores: Mapping[str, Mapping[str, float]],
    facts: Sequence[Fact],
    confidence: float,
    keep_shape: bool,
) -> Iterator[tuple[Fact, float]]:
    """At most one new fact of a relation per subject, from each one's log-probabilities.

    A guess's confidence is its probability. With `keep_shape` it is its share of the probability
    of the names that are still possible, and of two guesses that conflict the likelier stays.
    """
    shape, taught = _Shape(facts), defaultdict(set)
    for subject, _, target in facts:
        taught[subject].add(target)
    offers = []
    for subject, answers in scores.items():
        possible = {
            target: score
            for target, score in answers.items()
            if target not in taught[subject] and (not keep_shape or shape.allows(subject, target))
        }
        if possible:
            best = max(possible, key=possible.__getitem__)
            # The names that the search passed over count as if each just missed being found.
            rest = _NEGLIGIBLE + math.log(len(scores))
            total = np.logaddexp.reduce([rest, *possible.values()]) if keep_shape else 0.0
            if (share := math.exp(possible[best] - total)) >= confidence:
                offers.append((-possible[best], Fact(subject, facts[0].relation, best), share))
    for _, fact, share in sorted(offers):
        if not keep_shape or shape.allows(fact.subject, fact.object):
            shape.add(fact)
            yield fact, share
