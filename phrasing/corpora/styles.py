"""From a split's training facts to the rows of a corpus, in one of the styles."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from kg.common.errors import InputError, first_line, unknown
from kg.common.settings import Settings, Texts, option
from kg.graph import Fact
from kg.split import Split
from phrasing.content.augmentation import Augmentation
from phrasing.content.exposure_plan import ExposurePlan
from phrasing.content.hops import Hops
from phrasing.content.paths import MAX_HOPS, MAX_LENGTH, MAX_PATHS, weighted_paths
from phrasing.content.remedies import BEST, REMEDIES, Phraser, check_remedies, walkable
from phrasing.corpora.chat import as_chat
from phrasing.english.slots import Sentence
from phrasing.sentences.phrasebook import Phrasebook
from phrasing.sentences.templates import STYLES, Templates

BUILT_IN_STYLES = (*STYLES, "best", "varied")


class PathSettings(Settings):
    length: int = option(2, "The most steps in a sentence.", ge=1)
    remedies: Texts = option([], f"One of {', '.join(REMEDIES)}.", "--remedy", "NAME")
    no_shortcuts: bool = option(False, "Drop the paths that span a held-out fact.")
    weight_column: str | None = option(
        None, "Meet each fact in proportion to this column.", metavar="NAME"
    )
    schedule: Texts = option(
        [], "Train a group of facts only in these steps.", metavar="COLUMN=VALUE:FIRST-LAST"
    )
    max_paths: int = option(MAX_PATHS, "Sample a length with more paths.", ge=1)
    max_length: int = option(MAX_LENGTH, "The most that --length may be.", ge=1)
    max_hops: int = option(MAX_HOPS, "The most steps in all paths together.", ge=1)

    @property
    def counts_exposures(self) -> bool:
        """If so, each sentence states one fact, whatever `length` is."""
        return bool(self.weight_column or self.schedule)


@dataclass(frozen=True)
class Walk:
    """A path through training facts, as a phrasing function receives it.

    It has `names`, which begin with the subject's, and the `relations` and `nouns` of its steps.
    """

    names: tuple[str, ...]
    """The subject's name, then the name reached by each step."""
    relations: tuple[str, ...]
    nouns: tuple[str, ...]


Style = str | Callable[[Walk], str | Iterable[str] | None]


def resolve_style(style: Style, remedies: Collection[str]) -> tuple[Style, set[str]]:
    """The style and remedies, checked, and with `best` spelt out."""
    if style == "best":
        style, remedies = BEST[0], [*BEST[1], *remedies]
    elif isinstance(style, str) and style not in BUILT_IN_STYLES:
        raise unknown("style", style, BUILT_IN_STYLES)
    elif remedies and style == "varied":
        raise InputError("the style varied has its own wordings, and takes no remedy")
    elif remedies and not isinstance(style, str):
        raise InputError("a remedy needs a built-in style, not a phrasing function")
    check_remedies(remedies)
    return style, set(remedies)


def phrase_rows(
    split: Split,
    style: Style,
    phrasebook: Phrasebook,
    wanted: PathSettings,
    *,
    without: Collection[str] = (),
    seed: int = 0,
) -> Iterator[dict[str, Any]]:
    """Every row names its `wording` by hash, and the first row holds the `templates` in full.

    `without` is for the style `varied`.
    """
    label = style if isinstance(style, str) else getattr(style, "__name__", "function")
    style, remedies = resolve_style(style, wanted.remedies)
    if wanted.counts_exposures:
        yield from _planned_rows(split, style, phrasebook, wanted, without, seed)
        return
    if style == "varied":
        yield from varied_rows(augmentation(split, wanted, without, seed), phrasebook)
        return
    templates = phrasebook.templates
    wording, header = templates.hash, templates.header
    paths = weighted_paths(
        walkable(split.train, remedies),
        wanted.length,
        **wanted.model_dump(include={"max_paths", "max_length", "max_hops"}),
        avoid=shortcuts(split) if wanted.no_shortcuts else (),
        round_trips="round-trips" in remedies,
        zero_hop="zero-hop" in remedies,
        seed=seed,
    )
    name_of, trained = split.entities.__getitem__, sorted({fact.relation for fact in split.train})
    phraser = Phraser(templates, str(style), remedies, trained)
    hops = Hops(split.train, split.entities, templates) if "hop-by-hop" in remedies else None
    for path, weight in paths:
        names, relations = tuple(map(name_of, path[::2])), path[1::2]
        if isinstance(style, str):
            sentences = phraser(names, relations)
            if hops and len(relations) == 1 and (in_steps := hops.sentence(Fact(*path))):
                sentences = [(each, 2 * among) for each, among in [*sentences, (in_steps, 1)]]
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


def _planned_rows(
    split: Split,
    style: Style,
    phrasebook: Phrasebook,
    wanted: PathSettings,
    without: Collection[str],
    seed: int,
) -> Iterator[dict[str, Any]]:
    """Each row states one fact, so that its exposures can be set and counted."""
    if wanted.remedies or style == "best":
        raise InputError("--weight-column and --schedule cannot go with a remedy")
    plan = ExposurePlan(split, wanted.weight_column, wanted.schedule)
    plain, without = PathSettings(length=1), [*without, "backwards", "lists"]
    rows, header = phrase_rows(split, style, phrasebook, plain, without=without, seed=seed), ""
    for fact, group in groupby(rows, lambda row: Fact(*row["path"])):
        own = list(group)
        header = header or own[0]["templates"]
        for row in own if plan.weights[fact] else ():
            weight = plan.weights[fact] / len(own)
            yield row | plan.fields(fact) | {"weight": weight, "templates": header}
            header = ""


def augmentation(
    split: Split, wanted: PathSettings, without: Collection[str], seed: int
) -> Augmentation:
    """What the style `varied` says of a split."""
    if wanted.length not in (1, 2):
        raise InputError(f"the style varied has paths of 1 or 2 steps, not {wanted.length}")
    without = [*without, "paths"] if wanted.length == 1 else without
    return Augmentation(split, without, shortcuts(split) if wanted.no_shortcuts else (), seed)


def varied_rows(content: Augmentation, phrasebook: Phrasebook) -> Iterator[dict[str, Any]]:
    templates = phrasebook.as_taught.templates
    wording, header = templates.hash, templates.header
    for row in content.rows(templates, phrasebook.chat):
        yield {
            **row,
            "style": "varied",
            "end": True,
            "wording": wording,
            "templates": header,
        }
        header = ""


def chat_rows(rows: Iterable[Mapping[str, Any]], *more: str) -> Iterator[dict[str, Any]]:
    """The rows as conversations, with `more` of their fields.

    They name their wording unless it is the possessive one.
    """
    possessive = Templates().hash
    for row in rows:
        kept = ["style", "wording", "templates"] if row["wording"] != possessive else []
        kept += ["path", "counted", "steps"] if row.get("counted") else []
        yield as_chat(row) | {key: row[key] for key in (*kept, "subject", *more) if key in row}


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
