"""What the exported formats share: a row for each query, and their files' templates."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined

from kg.common import files
from kg.graph import Fact
from kg.split import Split
from phrasing.sentences.templates import Templates

Answers = Mapping[tuple[str, str], list[str]]
"""By subject and relation, the ids of the objects."""


def true_answers(facts: Sequence[Fact]) -> Answers:
    true = defaultdict(list)
    for subject, relation, target in sorted(facts):
        true[subject, relation].append(target)
    return true


def queries(split: Split, facts: Sequence[Fact], wording: Templates) -> Iterator[dict[str, Any]]:
    for fact in facts:
        prompt, before, after = wording.question(split.entities[fact.subject], fact.relation)
        words = {"prompt": prompt, "before": before, "after": after}
        yield {**fact._asdict(), "depth": split.held_out.get(fact, 0), **words}


def _code(text: str) -> str:
    """As a span of Markdown that shows it as it is."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    gap = " " if fence[1:] else ""
    return fence + gap + " ".join(text.split()) + gap + fence


def fill(template: str, path: Path, **variables: object) -> None:
    jinja = Environment(undefined=StrictUndefined, trim_blocks=True, keep_trailing_newline=True)
    jinja.filters["code"] = _code
    source = files.read_text(Path(__file__).with_name(template))
    files.write_text(path, jinja.from_string(source).render(variables))
