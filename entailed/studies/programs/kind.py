"""A study of programs, to the code that runs recipes."""

from pathlib import Path

from entailed.reporting.scores import ScoredStudy
from entailed.runs.kind import Kind
from entailed.studies.programs.job import ProgramJob
from entailed.studies.programs.settings import ProgramSettings


class Programs(Kind):
    settings, job = ProgramSettings, ProgramJob
    folders = ("task.pictures",)

    def load(self, folder: Path) -> ScoredStudy:
        from entailed.studies.programs.report import sections

        return ScoredStudy.load(folder, sections)
