"""The corpus: a row of JSON per sentence, written from a split and read back for training."""

import json
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kg import files
from kg.errors import InputError, first_line, unknown
from kg.split import Split
from phrasing.frames import Sentence
from phrasing.paths import MAX_LENGTH, MAX_PATHS, weighted_paths
from phrasing.remedies import BEST, Phraser, check_remedies, walkable
from phrasing.templates import STYLES, Templates


@dataclass(frozen=True)
class Walk:
    """A path through training facts, as a phrasing function receives it."""

    names: tuple[str, ...]
    """The subject's name, then the name reached by each step."""
    relations: tuple[str, ...]
    nouns: tuple[str, ...]


Style = str | Callable[[Walk], str | Iterable[str] | None]


def resolve_style(style: Style, remedies: Collection[str]) -> tuple[Style, set[str]]:
    """The style and remedies, checked, and with `best` spelt out."""
    if style == "best":
        style, remedies = BEST[0], [*BEST[1], *remedies]
    elif isinstance(style, str) and style not in STYLES:
        raise unknown("style", style, (*STYLES, "best"))
    elif remedies and not isinstance(style, str):
        raise InputError("a remedy needs a built-in style, not a phrasing function")
    check_remedies(remedies)
    return style, set(remedies)


def phrase_rows(
    split: Split,
    style: Style,
    templates: Templates,
    *,
    length: int = 2,
    remedies: Collection[str] = (),
    no_shortcuts: bool = False,
    max_paths: int = MAX_PATHS,
    max_length: int = MAX_LENGTH,
    seed: int = 0,
) -> Iterator[dict[str, Any]]:
    """Every row names its `wording` by hash, and the first row holds the `templates` in full."""
    label = style if isinstance(style, str) else getattr(style, "__name__", "function")
    style, remedies = resolve_style(style, remedies)
    templates.check_relations(split.relations)
    avoid = shortcuts(split) if no_shortcuts else ()
    wording, header = templates.hash, json.dumps({"format": files.FORMAT, **templates.table})
    paths = weighted_paths(
        walkable(split.train, remedies),
        length,
        max_paths=max_paths,
        max_length=max_length,
        avoid=avoid,
        round_trips="round-trips" in remedies,
        zero_hop="zero-hop" in remedies,
        seed=seed,
    )
    name_of, trained = split.entities.__getitem__, sorted({fact.relation for fact in split.train})
    phraser = Phraser(templates, str(style), remedies, trained)
    for path, weight in paths:
        names, relations = tuple(map(name_of, path[::2])), path[1::2]
        if isinstance(style, str):
            sentences = phraser(names, relations)
        else:
            walk = Walk(names, relations, tuple(map(templates.noun, relations)))
            said = _call(style, label, walk)
            sentences = [(sentence, len(said)) for sentence in said]
        for (text, answers), among in sentences:
            yield {
                "text": text,
                "style": label,
                "path": path,
                "answers": answers,
                "weight": weight / among,
                "wording": wording,
                "templates": header,
            }
            header = ""
    if header:
        raise InputError(f"the phrasing function {label} gave no sentence for any path")


def shortcuts(split: Split) -> set[tuple[str, str]]:
    """The pairs of entities that `--no-shortcuts` lets no path of two steps or more join."""
    return {(fact.subject, fact.object) for fact in split.held_out}


def _call(function: Callable[[Walk], Any], label: str, walk: Walk) -> list[Sentence]:
    try:
        result = function(walk)
        texts = [result] if isinstance(result, str) else list(result or ())
        return [Sentence(text, _find_answers(text, walk.names)) for text in texts]
    except Exception as error:  # The user's code.
        cause = f"{type(error).__name__}: {first_line(error)}"
        raise InputError(f"the phrasing function {label} failed on {walk}: {cause}") from error


def _find_answers(text: str, names: tuple[str, ...]) -> list[tuple[int, int]]:
    """Each whole-word mention of one of the names, but for the first."""
    spans, at, longest_first = [], 0, sorted(names, key=len, reverse=True)
    while at < len(text):
        for name in longest_first:
            end = at + len(name)
            edges = text[at - 1 : at] + text[end : end + 1]
            if text.startswith(name, at) and not any(map(str.isalnum, edges)):
                spans.append((at, end))
                at = end - 1
                break
        at += 1
    return spans[1:]


def read_rows(path: Path) -> Iterator[dict[str, Any]]:
    """The checked `line`, `text`, `answers` and `weight` of any JSON Lines file with `text`."""
    for line, row in files.read_jsonl(path):
        text, answers = row.get("text"), row.get("answers") or []
        weight = 1.0 if row.get("weight") is None else row["weight"]
        if text is None and "messages" in row:
            raise InputError(f"{path}:{line}: chat messages are for other trainers; needs `text`")
        if not isinstance(text, str) or not text.strip():
            raise InputError(f"{path}:{line}: needs a `text` string that is not empty")
        if type(weight) not in (int, float) or not 0 <= weight < math.inf:
            raise InputError(f"{path}:{line}: `weight` must be a finite number, 0 or more")
        if not isinstance(answers, list) or not all(_is_span(span, text) for span in answers):
            raise InputError(f"{path}:{line}: `answers` must list [start, end] spans of the text")
        yield {"line": line, "text": text, "answers": answers, "weight": float(weight)}


def _is_span(span: Any, text: str) -> bool:
    is_pair = isinstance(span, list) and [type(end) for end in span] == [int, int]
    return is_pair and 0 <= span[0] < span[1] <= len(text)


def read_wordings(path: Path) -> list[dict[str, Any]]:
    """The template tables that a corpus was phrased with: none for a corpus made elsewhere."""
    english = Templates()
    tables = {english.hash: english.table}
    used: dict[str, int] = {}
    for line, row in files.read_jsonl(path):
        if isinstance(wording := row.get("wording"), str):
            used.setdefault(wording, line)
            if row.get("templates"):
                try:
                    table = dict(json.loads(row["templates"]))
                except (TypeError, ValueError):
                    raise InputError(f"{path}:{line}: `templates` is damaged") from None
                files.check_format(table, f"{path}:{line}")
                tables[wording] = {key: table[key] for key in table if key != "format"}
    for wording, line in used.items():
        if wording not in tables:
            raise InputError(
                f"{path}:{line}: the row that holds this wording's templates is missing; "
                "keep the first row that `phrase` wrote"
            )
    return [tables[wording] for wording in used]


def wording_of(tables: Sequence[dict[str, Any]], where: str) -> Templates:
    """The templates that a model or corpus came with; the built-in ones if it has none."""
    if len(tables) > 1:
        raise InputError(f"{where}: has {len(tables)} wordings; choose one with --templates")
    return Templates(tables[0], Path(where)) if tables else Templates()
