"""A split as a Hugging Face dataset: its facts and, in full, its paths, questions and proofs."""

import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from entailed.exporting.common import fill, queries
from kg.common import files
from kg.common.errors import InputError, log
from kg.common.settings import Settings, option
from kg.graph import Fact
from kg.proofs import Prover
from kg.split import SPLIT, Split
from phrasing import bank
from phrasing.styles import BUILT_IN_STYLES, PathSettings, phrase_rows
from phrasing.templates import Templates
from phrasing.varied import MAX_FACTS
from probes.queries import choose_facts

_PARTS = ("train", "validation", "test")
FILES = ["train.jsonl", "test.jsonl", "entities.jsonl", "README.md"]
FILES += [f"split/{name}" for name in (SPLIT.marker, *SPLIT.names)]
MORE_FILES = ["validation.jsonl", *(f"questions/{part}.jsonl" for part in _PARTS)]
MORE_FILES += [f"paths/{style}.jsonl" for style in BUILT_IN_STYLES]
_VALIDATION = 0.2


class DatasetSettings(Settings):
    full: bool = option(False, "With paths, questions and proofs, as `natural` implies.")
    validation: float | None = option(
        None, "The share of held-out questions set aside: 0.2 in a full dataset.", ge=0, lt=1
    )
    length: int = option(2, "The most steps in a full dataset's paths.", ge=1)
    source: str | None = option(None, "Where the facts come from, for the card.", metavar="TEXT")
    license: str | None = option(None, "The hub's id of their licence: cc0-1.0.", metavar="ID")

    def check(self) -> None:
        if self.license and not re.fullmatch(r"[A-Za-z0-9][\w.+-]*", self.license, re.ASCII):
            raise InputError(f"--license {self.license!r} must be an id, such as cc-by-4.0")


def write(
    folder: Path, split: Split, wording: Templates, name: str, wanted: DatasetSettings, seed: int
) -> None:
    usual = _VALIDATION if wanted.full else 0
    share = usual if wanted.validation is None else wanted.validation
    asked = choose_facts(split, "held-out", None, 0) if split.held_out or not wanted.full else []
    parts = {"train": split.train, **_set_aside(asked, share, seed)}
    parts = {part: facts for part, facts in parts.items() if facts}
    prover = Prover(split) if wanted.full else None
    counts: dict[str, dict[str, int]] = defaultdict(dict)
    for part, facts in parts.items():
        # A training row must not give a held-out answer away.
        known = split.train if part == "train" else split.facts
        rows = (_fact(row, split, wording, prover) for row in queries(split, facts, known, wording))
        counts["default"][part] = files.write_jsonl(folder / f"{part}.jsonl", rows)
        if wanted.full and not wording.is_symbolic:
            path = folder / "questions" / f"{part}.jsonl"
            counts["questions"][part] = files.write_jsonl(
                path, _questions(split, facts, known, wording)
            )
    for style in _styles(split, wording) if wanted.full else ():
        paths = PathSettings(length=min(wanted.length, 2) if style == "varied" else wanted.length)
        said = phrase_rows(split, style, wording, paths, seed=seed)
        counts[style]["train"] = files.write_jsonl(folder / "paths" / f"{style}.jsonl", said)
    entities = ({"id": entity, "name": text} for entity, text in split.entities.items())
    counts["entities"]["train"] = files.write_jsonl(folder / "entities.jsonl", entities)
    split.save(folder / "split")
    from_wikidata = "wikidata" in split.source
    fill(
        "card.md.jinja",
        folder / "README.md",
        name=name,
        split=split,
        counts=counts,
        styles=[style for style in BUILT_IN_STYLES if style in counts],
        depths=sorted(Counter(split.held_out[fact] for fact in parts.get("test", ())).items()),
        version=version("entailed"),
        wanted=wanted,
        model_written=wording.has_grammar or wanted.full,
        source=wanted.source or _source(split.source),
        license=(wanted.license or ("cc0-1.0" if from_wikidata else "unknown")).lower(),
    )
    if wanted.full and not (wanted.license or from_wikidata):
        log.warning("The card gives the licence as unknown; before you publish, pass --license.")


def _styles(split: Split, wording: Templates) -> list[str]:
    if len(split.train) > MAX_FACTS:
        log.warning(f"The style varied is left out: it takes up to {MAX_FACTS:,} facts.")
    can_vary = len(split.train) <= MAX_FACTS and not wording.is_symbolic
    return [style for style in BUILT_IN_STYLES if can_vary or style != "varied"]


def _set_aside(facts: Sequence[Fact], share: float, seed: int) -> dict[str, Sequence[Fact]]:
    """By whole questions, since a row lists all the answers of its question."""
    questions = sorted({fact[:2] for fact in facts})
    count = max(0, min(max(1, round(share * len(questions))), len(questions) - 1)) if share else 0
    aside = set(random.Random(f"validation {seed}").sample(questions, count))
    return {
        "validation": [fact for fact in facts if fact[:2] in aside],
        "test": [fact for fact in facts if fact[:2] not in aside],
    }


def _fact(
    row: dict[str, Any], split: Split, wording: Templates, prover: Prover | None
) -> dict[str, Any]:
    fact = Fact(row["subject"], row["relation"], row["object"])
    answer = wording.answer(split.entities[fact.object], fact.relation)
    row["continuation"] = row.pop("before") + answer + row.pop("after")
    row["text"] = row["prompt"] + row["continuation"]
    if prover:
        proof = prover.prove(fact)
        premises = [wording.statement(f, split.entities).strip() for f in proof.training_facts()]
        row |= {"proof": str(proof), "premises": premises}
    return row


def _questions(
    split: Split, facts: Sequence[Fact], known: Sequence[Fact], wording: Templates
) -> Iterator[dict[str, Any]]:
    names, wording, own = split.entities, bank.with_bank(wording, split), set(facts)
    answers = defaultdict(list)
    for fact in sorted(known):
        answers[fact[:2]].append(fact)
    for subject, relation in sorted({fact[:2] for fact in facts}):
        asked = bank.plain_question(wording, relation)
        found = answers[subject, relation]
        yield {
            "subject": subject,
            "relation": relation,
            "question": (asked.texts[0] + asked.said(names[subject], 0) + asked.texts[1]).strip(),
            "answers": [names[fact.object] for fact in found],
            "targets": [names[fact.object] for fact in found if fact in own],
        }


def _source(source: Mapping[str, Any]) -> str:
    found = "Wikidata" if "wikidata" in source else source.get("endpoint")
    found = found or ", ".join(map(str, source.get("files", ())))
    found = found or ("a generated world" if "world" in source else "not recorded")
    return f"{found}, under invented names" if source.get("renamed") else str(found)
