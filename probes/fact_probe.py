"""A probe of a split's facts: its queries, and the metrics and baselines of their records."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from kg.common import files
from kg.common.errors import InputError, log, unknown
from kg.graph import Fact, check_relations
from kg.split import Split
from phrasing.sentences.phrasebook import Phrasebook
from probes import general_text
from probes.baselines import baselines, guesses, missed
from probes.chunk_cache import ChunkCache
from probes.metrics import mean_correct, summarise, summarise_on
from probes.namesakes import under_real_labels
from probes.queries import Candidates, choose_facts, with_groups
from probes.query_sets import Query, QuerySet, Ranking
from probes.result import ProbeResult
from probes.settings import ProbeSettings

if TYPE_CHECKING:
    from finetune.models.live import LiveModel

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
        from finetune.models.loading import is_tied
        from probes import own_words
        from probes.contamination import trained_on
        from probes.evaluate import evaluate

        split, facts, book, settings = self.split, self.facts, self.phrasebook, self.settings
        model.check_form(book.chat)
        if book.is_benchmark or not model.training:
            split, facts = under_real_labels(split, facts, settings.typed, book.is_benchmark)
        queries = self.queries(split, facts)
        if settings.hops:
            queries = own_words.after_its_hops(model, queries)
        elif book.in_sentences and "ask" in book.templates.table:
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
        count, doubt = trained_on(model.history, split, facts, first.templates)
        if count and self.which == "held-out" and not may_have_seen:
            log.warning(
                f"The model was trained on {count} of these {len(facts)} held-out sentences, "
                "so this accuracy is not inference. Was its corpus made from another split?"
            )
        elif doubt and self.which == "held-out" and model.history.corpora:
            log.warning(f"It is not known whether the model was trained on these facts: {doubt}.")
        guessed = guesses(split, facts, Candidates(split, settings.typed))
        metrics = {
            **summarise(records, settings.top),
            "baselines": {**baselines(guessed), "wrong_relation": misled and mean_correct(misled)},
            "unguessed": summarise_on(missed(guessed), records, settings.top),
            "facts": self.which,
            "trained_on": count,
            "trained_on_doubt": doubt,
            "model": model.name,
            "revision": model.revision,
            "tied": is_tied(model.weights),
            "trimmed": model.training.get("settings", {}).get("trim_vocabulary", False),
            "split_hash": self.split.hash,
            "templates": first.templates.table,
            "settings": self._recorded(found.layout),
        }
        if pieces:
            bits = general_text.bits_per_byte(found.records[general_text.NAME])
            metrics["general_text"] = {"bits_per_byte": bits, "hash": files.digest(pieces)}
        return ProbeResult(metrics, records)

    def _recorded(self, layout: str) -> dict[str, Any]:
        settings = self.settings.model_dump()
        settings |= {"chat": self.phrasebook.chat, "layout": layout, "seed": self.seed}
        if self._score != "answer":
            settings["score"] = self._score
        if self.phrasebook.is_benchmark:
            settings["own_wordings"] = True
        return settings
