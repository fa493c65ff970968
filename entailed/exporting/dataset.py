"""A split as a Hugging Face dataset: its facts, paths, questions and proofs."""

import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from entailed.exporting.common import Answers, fill, queries, true_answers
from kg.common import files
from kg.common.errors import InputError, log, unknown
from kg.common.settings import Settings, Texts, option
from kg.constraints import compile_rules, parse
from kg.graph import Fact
from kg.index import Index
from kg.proofs import Prover
from kg.split import SPLIT, Split
from kg.wikidata.terms import is_item
from phrasing.content.augmentation import MAX_FACTS
from phrasing.content.paths import MAX_PATHS
from phrasing.corpora.styles import BUILT_IN_STYLES, PathSettings, phrase_rows
from phrasing.english.slots import Pattern
from phrasing.sentences.language import sayable_length
from phrasing.sentences.phrasebook import Phrasebook
from phrasing.sentences.prompt_templates import plain_question, ways_to_ask
from phrasing.sentences.templates import Templates
from probes.queries import choose_facts

_PARTS = ("train", "validation", "test")
FILES = ["train.jsonl", "test.jsonl", "entities.jsonl", "README.md"]
FILES += [f"split/{name}" for name in (SPLIT.marker, *SPLIT.names) if "columns" not in name]
MORE_FILES = ["validation.jsonl", *(f"questions/{part}.jsonl" for part in _PARTS)]
MORE_FILES += [f"paths/{style}.jsonl" for style in BUILT_IN_STYLES]
MORE_FILES += [name.replace("jsonl", "parquet") for name in FILES + MORE_FILES if "jsonl" in name]
MAX_TRUE = 100
"""The most answers that a fact's row repeats. With all of them, a hub's rows would be quadratic."""
_COLUMNS = {
    "default": "subject relation object depth prompt true continuation text proof premises",
    "questions": "subject relation question answers targets true",
    "entities": "id name",
    "paths": "text style path answers weight wording templates",
    "varied": "text path subject answers weight style end wording templates",
}
CONFIGS = ("default", "questions", *BUILT_IN_STYLES)
_PATHS_A_FACT, _FEWEST_PATHS = 4, 10_000


class DatasetSettings(Settings):
    validation: float = option(0.2, "The share of held-out questions set aside.", ge=0, lt=1)
    length: int = option(2, "The most steps in the dataset's paths.", ge=1)
    configs: Texts = option(
        [], f"Write only these, besides the facts: {', '.join(CONFIGS)}.", "--config", "NAME"
    )
    source: str | None = option(None, "Where the facts come from, for the card.", metavar="TEXT")
    license: str | None = option(None, "The hub's id of their licence: cc0-1.0.", metavar="ID")

    def check(self) -> None:
        for name in set(self.configs) - set(CONFIGS):
            raise unknown("configuration", name, CONFIGS, "--config")
        if self.license and not re.fullmatch(r"[A-Za-z0-9][\w.+-]*", self.license, re.ASCII):
            raise InputError(f"--license {self.license!r} must be an id, such as cc-by-4.0")


def write(
    folder: Path,
    split: Split,
    phrasebook: Phrasebook,
    name: str,
    wanted: DatasetSettings,
    seed: int,
) -> None:
    asked = choose_facts(split, "held-out", None, 0) if split.held_out else []
    parts = {"train": split.train, **_set_aside(asked, wanted.validation, seed)}
    parts = {part: facts for part, facts in parts.items() if facts}
    prover, wording = Prover(split), phrasebook.templates
    varied = None if wording.is_symbolic else phrasebook.with_bank(split)
    counts: dict[str, dict[str, int]] = defaultdict(dict)

    def save(config: str, part: str, file: str, rows: Iterable[Mapping[str, Any]]) -> None:
        counts[config][part] = files.write_jsonl(path := folder / f"{file}.jsonl", rows)
        _copy_as_parquet(path, config)

    for part, facts in parts.items():
        # A training row must not give a held-out answer away.
        true = true_answers(split.train if part == "train" else split.facts)
        rows = (_fact(row, split, wording, true, prover) for row in queries(split, facts, wording))
        save("default", part, part, rows)
        if "questions" in (wanted.configs or CONFIGS):
            lists = _questions(split, facts, true, varied or phrasebook)
            save("questions", part, f"questions/{part}", lists)
    max_paths = min(MAX_PATHS, max(_FEWEST_PATHS, _PATHS_A_FACT * len(split.train)))
    for style in _styles(split, wording):
        length = min(wanted.length, 2) if style == "varied" else wanted.length
        length = sayable_length(wording, style, length)
        if not length or style not in (wanted.configs or CONFIGS):
            continue
        paths = PathSettings(length=length, max_paths=max_paths)
        own = varied if varied and style == "varied" else phrasebook
        said = phrase_rows(split, style, own, paths, seed=seed)
        save(style, "train", f"paths/{style}", said)
    entities = ({"id": entity, "name": text} for entity, text in split.entities.items())
    save("entities", "train", "entities", entities)
    # Further columns may be private, and nobody asked to publish them.
    replace(split, columns={}).save(folder / "split")
    notes = list(_notes(split, parts.get("test", ())))
    from_wikidata = "wikidata" in split.source
    fill(
        "card.md.jinja",
        folder / "README.md",
        name=name,
        split=split,
        support=_support(split),
        counts=counts,
        notes=notes,
        contents=files.digest(
            [files.digest_file(path) for path in sorted(folder.rglob("*.jsonl"))]
        ),
        styles=[style for style in BUILT_IN_STYLES if style in counts],
        depths=sorted(Counter(split.held_out[fact] for fact in parts.get("test", ())).items()),
        version=version("entailed"),
        wanted=wanted,
        max_true=MAX_TRUE,
        max_paths=max_paths,
        source=wanted.source or _source(split.source),
        license=(wanted.license or ("cc0-1.0" if from_wikidata else "unknown")).lower(),
    )
    for note in notes:
        log.warning(note)
    if not phrasebook.templates.is_english and not wording.keys("bank.questions"):
        log.warning(
            "The English questions are left out, as the templates are not in English; the key "
            "`bank.questions` or `relations.NAME.questions` adds your own."
        )
    if not (wanted.license or from_wikidata):
        log.warning("The card gives the licence as unknown; before you publish, pass --license.")


def _notes(split: Split, test: Sequence[Fact]) -> Iterator[str]:
    """What a user of the dataset would otherwise find out too late."""
    raw = {e for e, name in split.entities.items() if is_item(name) or name.endswith(f" ({e})")}
    if count := sum(fact.subject in raw or fact.object in raw for fact in split.facts):
        yield (
            f"{count:,} of the {len(split.facts):,} facts have a raw id in their sentences, as "
            f"{split.entities[min(raw)]!r} does: an entity has no label, or shares one."
        )
    asked = {fact[:2] for fact in test}
    if count := len(asked.intersection(fact[:2] for fact in split.train)):
        yield (
            f"{count:,} of the {len(asked):,} test questions are also training questions, with "
            "other answers. Score only their held-out answers, which are the `targets`."
        )


def _copy_as_parquet(source: Path, config: str) -> None:
    """`datasets` guesses the types in JSON, and would turn the text 2017-11-30 into a date."""
    import pyarrow as arrow
    from pyarrow import json, parquet

    texts = arrow.list_(arrow.string())
    types = dict.fromkeys(("true", "premises", "answers", "targets", "path"), texts)
    types |= {"depth": arrow.int64(), "weight": arrow.float64(), "end": arrow.bool_()}
    if config in BUILT_IN_STYLES:
        types |= {"answers": arrow.list_(arrow.list_(arrow.int64())), "subject": texts}
    columns = _COLUMNS.get(config, _COLUMNS["paths"]).split()
    schema = arrow.schema((name, types.get(name, arrow.string())) for name in columns)
    how = json.ReadOptions(block_size=1 << 26), json.ParseOptions(explicit_schema=schema)
    table = json.read_json(source, *how) if source.stat().st_size else schema.empty_table()
    parquet.write_table(table, source.with_suffix(".parquet"), compression="zstd")


def _support(split: Split) -> Sequence[object]:
    from kg.support import rule_support

    rules = compile_rules(map(parse, split.constraints), Index(split.facts), split.entities)
    return rule_support(split.facts, rules)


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
    row: dict[str, Any], split: Split, wording: Templates, true: Answers, prover: Prover
) -> dict[str, Any]:
    fact = Fact(row["subject"], row["relation"], row["object"])
    answer = wording.answer(split.entities[fact.object], fact.relation)
    row["true"] = true[fact[:2]] if len(true[fact[:2]]) <= MAX_TRUE else None
    row["continuation"] = row.pop("before") + answer + row.pop("after")
    row["text"] = row["prompt"] + row["continuation"]
    if split.has_controls and fact in split.held_out:
        return row | {"proof": "", "premises": []}
    proof = prover.prove(fact)
    premises = [wording.statement(f, split.entities).strip() for f in proof.training_facts()]
    return row | {"proof": str(proof), "premises": premises}


def _questions(
    split: Split, facts: Sequence[Fact], true: Answers, phrasebook: Phrasebook
) -> Iterator[dict[str, Any]]:
    """Where the wording has no questions, a fact's prompt stands for one."""
    names, own, wording = split.entities, set(facts), phrasebook.templates

    @cache
    def pattern(relation: str) -> Pattern:
        if phrasebook.templates.is_english and not wording.is_symbolic:
            return plain_question(wording, relation)
        ways = ways_to_ask(wording, "questions", [relation], True)
        return ways[0] if ways else wording.pattern("", (relation,))

    for subject, relation in sorted({fact[:2] for fact in facts}):
        asked, found = pattern(relation), true[subject, relation]
        yield {
            "subject": subject,
            "relation": relation,
            "question": asked.lead.fill([names[subject]]).text.strip(),
            "answers": [names[each] for each in found],
            "targets": [names[each] for each in found if (subject, relation, each) in own],
            "true": found,
        }


def _source(source: Mapping[str, Any]) -> str:
    found = "Wikidata" if "wikidata" in source else source.get("endpoint")
    found = found or ", ".join(map(str, source.get("files", ())))
    found = found or ("a generated world" if "world" in source else "not recorded")
    return f"{found}, under invented names" if source.get("renamed") else str(found)
