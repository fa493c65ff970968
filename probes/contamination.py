"""Whether a model was trained on the facts that it is asked about."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import compress
from pathlib import Path
from typing import NamedTuple

from finetune.models.sources.history import History
from kg.common import files
from kg.graph import Fact
from kg.split import Split
from phrasing.corpora.corpus import Corpus
from phrasing.corpora.leaks import Scan
from phrasing.sentences.descriptions import described
from phrasing.sentences.prompt_templates import all_sentences, ways_to_ask
from phrasing.sentences.templates import Templates


class TrainedOn(NamedTuple):
    facts: int | None
    """None where none was found, but not all could be searched."""
    doubt: str | None
    """Why there may be more."""


def _in_the_bank(own: Templates, split: Split) -> Iterator[Templates]:
    """Each row that the style `varied` can write for one fact, as a wording of its own."""
    relations = split.relations if own.has_bank else ()
    ways = {relation: all_sentences(own, relation, own.end) for relation in relations}
    for relation in relations if own.has_replies else ():
        ways[relation] += ways_to_ask(own, "questions", [relation], chat=True)
    for at in range(max(map(len, ways.values()), default=0)):
        yield own.asking({relation: each[at] for relation, each in ways.items() if each[at:]})


def trained_on(
    history: History, split: Split, facts: Sequence[Fact], asked: Templates
) -> TrainedOn:
    """A fact counts in the wording that it is asked in, and in any that was trained in."""
    if not history.corpora:
        return TrainedOn(None, history.gap or "the model has no record of its training")
    tables = {files.digest(t): t for corpus in history.corpora for t in corpus["templates"]}
    trained = [described(Templates(table), split) for table in tables.values()]
    wordings = [asked, Templates(), *trained]
    left, doubt = set(facts), history.gap
    for wording in (*wordings, *(way for own in trained for way in _in_the_bank(own, split))):
        ordered = list(left)
        whole_rows = history.has(wording.statement(fact, split.entities) for fact in ordered)
        left -= set(compress(ordered, whole_rows))
    for about in history.corpora:
        # A built-in style gives each of its facts a row, so there the hashes have the last word.
        if not left or about["phrased"]:
            continue
        path = Path(about["path"])
        if not path.is_file() or files.digest_file(path) != about["hash"]:
            doubt = f"its corpus, {path}, is gone or has changed"
            continue
        corpus = Corpus.load(path)
        left -= Scan(left, split).stated(corpus.rows, wordings).keys()
        if row := Scan(left, split).suspect(corpus.rows, asked):
            doubt = f"{path}:{row.line} may state one in other words"
    count = len(set(facts)) - len(left)
    return TrainedOn(count or (None if doubt else 0), doubt if left else None)


def count_rows(history: History, facts: Iterable[Fact], split: Split, templates: Templates) -> int:
    """How many of the facts were whole rows of the model's corpora, in this wording."""
    return int(history.has(templates.statement(fact, split.entities) for fact in facts).sum())
