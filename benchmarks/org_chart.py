"""The example org chart as `teach` phrases it, for the benchmarks that look inside a run."""

from pathlib import Path

import entailed
from entailed.api.teach_settings import DEFAULT_MODEL, arm_settings
from entailed.studies.facts.arm import Arm
from finetune.models.model_ref import ModelRef
from kg.split import Split
from phrasing.sentences.phrasebook import Phrasebook
from phrasing.sentences.templates import Templates

STAFF = Path(__file__).parents[1] / "examples" / "org-chart" / "staff.csv"
BASE = ModelRef(DEFAULT_MODEL)


def default_arm(seed: int) -> Arm:
    split = Split.closed(entailed.import_graph(STAFF, constraints=["report = ^manager"]))
    book = Phrasebook.for_corpus(Templates.load(None), split, "varied").in_form(True, True)
    return Arm(arm_settings({}, adamw=False), split, book, seed)
