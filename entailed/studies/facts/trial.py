"""What the folder of one finished job, or of one probe, holds."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from entailed.studies.facts.rounds import model_folders, stored_guesses
from finetune.models.scratch.shape import Shape
from kg.common import files
from kg.common.settings import flatten
from kg.graph import Graph
from kg.split import Split
from probes.queries import FACTS, with_groups
from probes.result import ProbeResult
from probes.summaries.analyses import analyse
from probes.summaries.grouping import by_part
from probes.summaries.intervals import count_groups, interval


@dataclass(frozen=True)
class Trial:
    """One arm with one seed."""

    arm: str
    seed: int
    folder: Path
    result: ProbeResult
    on_train: ProbeResult | None
    controls: ProbeResult | None = None
    """If the split has controls, the `result` is that of the trained facts."""

    @classmethod
    def load(cls, arm: str, seed: int, folder: Path) -> "Trial":
        held_out, train = (ProbeResult.load(folder / facts) for facts in FACTS)
        if held_out.metrics["facts"] == "controls":
            return cls(arm, seed, folder, train, None, held_out)
        return cls(arm, seed, folder, held_out, train)

    @cached_property
    def parts(self) -> dict[str, list[dict[str, Any]]]:
        """With controls: the records of those, and of the trained facts in unseen wordings."""
        if not self.controls:
            others = self.result.others
            return {p: [r for r in others if r["part"] == p] for p in ("reworded", "controls")}
        path = self.folder / "reworded" / "train"
        reworded = ProbeResult.load(path).queries if path.exists() else []
        return {"reworded": reworded, "controls": self.controls.queries}

    @cached_property
    def queries(self) -> list[dict[str, Any]]:
        """Its records. Each held-out fact has its `group`, if the split can be found."""
        queries = self.result.queries
        lacks = self.result.metrics["facts"] == "held-out" and "group" not in queries[0]
        split = self.split() if lacks else None
        return with_groups(queries, split) if split else queries

    def log(self, name: str) -> list[dict[str, Any]]:
        """Over all rounds, with the steps counted on from one to the next."""
        lines, done = [], 0
        for folder, record in self._rounds.items():
            rows = files.read_jsonl(folder / name) if (folder / name).exists() else ()
            lines += [{**row, "step": done + row["step"]} for _, row in rows]
            done += record["steps"]
        return lines

    @cached_property
    def _rounds(self) -> dict[Path, dict[str, Any]]:
        paths = (folder / "finetune.json" for folder in model_folders(self.folder))
        return {path.parent: files.read_json(path) for path in paths if path.exists()}

    @cached_property
    def training(self) -> dict[str, Any]:
        """The first round's `finetune.json`, with the steps and tokens of all rounds."""
        records = list(self._rounds.values())
        totals = {key: sum(record[key] for record in records) for key in ("steps", "tokens")}
        return records[0] | totals if records else {}

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The job's, by dotted key. A lone probe has none."""
        path = self.folder / "job.json"
        return flatten(files.read_json(path)["settings"]) if path.exists() else {}

    @property
    def control(self) -> str:
        """Why its accuracy is no result, if it is none."""
        if self.training and self.settings.get("phrase.oracle"):
            return "oracle"
        if self.result.metrics["settings"].get("premises"):
            return "in-context"
        # Another arm of no steps may be a model that was trained elsewhere.
        return "untrained" if self.arm.partition(",")[0] == "untrained" else ""

    @property
    def tries_a_remedy(self) -> bool:
        given = self.settings.get
        phrased = given("phrase.remedies") or given("phrase.style") in ("best", "varied")
        return bool(phrased or given("rounds.count", 1) > 1)

    @cached_property
    def extras(self) -> dict[str, float]:
        """The time in training steps, and the figures that only some jobs have."""
        found = {"seconds": round(sum(line["seconds"] for line in self.log("train.jsonl")), 1)}
        if "generated_accuracy" in self.result.metrics:
            found["generated_accuracy"] = self.result.metrics["generated_accuracy"]
        if unguessed := self.result.metrics.get("unguessed"):
            found |= {f"unguessed_{key}": unguessed[key] for key in ("accuracy", "queries")}
        if general := self.result.metrics.get("general_text"):
            found["general_bits"] = general["bits_per_byte"]
        for facts, key in zip(FACTS, ("reworded", "reworded_train"), strict=True):
            if (path := self.folder / "reworded" / facts / "metrics.json").exists():
                metrics = files.read_json(path)
                found[f"{key}_accuracy"] = metrics["accuracy"]
                if "generated_accuracy" in metrics:
                    found[f"{key}_generated"] = metrics["generated_accuracy"]
        if self.parts["controls"]:
            for name, each in by_part([], [], [self.parts["controls"]]).items():
                found |= {f"{name}_{key}": each[key] for key in ("accuracy", "confidence")}
        bits = self.result.metrics.get("bits", {})
        found |= {f"bits_{key}": value for key, value in bits.items() if key != "facts"}
        if self.settings.get("rounds.self_training") and (split := self.split()):
            guesses = set(stored_guesses(self.folder, split))
            found |= {"guesses": len(guesses), "false_guesses": len(guesses - set(split.facts))}
        return found

    @property
    def model(self) -> tuple[str, str]:
        """The name and revision of the model before any training here."""
        about = self.training or self.result.metrics
        if (path := self.folder / "initial" / "scratch.json").exists():
            return str(Shape(**files.read_json(path)["shape"])), about["revision"]
        return about["model"], about["revision"]

    @cached_property
    def analyses(self) -> dict[str, Any]:
        split = self.split() if self.result.metrics["facts"] == "held-out" else None
        return analyse(split, self.result.queries, self.log("probes.jsonl")) if split else {}

    def by_query(self) -> dict[object, dict[str, Any]]:
        """Its queries, by what makes two alike: the split, the words, the score and the names."""
        found: dict[object, dict[str, Any]] = {}
        metrics, settings = self.result.metrics, self.result.metrics["settings"]
        wording = files.digest(metrics.get("templates"))
        for query in self.queries:
            words: object = query["prompt"], query["continuation"]
            if settings.get("chat"):
                # A prompt then also holds the model's own chat template.
                words = wording, query.get("wording", 0), settings.get("premises")
            fact = metrics["split_hash"], query["subject"], query["relation"], query["object"]
            found[fact, words, query["candidates"], settings.get("score")] = query
        return found

    def split(self) -> Split | None:
        """The split that was probed, if it can still be found."""
        path = Path(self.result.metrics.get("split") or self.folder / "split")
        split = Split.load(path) if (path / "split.json").exists() else None
        if not split and (path / "graph.json").exists():
            split = Split.whole(Graph.load(path))
        return split if split and split.hash == self.result.metrics["split_hash"] else None


def row_of(trial: Trial) -> dict[str, Any]:
    """Its line of `results.csv`."""
    metrics = trial.result.metrics
    low, high = interval([trial.queries]) or (None, None)
    return {
        "arm": trial.arm,
        "seed": trial.seed,
        "accuracy": metrics["accuracy"],
        "train_accuracy": trial.on_train and trial.on_train.accuracy,
        "chance": metrics["chance"],
        "low": low,
        "high": high,
        "mrr": metrics["mrr"],
        "hits_at_10": metrics["hits"].get("10"),
        **metrics["baselines"],
        "queries": metrics["queries"],
        "groups": count_groups(trial.queries),
        "steps": trial.training.get("steps", 0),
        "tokens": trial.training.get("tokens", 0),
        "model": trial.model[0],
        "revision": trial.model[1],
        "split_hash": metrics["split_hash"],
        "tied": metrics["tied"],
        **{f"accuracy_{law}": each["accuracy"] for law, each in metrics.get("by_law", {}).items()},
        **trial.analyses,
        **{f"depth_{depth}": each["accuracy"] for depth, each in metrics["by_depth"].items()},
        "control": trial.control,
        **trial.extras,
    }
