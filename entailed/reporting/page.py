"""The report: one HTML file that needs nothing else, and its figures and table as files."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from entailed.reporting.drawing import Picture, colours_of, styled
from entailed.reporting.html import render
from kg.common import files, outputs
from kg.common.settings import flatten

MARK = b'<meta name="generator" content="entailed">'
_LATEX = {sign: f"\\{sign}" for sign in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
}


class Results(Protocol):
    """A run, some probes, or some taught models."""

    name: str
    about: dict[str, Any]
    """As in `run.json`."""
    template: str
    """Its part of the page, by its path in this package."""

    @property
    def arm_names(self) -> list[str]: ...

    def averages(self) -> list[dict[str, Any]]:
        """A row for each arm."""

    def headline(self) -> tuple[list[str], list[list[str]], str]:
        """Columns, cells and caption, as people read them."""

    def sections(self, colours: Mapping[str, str]) -> list[Any]:
        """Its pictures, and any tables between them."""


class Part(NamedTuple):
    study: Results
    sections: list[Any]
    settings: list[tuple[str, str]]
    unfinished: str


def write_page(parts: Sequence[Part], path: Path, comparisons: Sequence[Any] | None = None) -> None:
    page = render("reporting/report.html.jinja", parts=parts, comparisons=comparisons)
    beside = outputs.Folder("report.json", (), _listed)
    with beside.writing(path.with_name(f"{path.stem}-files"), force=True) as stage:
        for number, (study, sections, *_) in enumerate(parts, 1):
            prefix = f"{number}-" if len(parts) > 1 else ""
            for picture in (each for each in sections if isinstance(each, Picture)):
                name = prefix + "-".join(re.findall(r"\w+", picture.title.lower()))[:100]
                (stage / f"{name}.svg").write_bytes(picture.svg)
                (stage / f"{name}.pdf").write_bytes(picture.pdf)
            write_csv(study.averages(), stage / f"{prefix}table.csv")
            files.write_text(stage / f"{prefix}table.tex", _as_latex(*study.headline()))
        if comparisons:
            write_csv([each.row for each in comparisons], stage / "differences.csv")
        files.write_json(stage / "report.json", {"files": sorted(p.name for p in stage.iterdir())})
    files.write_text(path, page)


def _listed(folder: Path) -> list[str]:
    return [Path(name).name for name in files.read_json(folder / "report.json")["files"]]


def draw(studies: Sequence[Results]) -> list[list[Any]]:
    """Each study's sections. An arm has one colour throughout."""
    colours = colours_of(name for study in studies for name in study.arm_names)
    with styled():
        return [study.sections(colours) for study in studies]


def changed_settings(study: Any, defaults: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Each key that is not at its default: once where the arms agree, and else by arm."""
    users: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for name, settings in study.about.get("arms", {}).items():
        for key in study.settings_in_use(flat := flatten(settings)):
            users[key][str(flat[key])].append(name)
    for key, values in users.items():
        if len(values) > 1:
            yield key, "; ".join(f"{value} ({', '.join(arms)})" for value, arms in values.items())
        elif str(defaults.get(key)) not in values:
            yield key, next(iter(values))


def write_csv(rows: Sequence[Mapping[str, Any]], path: Path) -> None:
    text, columns = io.StringIO(), list({key: 0 for row in rows for key in row})
    table: list[list[Any]] = [columns, *([row.get(key) for key in columns] for row in rows)]
    csv.writer(text, lineterminator="\n").writerows(map(_inert, cells) for cells in table)
    files.write_text(path, text.getvalue())


def _inert(value: object) -> object:
    """Keep a spreadsheet from running a text as a formula."""
    return f"'{value}" if isinstance(value, str) and re.match(r"[\t\r]|\s*[=+@-]", value) else value


def _as_latex(columns: Sequence[str], rows: Sequence[Sequence[str]], caption: str) -> str:
    escapes = str.maketrans(_LATEX)
    head, *body = (
        " & ".join(c.translate(escapes) for c in row) + r" \\" for row in [columns, *rows]
    )
    start = rf"\begin{{tabular}}{{l{'r' * (len(columns) - 1)}}}"
    lines = [f"% {caption} Needs booktabs.", start, r"\toprule", head, r"\midrule", *body]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])
