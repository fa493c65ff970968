"""Filtered accuracy for the `evaluate` library, which loads this file as a script."""

from statistics import fmean

import datasets
import evaluate

from kg.common.errors import InputError
from probes.ranking.rank import Rank

_INPUTS = """
Args:
    predictions: for each query, the score of every candidate; higher is better.
    references: for each query, the index of the answer that is asked about, and then the
        indices of its other true answers, which are filtered out.
Returns:
    accuracy, chance and mrr, with ties shared.
"""


class FilteredAccuracy(evaluate.Metric):
    def _info(self) -> evaluate.MetricInfo:
        return evaluate.MetricInfo(
            description="How often an answer outranks every candidate that is not also true.",
            citation="",
            inputs_description=_INPUTS,
            features=datasets.Features(
                predictions=datasets.List(datasets.Value("float64")),
                references=datasets.List(datasets.Value("int64")),
            ),
        )

    def _compute(
        self, predictions: list[list[float]], references: list[list[int]]
    ) -> dict[str, float]:
        standings, chances = [], []
        for scores, true in zip(predictions, references, strict=True):
            if not true or not all(0 <= index < len(scores) for index in true):
                raise InputError(f"references {true} must be indices of the {len(scores)} scores")
            rivals = [score for index, score in enumerate(scores) if index not in true]
            standings.append(Rank.of(scores[true[0]], rivals))
            chances.append(1 / (1 + len(rivals)))
        return {
            "accuracy": fmean(standing.correct for standing in standings),
            "chance": fmean(chances),
            "mrr": fmean(1 / standing.rank for standing in standings),
        }
