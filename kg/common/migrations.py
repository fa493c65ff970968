"""The only code that knows of older formats. It brings a stored record up to date as it is read.

Each of our `.json` files has a format of its own, which is 1 more than its number of steps below.
A step changes a record of the format before it in place. Nothing is written back.
"""

from collections.abc import Callable
from typing import Any

from kg.common.errors import InputError

Record = dict[str, Any]
_LOOK_UP = " If you look up {{ subject }}, the {{ noun }} listed is {{ object }}{{ end }}"


def _arm_to_2(settings: Record) -> None:
    """Splits were always random, English was possessive, and `unseen` named a single sentence."""
    settings["split"]["random"] = True
    settings["phrase"]["english"] = "possessive"
    if "batch_size" in settings["train"]:  # The identity of an untrained arm has only its steps.
        settings["train"].setdefault("start_token", False)
    for table, key in (("phrase", "templates"), ("probe", "reworded")):
        if settings[table].get(key) == "unseen":
            settings[table][key] = _LOOK_UP


def _run_to_2(run: Record) -> None:
    run.setdefault("swept", [])
    run["defaults"] = {}
    if run.setdefault("study", "facts") == "facts":
        run["defaults"] = {
            "split.random": True,
            "phrase.english": "possessive",
            "train.start_token": False,
        }
        for settings in run["arms"].values():
            _arm_to_2(settings)


def _job_to_2(job: Record) -> None:
    if job.setdefault("study", "facts") == "facts":
        _arm_to_2(job["settings"])
        _arm_to_2(job["identity"])
        del job["identity"]["phrase"]["english"]


def _started_to_2(started: Record) -> None:
    if "corpus" in started["identity"]:
        started["identity"].setdefault("start_token", False)


def _finetune_to_2(record: Record) -> None:
    """The first records were of plain text, and told of the last finetune alone.

    A model whose corpus named no wording was asked in the possessive one, whose table is empty.
    """
    if "corpus" in record:
        record["templates"] = record["templates"] or [{}]
        own = {**record["corpus"], "templates": record["templates"], "phrased": False}
        record.setdefault("forms", ["text"])
        record.setdefault("history", {"corpora": [own], "gap": None, "follows_base": True})


def _retire(train: Record) -> None:
    """Four of AdamW's settings are gone, and Gauss-Newton steps once met all pairs in turn."""
    used = [
        key for key in ("kl_facts", "kl_neighbours", "damp", "relative_lr") if train.pop(key, 0)
    ]
    if used:
        train["retired"] = f"the setting {used[0]}"
    elif train.get("optimizer") == "gauss-newton":
        train["retired"] = "the earlier schedule of Gauss-Newton steps"


def _arm_to_3(settings: Record) -> None:
    _retire(settings["train"])
    if "dialogues" in (without := settings["phrase"].get("without", [])):
        without.remove("dialogues")
    for table, key in (("phrase", "templates"), ("probe", "reworded")):
        if settings[table].get(key) == "unseen-all":
            settings[table][key] = "unseen"


def _run_to_3(run: Record) -> None:
    for settings in run["arms"].values() if run["study"] == "facts" else ():
        _arm_to_3(settings)


def _job_to_3(job: Record) -> None:
    if job["study"] == "facts":
        _arm_to_3(job["settings"])
        _arm_to_3(job["identity"])


def _started_to_3(started: Record) -> None:
    _retire(started["identity"])


def _finetune_to_3(record: Record) -> None:
    _retire(record["settings"])


def _taught_to_2(about: Record) -> None:
    """Its replies were judged only right or wrong, and its base was named as it was given."""
    about.setdefault("origin", about["model"])
    about["licence"] = {"license": about["licence"]} if about.get("licence") else {}
    about |= {"topic": None, "other_graphs": []}


def _known_facts_to_2(known: Record) -> None:
    known["other_graphs"] = []


STEPS: dict[str, list[Callable[[Record], None]]] = {
    "run.json": [_run_to_2, _run_to_3],
    "job.json": [_job_to_2, _job_to_3],
    "started.json": [_started_to_2, _started_to_3],
    "finetune.json": [_finetune_to_2, _finetune_to_3],
    "teach.json": [_taught_to_2],
    "facts.json": [_known_facts_to_2],
}


def format_of(name: str) -> int:
    """The format in which a file of this name is written."""
    return 1 + len(STEPS.get(name, ()))


def migrated(name: str, record: Record, where: object) -> Record:
    """A stored record as this version would have written it, less its format number."""
    stored = record.pop("format", None)
    if type(stored) is not int or not 1 <= stored <= format_of(name):
        raise InputError(
            f"{where}: has format {stored!r}, and this version reads formats up to "
            f"{format_of(name)}; upgrade entailed if a newer version wrote it"
        )
    try:
        for step in STEPS.get(name, [])[stored - 1 :]:
            step(record)
    except (KeyError, TypeError, AttributeError):
        raise InputError(f"{where}: is damaged: it lacks what format {stored} holds") from None
    return record
