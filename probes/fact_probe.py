"""A probe of a split's facts: its queries, and the metrics and baselines of their records."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from kg.columns import cells_of
from kg.common import files
from kg.common.errors import InputError, log, unknown
from kg.common.versions import versions
from kg.graph import Fact, check_relations
from kg.split import Split
from phrasing.sentences.phrasebook import Phrasebook
from probes import general_text
from probes.chunk_cache import ChunkCache
from probes.queries import Candidates, choose_facts, with_groups
from probes.query_sets import Query, QuerySet, Ranking, Record
from probes.ranking.namesakes import under_real_labels
from probes.result import ProbeResult
from probes.settings import ProbeSettings
from probes.summaries.baselines import baselines, guesses, missed
from probes.summaries.grouping import by_column
from probes.summaries.intervals import Records
from probes.summaries.metrics import answer_bits, mean_correct, stored_bits, summarise, summarise_on

if TYPE_CHECKING:
    from finetune.models.sources.live import LiveModel

EXPOSURES = "exposures"
"""The column that a model's own count of them gives."""
SCORES = ("answer", "sentence", "bare-sentence")


@dataclass(frozen=True)
class FactProbe:
    split: Split
    phrasebook: Phrasebook
    settings: ProbeSettings
    which: str
    """The facts to ask about: "held-out", "train" or "all"."""
    seed: int
    score: str | None = None
    relations: Sequence[str] = ()
    wordings: Sequence[int] = ()
    """The numbers of the wordings to ask in, if not all."""
    normalize: bool = False

    @cached_property
    def facts(self) -> list[Fact]:
        if self.score not in (None, *SCORES):
            raise unknown("score", str(self.score), SCORES, "--score")
        check_relations(self.relations, self.split.relations, "--relation")
        return choose_facts(self.split, self.which, self.settings.limit, self.seed, self.relations)

    @property
    def _score(self) -> str:
        return self.score or ("sentence" if self.phrasebook.is_benchmark else "answer")

    def queries(self, split: Split, facts: Sequence[Fact]) -> list[Query]:
        """Each fact in each wording that its relation has."""
        book, ways = self.phrasebook, self.phrasebook.wordings(split)
        asked = [facts] * len(ways)
        if book.is_benchmark:
            relations, whole = {fact.relation for fact in facts}, self._score != "answer"
            own = {name: book.benchmark_patterns(split, name, whole) for name in relations}
            count = max(len(split.source["templates"].get(name, ())) or 1 for name in relations)
            patterns = [{r: own[r][at] for r in own if at in own[r]} for at in range(count)]
            asked = [[fact for fact in facts if fact.relation in each] for each in patterns]
            ways = [ways[0].asking(each) for each in patterns]
        if absent := set(self.wordings) - set(range(len(ways))):
            raise InputError(f"--wording {min(absent)}: they are 0 to {len(ways) - 1}")
        is_numbered = len(ways) > 1 or self.wordings or book.is_benchmark
        settings, queries = self.settings.model_copy(update={"chat": book.chat}), []
        for at in sorted(set(self.wordings)) or range(len(ways)):
            how = self._score, book.is_benchmark, self.normalize
            ranking = Ranking(split, ways[at], settings, *how)
            about = {"wording": at} if is_numbered else {}
            queries += [Query(about, fact, ranking) for fact in asked[at]]
        if not queries:
            raise InputError("these wordings have their answers first; pass --score sentence")
        return queries

    def run(
        self,
        model: "LiveModel",
        progress: Callable[[int, int, str], None] = lambda *_: None,
        may_have_seen: bool = False,
        cache: ChunkCache | None = None,
    ) -> ProbeResult:
        """With `may_have_seen`, held-out sentences in the model's corpus need no warning."""
        from finetune.models.sources.loading import is_tied
        from probes.contamination import trained_on
        from probes.evaluate import evaluate
        from probes.ranking import own_words

        split, facts, book, settings = self.split, self.facts, self.phrasebook, self.settings
        model.check_form(book.chat)
        if book.is_benchmark or not model.training:
            split, facts = under_real_labels(split, facts, settings.typed, book.is_benchmark)
        queries, cells = self.queries(split, facts), self._cells(split, model)
        if settings.hops:
            queries = own_words.after_its_hops(model, queries)
        elif book.in_sentences and book.templates.ask is not None:
            queries = own_words.after_its_opening(model, queries)
        first = next(query.ranking for query in queries if query.ranking)
        facts = [query.fact for query in queries if query.fact and query.ranking is first]
        pieces = general_text.read_pieces(settings.general_text) if settings.general_text else []
        query_sets = [QuerySet(self.which, queries), general_text.passages(pieces)]
        # Where only this relation's objects compete, they tell the model which relation is meant.
        if len(split.relations) > 1 and not (book.is_benchmark or settings.typed):
            quick = first.settings.model_copy(update={"top": 1, "generate": False})
            wrong = replace(first, settings=quick, normalize=False, wrong_relation=True)
            query_sets.append(QuerySet.ranked("wrong_relation", wrong, facts))
        found = evaluate(model.weights, model.tokenizer, query_sets, settings, progress, cache)

        records, misled = found.records[self.which], found.records.get("wrong_relation")
        if self.which == "held-out":
            records = with_groups(records, split)
        if cells:
            records = [record | {"columns": _cells_at(record, cells)} for record in records]
        count, doubt = trained_on(model.history, split, facts, first.templates)
        if count and self.which == "held-out" and not may_have_seen:
            log.warning(
                f"The model was trained on {count} of these {len(facts)} held-out sentences, "
                f"so this accuracy is not {'a control' if split.has_controls else 'inference'}. "
                "Was its corpus made from another split?"
            )
        elif doubt and self.which == "held-out" and model.history.corpora:
            log.warning(f"It is not known whether the model was trained on these facts: {doubt}.")
        is_of_controls = self.which == "held-out" and split.has_controls
        guessed = guesses(split, facts, Candidates(split, settings.typed))
        metrics = {
            **summarise(records, settings.top),
            "baselines": {**baselines(guessed), "wrong_relation": misled and mean_correct(misled)},
            "unguessed": summarise_on(missed(guessed), records, settings.top),
            "facts": "controls" if is_of_controls else self.which,
            "trained_on": count,
            "trained_on_doubt": doubt,
            "model": model.name,
            "revision": model.revision,
            "tied": is_tied(model.weights),
            "trimmed": model.training.get("settings", {}).get("trim_vocabulary", False),
            "split_hash": self.split.hash,
            "templates": first.templates.table,
            "settings": self._recorded(found.layout),
            "versions": versions(),
        }
        if cells:
            metrics["by_column"] = {column: by_column([records], column) for column in cells}
        if self._score == "answer":
            metrics["bits"] = self._bits(split, records, model)
        if pieces:
            bits = general_text.bits_per_byte(found.records[general_text.NAME])
            metrics["general_text"] = {"bits_per_byte": bits, "hash": files.digest(pieces)}
        return ProbeResult(metrics, records)

    def _cells(self, split: Split, model: "LiveModel") -> dict[str, Mapping[Any, str]]:
        """By the name of each column that the records are to have: its cells, by fact."""
        found: dict[str, Mapping[Any, str]] = {}
        if (counts := model.exposures()) is not None:
            found[EXPOSURES] = {fact: counts.get(fact, "0") for fact in self.facts}
        for column in self.settings.by:
            if column not in found:
                found[column] = cells_of(column, split.facts, split.columns, split.entities, "--by")
        return found

    def _bits(self, split: Split, records: Records, model: "LiveModel") -> dict[str, Any]:
        """Held-out facts were not stored by training, so they get only their loss."""
        bits = answer_bits(split, records)
        if self.which == "held-out":
            return bits
        facts = len(choose_facts(self.split, self.which, None, 0, self.relations))
        return stored_bits(bits, facts, sum(p.numel() for p in model.weights.parameters()))

    def _recorded(self, layout: str) -> dict[str, Any]:
        settings = self.settings.model_dump()
        settings |= {"chat": self.phrasebook.chat, "layout": layout, "seed": self.seed}
        if self._score != "answer":
            settings["score"] = self._score
        if self.phrasebook.is_benchmark:
            settings["own_wordings"] = True
        return settings


def _cells_at(record: Record, cells: Mapping[str, Mapping[Any, str]]) -> dict[str, str]:
    fact = record["subject"], record["relation"], record["object"]
    return {column: own.get(fact, "") for column, own in cells.items()}
