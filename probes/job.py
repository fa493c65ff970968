"""Probing a stored model, and probing one while it trains."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from finetune.models import seen
from finetune.models.devices import Processes
from finetune.models.loading import is_tied, load_model
from finetune.models.source import Source
from kg import files
from kg.errors import log
from kg.split import Split
from phrasing.corpus import wording_of
from phrasing.templates import Templates
from probes.analyses import numbered
from probes.baselines import baselines
from probes.general import bits_per_byte, read_pieces
from probes.metrics import summarise
from probes.prober import Prober, mean_correct
from probes.queries import FACTS, choose_facts
from probes.result import ProbeResult
from probes.settings import ProbeSettings


class LoadedModel:
    """A stored model with the wording it was trained on, ready for questions about one split."""

    def __init__(
        self, source: Source, split: Split, settings: ProbeSettings, templates: Templates | None
    ) -> None:
        self._source, self._revision = source, source.resolve()
        self._training = source.training_record()
        trained_with = self._training.get("templates", [])
        if templates is None:
            templates = wording_of(trained_with, source.name)
            if self._training and not trained_with:
                log.warning("The model's corpus named no templates; asking in built-in English.")
        elif templates.table not in trained_with:
            templates.check_relations(split.relations)
            if trained_with:
                log.warning("These templates are not the ones that the model was trained on.")
        self._general = read_pieces(settings.general_text) if settings.general_text else []
        self.prober = Prober(split, templates, source.tokenizer(), settings)
        self.processes = Processes()
        self.model = load_model(source).to(self.processes.device).eval()

    @cached_property
    def _general_loss(self) -> dict[str, Any]:
        bits = bits_per_byte(self.model, self.prober.tokenizer, self._general, self.prober.settings)
        return {"bits_per_byte": bits, "hash": files.digest(self._general)}

    def probe(
        self,
        which: str,
        limit: int | None,
        seed: int,
        progress: Callable[[int, int, str], None] = lambda *_: None,
        may_have_seen: bool = False,
        reworded: Templates | None = None,
    ) -> ProbeResult:
        """With `may_have_seen`, held-out sentences in the model's corpus need no warning."""
        prober, split, settings = self.prober, self.prober.split, self.prober.settings
        if reworded:
            prober = Prober(split, reworded, self.prober.tokenizer, settings)
        facts = choose_facts(split, which, limit, seed)
        asking = (self.model, facts, self.processes)
        records = prober.records(*asking, top=settings.top, progress=progress)
        wrong = None
        if len(split.relations) > 1:
            wrong = mean_correct(prober.records(*asking, top=1, wrong_relation=True))
        stated = (prober.templates.statement(fact, split.entities) for fact in facts)
        trained_on = seen.count(self._source, stated)
        if trained_on and which == "held-out" and not may_have_seen:
            log.warning(
                f"The model was trained on {trained_on} of these {len(facts)} held-out sentences, "
                "so this accuracy is not inference. Was its corpus made from another split?"
            )
        metrics = {
            **summarise(records, settings.top),
            "baselines": {**baselines(split, facts, prober.candidates), "wrong_relation": wrong},
            "facts": which,
            "trained_on": trained_on,
            "model": self._source.location,
            "revision": self._revision,
            "tied": is_tied(self.model),
            "trimmed": self._training.get("settings", {}).get("trim_vocabulary", False),
            "split_hash": split.hash,
            "templates": prober.templates.table,
            "settings": {
                **settings.model_dump(),
                "limit": limit,
                "layout": prober.layout,
                "seed": seed,
            },
        }
        if self._general and not reworded:
            metrics["general_text"] = self._general_loss
        return ProbeResult(metrics, records)


def watcher(
    split: Split, templates: Templates, settings: ProbeSettings, seed: int, tokenizer: Any
) -> Callable[[Any], dict[str, Any]]:
    """The callback that the training loop takes as its probe."""
    prober, processes = Prober(split, templates, tokenizer, settings), Processes()
    limit = min(settings.limit or settings.watch, settings.watch)
    held_out, train = (choose_facts(split, which, limit, seed) for which in FACTS)
    prober.check(held_out + train)
    places = {fact: at for at, fact in enumerate(numbered(split))}
    numbers = [places[fact] for fact in held_out + train]
    depths = sorted({split.held_out[fact] for fact in held_out})

    def watch(model: Any) -> dict[str, Any]:
        records = prober.records(model, held_out + train, processes, top=1)
        right = {n for n, record in zip(numbers, records, strict=True) if record["correct"] == 1}
        return {
            "accuracy": mean_correct(records[: len(held_out)]),
            "train_accuracy": mean_correct(records[len(held_out) :]),
            "by_depth": {d: mean_correct([r for r in records if r["depth"] == d]) for d in depths},
            "right": sorted(right),
            "wrong": sorted(set(numbers) - right),
        }

    return watch
