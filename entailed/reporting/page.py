"""The report: one HTML file that needs nothing else."""

import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

from entailed.display import span
from entailed.graphs import listed
from entailed.reporting import taught
from entailed.reporting.arms import LEARNED, ArmResult, Study
from entailed.reporting.comparison import Comparison, compare
from entailed.reporting.html import render
from entailed.reporting.scores import ScoredStudy
from entailed.study.config import TRAINING_TABLES
from entailed.study.folder import unfinished
from entailed.study.kinds import KINDS, kind_of
from finetune.models.shape import Shape
from kg import files, outputs
from kg.errors import InputError, log
from kg.graph import Fact
from kg.proofs import Prover
from kg.settings import flatten

_MARK = b'<meta name="generator" content="entailed">'
_SHOWN = 5


def report(
    folders: files.PathLike | Sequence[files.PathLike],
    *,
    out: files.PathLike | None = None,
    force: bool = False,
) -> Path:
    """Write the report of run, probe or teach folders: into the folder if there is one, else here.

    Several folders are also compared, query by query. An earlier report is replaced and any other
    file is not, with `force` or without.
    """
    paths = [Path(folder) for folder in listed(folders)]
    alone = len(paths) == 1 and (paths[0] / taught.MARKER).exists()
    studies = [] if alone else [load_study(path) for path in paths]
    target = Path(out or (paths[0] if len(paths) == 1 else Path()) / "report.html")
    # A report can be made again from its folders, so an older one is nobody's work.
    outputs.check_file(target, True, _MARK)
    if alone:
        taught.write_page(paths[0], target)
        return target
    of_facts = [(str(p), s) for p, s in zip(paths, studies, strict=True) if isinstance(s, Study)]
    comparisons = list(compare(of_facts)) if len(of_facts) > 1 else None
    write_page(studies, target, comparisons)
    for each in comparisons or ():
        points = f"{100 * each.difference:+.1f} points ({span(each.interval)})"
        log.info(f"{each.second} less {each.first}: {points} on {len(each.pairs)} queries")
    if comparisons == []:
        log.warning("These folders share no query on one split, so nothing is paired.")
    return target


def load_study(folder: Path) -> Study | ScoredStudy:
    about = files.read_json(folder / "run.json") if (folder / "run.json").exists() else {}
    study = (Study if kind_of(about, folder) is KINDS["facts"] else ScoredStudy).load(folder)
    if missing := unfinished(folder):
        log.warning(f"{folder}: not finished, and so left out: {missing}.")
    return replace(study, about={**study.about, "unfinished": missing}) if about else study


def write_page(
    studies: Sequence[Study | ScoredStudy],
    path: Path,
    comparisons: Sequence[Comparison] | None = None,
) -> None:
    from entailed.reporting.figures import draw

    page = render(
        "report.html.jinja",
        studies=studies,
        comparisons=comparisons,
        learned=LEARNED,
        draw=draw,
        breakdown=_breakdown,
        samples=_samples,
        worst=_worst,
        settings_table=_settings_table,
    )
    files.write_text(path, page)


def _breakdown(study: Study, field: str) -> dict[Any, dict[str, tuple[float, int]]]:
    """By each value of a field and then by arm: accuracy and queries, over all seeds."""
    correct: dict[Any, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for arm in study.arms:
        for query in (query for trial in arm.trials for query in trial.result.queries):
            if field in query:
                correct[query[field]][arm.name].append(query["correct"])
    return {
        value: {arm: (fmean(found), len(found)) for arm, found in correct[value].items()}
        for value in sorted(correct)
    }


def _samples(arm: ArmResult) -> list[str]:
    """Two sentences of each length, from the first seed's corpus."""
    path = arm.trials[0].folder / "corpus.jsonl"
    by_length = defaultdict(list)
    for _, row in files.read_jsonl(path) if path.exists() else ():
        by_length[len(row["path"]) if isinstance(row.get("path"), list) else 0].append(row["text"])
    rng = random.Random(0)
    drawn = [rng.sample(texts, min(2, len(texts))) for _, texts in sorted(by_length.items())]
    return [text for texts in drawn for text in texts][:8]


def _worst(arm: ArmResult) -> list[dict[str, Any]]:
    errors = [(q, trial) for trial in arm.trials for q in trial.result.queries if q["correct"] < 1]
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


def _settings_table(study: Study | ScoredStudy) -> list[tuple[str, str]]:
    """Each key that is set: once where the arms agree, and by arm where they do not."""
    arms = {name: flatten(settings) for name, settings in study.about["arms"].items()}
    rows = []
    shape = {f"model.{key}" for key in Shape.model_fields}
    for key in next(iter(arms.values())):
        users = defaultdict(list)
        for name, settings in arms.items():
            # A pretrained model has no shape, and one from scratch has no name.
            if "model.name" in settings and key.startswith("model."):
                applies = (key in shape) == bool(settings.get("model.architecture"))
            else:
                applies = settings["train.steps"] != 0 or not key.startswith(TRAINING_TABLES)
            if applies:
                users[str(settings.get(key))].append(name)
        if len(users) > 1:
            rows.append((key, "; ".join(f"{v} ({', '.join(n)})" for v, n in users.items())))
        elif users.keys() - {"None", "[]", "False"}:
            rows.append((key, next(iter(users))))
    return rows
