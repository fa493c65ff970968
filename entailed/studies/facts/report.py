"""What a study of facts shows in its report."""

import random
from collections import defaultdict
from collections.abc import Collection, Mapping
from statistics import fmean
from typing import Any

from entailed.display import number, percent, span
from entailed.reporting.comparison import difference_table
from entailed.reporting.scores import averaged
from entailed.studies.facts import figures
from entailed.studies.facts.results import LEARNED, ArmResult, Study
from entailed.studies.facts.settings import TRAINING_TABLES
from finetune.models.scratch.shape import Shape
from kg.common.errors import InputError
from kg.graph import Fact
from kg.proofs import Prover
from phrasing.corpora.corpus import Corpus
from probes.summaries.baselines import BASELINES

_SHOWN = 5


class FactsReport(Study):
    template, learned, baselines = "studies/facts/facts.html.jinja", LEARNED, BASELINES

    @property
    def arm_names(self) -> list[str]:
        return [arm.name for arm in self.arms if not arm.is_control]

    def headline(self) -> tuple[list[str], list[list[str]], str]:
        if self.arms[0].parts:
            return self._with_controls()
        asked = self.arms[0].trials[0].result.metrics["facts"]
        columns = ["arm", "seeds", asked, "95% interval", "training", "chance", "best heuristic"]
        rows = [
            [
                *(arm.name + arm.caveat, str(len(arm.trials))),
                *(percent(arm.mean("accuracy")), span(arm.interval)),
                *map(percent, (arm.train_accuracy, arm.mean("chance"), arm.best_guess)),
            ]
            for arm in self.arms
        ]
        caption = f"Filtered accuracy, as the mean over seeds, on {self.arms[0].sample}."
        return columns, rows, caption

    def _with_controls(self) -> tuple[list[str], list[list[str]], str]:
        def cell(arm: ArmResult, part: str, key: str = "accuracy") -> str:
            return percent(arm.parts.get(part, {}).get(key))

        columns = ["arm", "seeds", "trained", "95% interval", "unseen wordings", "controls"]
        columns += ["never seen", "confidence there", "chance", "bits stored", "a parameter"]
        rows = [
            [
                *(arm.name + arm.caveat, str(len(arm.trials))),
                *(cell(arm, "trained"), span(arm.interval)),
                *(cell(arm, part) for part in ("reworded", "controls", "unseen_subjects")),
                *(cell(arm, "unseen_subjects", "confidence"), percent(arm.mean("chance"))),
                *(number(arm.mean("bits", key)) for key in ("stored", "per_parameter")),
            ]
            for arm in self.arms
        ]
        caption = (
            "Filtered accuracy, as the mean over seeds. Controls, and the facts of subjects that "
            "were never seen, were held back at random and follow from nothing. Confidence is the "
            "probability of the model's first choice."
        )
        return columns, rows, caption

    def paired(self) -> tuple[list[str], list[list[str]]]:
        return difference_table(self.differences())

    def averages(self) -> list[dict[str, Any]]:
        intervals = {arm.name: arm.interval or (None, None) for arm in self.arms}
        means = averaged(self.rows(), fmean)
        return [
            row | dict(zip(("low", "high"), intervals[row["arm"]], strict=True)) for row in means
        ]

    def sections(self, colours: Mapping[str, str]) -> list[Any]:
        return list(figures.pictures(self.arms, colours))

    def settings_in_use(self, settings: Mapping[str, Any]) -> Collection[str]:
        """A pretrained model has no shape, one from scratch no name, and a control no training."""
        shape = tuple(f"model.{key}" for key in Shape.model_fields)
        unused = ("model.name", "model.revision") if settings.get("model.architecture") else shape
        if settings["train.steps"] == 0:
            unused += TRAINING_TABLES
        return [key for key in settings if not key.startswith(unused)]

    def breakdown(self) -> dict[str, dict[str, tuple[float, int]]]:
        """Each arm's accuracy and queries by law, relation and depth, where there are several."""
        found = {}
        for field, label in (("law", ""), ("relation", ""), ("depth", "depth ")):
            correct: dict[Any, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
            for arm in self.arms:
                for query in (
                    q for trial in arm.trials for q in trial.result.queries if field in q
                ):
                    correct[query[field]][arm.name].append(query["correct"])
            for value in sorted(correct) if len(correct) > 1 else ():
                found[f"{label}{value}"] = {
                    a: (fmean(c), len(c)) for a, c in correct[value].items()
                }
        return found

    @staticmethod
    def samples(arm: ArmResult) -> list[str]:
        """Two sentences of each length, from the first seed's corpus."""
        path = arm.trials[0].folder / "corpus.jsonl"
        by_length = defaultdict(list)
        for row in Corpus.load(path).rows if path.exists() else ():
            by_length[len(row.path)].append(row.text)
        rng = random.Random(0)
        drawn = [rng.sample(texts, min(2, len(texts))) for _, texts in sorted(by_length.items())]
        return [text for texts in drawn for text in texts][:8]

    @staticmethod
    def worst(arm: ArmResult) -> list[dict[str, Any]]:
        errors = [
            (q, trial) for trial in arm.trials for q in trial.result.queries if q["correct"] < 1
        ]
        errors.sort(key=lambda error: (-error[0]["rank"], error[0]["log_prob"]))
        shown = []
        for trial in arm.trials:
            if own := [query for query, source in errors[:_SHOWN] if source is trial]:
                split = trial.split()
                prover = split and Prover(split)
                for query in own:
                    fact = Fact(query["subject"], query["relation"], query["object"])
                    try:
                        proof = str(prover.prove(fact)) if prover else "The split was not found."
                    except InputError as error:
                        proof = str(error)
                    guess = split.entities[query["predicted"]] if split else query["predicted"]
                    shown.append({**query, "seed": trial.seed, "guess": guess, "proof": proof})
        return sorted(shown, key=lambda query: -query["rank"])
