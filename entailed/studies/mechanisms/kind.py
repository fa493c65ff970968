"""A study of mechanisms, to the code that runs recipes."""

from pathlib import Path

from entailed.reporting.scores import ScoredStudy
from entailed.runs.kind import Kind
from entailed.studies.mechanisms.job import MechanismJob
from entailed.studies.mechanisms.settings import MechanismSettings


class Mechanisms(Kind):
    settings, job = MechanismSettings, MechanismJob

    def load(self, folder: Path) -> ScoredStudy:
        from entailed.studies.mechanisms.report import sections

        return ScoredStudy.load(folder, sections)
