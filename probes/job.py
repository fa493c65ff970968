"""Probing a stored model, and probing one while it trains."""

from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from finetune.models import seen
from finetune.models.devices import Processes
from finetune.models.loading import is_tied, load_model
from finetune.models.source import Source
from kg.errors import InputError, log
from kg.split import Split
from phrasing.templates import Templates
from probes.analyses import numbered
from probes.baselines import baselines
from probes.metrics import summarise
from probes.prober import Prober, Record
from probes.queries import FACTS, choose_facts
from probes.result import ProbeResult
from probes.settings import ProbeSettings


def wording_of(tables: Sequence[dict[str, Any]], where: str) -> Templates:
    """The templates that a model or corpus came with; the built-in ones if it has none."""
    if len(tables) > 1:
        raise InputError(f"{where}: has {len(tables)} wordings; choose one with --templates")
    return Templates(tables[0], Path(where)) if tables else Templates()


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
        self.prober = Prober(split, templates, source.tokenizer(), settings)
        self.processes = Processes()
        self.model = load_model(source).to(self.processes.device).eval()

    def probe(
        self,
        which: str,
        limit: int | None,
        seed: int,
        progress: Callable[[int, int, str], None] = lambda *_: None,
    ) -> ProbeResult:
        prober, split, settings = self.prober, self.prober.split, self.prober.settings
        facts = choose_facts(split, which, limit, seed)
        asking = (self.model, facts, self.processes)
        records = prober.records(*asking, top=settings.top, progress=progress)
        wrong = None
        if len(split.relations) > 1:
            wrong = _accuracy(prober.records(*asking, top=1, wrong_relation=True))
        trained_on = seen.count(self._source, (r["prompt"] + r["continuation"] for r in records))
        if trained_on and which == "held-out":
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
            "accuracy": _accuracy(records[: len(held_out)]),
            "train_accuracy": _accuracy(records[len(held_out) :]),
            "by_depth": {d: _accuracy([r for r in records if r["depth"] == d]) for d in depths},
            "right": sorted(right),
            "wrong": sorted(set(numbers) - right),
        }

    return watch


def _accuracy(records: Sequence[Record]) -> float:
    return fmean(record["correct"] for record in records)
