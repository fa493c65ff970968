"""Probing a stored model, and probing one while it trains."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from finetune.models.devices import Processes, placed
from finetune.models.live import LiveModel
from finetune.models.loading import is_tied, load_model
from finetune.models.model_ref import ModelRef
from kg.common import files
from kg.common.errors import InputError, log
from kg.graph import Fact
from kg.index import Step, Steps
from kg.split import Split
from phrasing.content.remedies import made_up_nouns
from phrasing.corpora.chat import has_template
from phrasing.corpora.corpus import wording_of
from phrasing.english.slots import Pattern
from phrasing.sentences import bank
from phrasing.sentences.descriptions import fitted, with_one_stop
from phrasing.sentences.templates import BACK, Templates
from phrasing.tokens.encoder import Encoder
from probes.analyses import numbered
from probes.asking import Asking
from probes.baselines import baselines, guesses, missed
from probes.contamination import trained_on
from probes.generation import Replier
from probes.journal import Journal
from probes.lm_loss import bits_per_byte, read_pieces
from probes.metrics import summarise, summarise_on
from probes.namesakes import under_real_labels
from probes.prober import Prober, Record, mean_correct
from probes.queries import choose_facts
from probes.result import ProbeResult
from probes.settings import ProbeSettings


class LoadedModel:
    """A stored model with the wording it was trained on, ready for questions about one split."""

    def __init__(
        self,
        live: LiveModel,
        split: Split,
        settings: ProbeSettings,
        templates: Templates | None,
        own_wordings: bool = False,
    ) -> None:
        self._live, self._split, self._settings = live, split, settings
        self._training, self._tokenizer = live.training, live.tokenizer
        if settings.chat and not has_template(self._tokenizer):
            raise InputError(f"--chat: the tokenizer of {live.name} has no chat template")
        self._templates = Templates.load(None) if own_wordings else self._choose(templates)
        self._general = read_pieces(settings.general_text) if settings.general_text else []
        self.processes = Processes()
        self.model = live.load()

    def _choose(self, templates: Templates | None) -> Templates:
        """The wording to ask in, with a warning for each way that it is not the one trained on."""
        trained_with, forms = self._training.get("templates", []), self._training.get("forms")
        if self._training and self._settings.chat and "chat" not in (forms or ()):
            log.warning("The model was taught in plain text, not in the chat form.")
        elif forms == ["chat"] and not self._settings.chat:
            log.warning("The model was taught in the chat form, not in plain text.")
        if templates is None and self._live.history.corpora and not self._knows_its_wording():
            log.warning(
                "The model was trained on none of these facts in the words that it is asked "
                "in. If its corpus has another wording, give that as --templates."
            )
        if templates is None and not trained_with:
            templates = Templates.load("plain")
        if templates is None or "ask" in templates.table:
            own = fitted(wording_of(trained_with, self._live.name), self._split)
            own = own if self._training else with_one_stop(own, self._split)
            return own.asked_as(templates) if templates else own
        sides = replace(self._split, held_out={}, other=()), self._split
        for way in (templates, with_one_stop(templates, self._split)):
            if any(fitted(way, side).table in trained_with for side in sides):
                return fitted(way, self._split)
        (templates := fitted(way, self._split)).check_relations(self._split.relations, way)
        if trained_with:
            log.warning("These templates are not the ones that the model was trained on.")
        return templates

    def _knows_its_wording(self) -> bool:
        """Whether a training fact was a row of its corpus, in the wording that came with it."""
        if not (tables := self._training.get("templates")):
            return False
        own = self._wordings(wording_of(tables, self._live.name))[0]
        return self._count_trained(self._split.train[:1000], own) > 0

    def _wordings(self, templates: Templates) -> list[Templates]:
        return bank.for_probe(templates, self._split, self._settings.chat)

    def _count_trained(self, facts: Iterable[Fact], templates: Templates) -> int:
        stated = (templates.statement(fact, self._split.entities) for fact in facts)
        return int(self._live.history.has(stated).sum())

    @cached_property
    def _general_loss(self) -> dict[str, Any]:
        bits = bits_per_byte(self.model, self._tokenizer, self._general, self._settings)
        return {"bits_per_byte": bits, "hash": files.digest(self._general)}

    def probe(
        self,
        which: str,
        limit: int | None,
        seed: int,
        progress: Callable[[int, int, str], None] = lambda *_: None,
        may_have_seen: bool = False,
        reworded: Templates | None = None,
        asking: Asking | None = None,
        journal: Journal | None = None,
    ) -> ProbeResult:
        """With `may_have_seen`, held-out sentences in the model's corpus need no warning."""
        split, settings, templates = self._split, self._settings, reworded or self._templates
        asking = asking or Asking()
        facts = asking.facts(split, which, limit, seed)
        if asking.own_wordings or not self._training:
            split, facts = under_real_labels(split, facts, settings.typed, asking.own_wordings)
        probers = asking.probers(split, facts, templates, self._tokenizer, settings)

        def ask(prober: Prober, asked: list[Fact], key: object, **how: Any) -> list[Record]:
            keep = partial(journal.done_once, key) if journal else None
            return prober.records(self.model, asked, self.processes, done_once=keep, **how)

        how = {"top": settings.top, "generate": settings.generate, "normalize": asking.normalize}
        is_numbered, records = len(probers) > 1 or asking.wordings or asking.own_wordings, []
        for number, (prober, asked) in probers.items():
            found = ask(prober, asked, number, progress=progress, **how)
            records += [{**r, "wording": number} for r in found] if is_numbered else found
        (prober, facts), wrong = next(iter(probers.values())), None
        # Another relation's wording means nothing with this one's options.
        if len(split.relations) > 1 and not asking.own_wordings:
            wrong = mean_correct(ask(prober, facts, "wrong", top=1, wrong_relation=True))
        count, doubt = trained_on(self._live.history, split, facts, prober.templates)
        if count and which == "held-out" and not may_have_seen:
            log.warning(
                f"The model was trained on {count} of these {len(facts)} held-out sentences, "
                "so this accuracy is not inference. Was its corpus made from another split?"
            )
        elif doubt and which == "held-out" and self._live.history.corpora:
            log.warning(f"It is not known whether the model was trained on these facts: {doubt}.")
        guessed = guesses(split, facts, prober.candidates)
        metrics = {
            **summarise(records, settings.top),
            "baselines": {**baselines(guessed), "wrong_relation": wrong},
            "unguessed": summarise_on(missed(guessed), records, settings.top),
            "facts": which,
            "trained_on": count,
            "trained_on_doubt": doubt,
            "model": self._live.name,
            "revision": self._live.revision,
            "tied": is_tied(self.model),
            "trimmed": self._training.get("settings", {}).get("trim_vocabulary", False),
            "split_hash": self._split.hash,
            "templates": prober.templates.table,
            "settings": {
                **settings.model_dump(),
                "limit": limit,
                "layout": prober.layout,
                "seed": seed,
                **({"score": asking.rule} if asking.by_sentence else {}),
                **({"own_wordings": True} if asking.own_wordings else {}),
            },
        }
        if self._general and not reworded:
            metrics["general_text"] = self._general_loss
        return ProbeResult(metrics, records)

    def scores(self, subject: str, steps: Steps) -> dict[str, float]:
        """The log-probability of every candidate as the end of a path."""
        split, templates, last = self._split, self._wordings(self._templates)[0], steps[-1]
        if steps != (Step(last.relation),):
            templates = templates.asking({last.relation: self._path_pattern(steps)})
        if last.backwards:
            # So that the candidates of `typed` are the relation's subjects.
            split = Split(split.entities, tuple(Fact(o, r, s) for s, r, o in split.facts), {}, ())
        prober = Prober(split, templates, self._tokenizer, self._settings)
        return prober.scores(self.model, subject, last.relation)

    def _path_pattern(self, steps: Steps) -> Pattern:
        """In made-up words if the model was trained on those, and else in plain ones."""
        split, templates = self._split, self._templates
        trained = sorted({fact.relation for fact in split.train})
        made_up = templates.with_nouns(made_up_nouns(trained, templates))
        back = (Fact(o, BACK + r, s) for s, r, o in split.train[:1000])
        if any(step.backwards for step in steps) and self._count_trained(back, made_up):
            return made_up.pattern("compositional", tuple(map(str, steps))).ending()
        return bank.path_sentence(templates, steps, self._settings.chat)


def load_replier(source: ModelRef) -> Replier:
    """A model is asked in the form that it was taught in; failing that, in its chat template."""
    source.resolve()
    training, tokenizer = source.training_record(), source.tokenizer()
    in_chat = "chat" in training.get("forms", ()) if training else has_template(tokenizer)
    return Replier(
        placed(load_model(source), Processes().device).eval(), Encoder(tokenizer), in_chat
    )


def watcher(
    split: Split, templates: Templates, settings: ProbeSettings, seed: int, tokenizer: Any
) -> Callable[[Any], dict[str, Any]]:
    """The callback that the training loop takes as its probe."""
    prober = Prober(split, bank.for_probe(templates, split, settings.chat)[0], tokenizer, settings)
    processes = Processes()
    limit = min(settings.limit or settings.watch, settings.watch)
    held_out = choose_facts(split, "held-out", limit, seed) if split.held_out else []
    train = choose_facts(split, "train", limit, seed)
    prober.check(held_out + train)
    general = read_pieces(settings.general_text) if settings.general_text else []
    places = {fact: at for at, fact in enumerate(numbered(split))}
    numbers = [places[fact] for fact in held_out + train]
    depths = sorted({split.held_out[fact] for fact in held_out})

    def watch(model: Any) -> dict[str, Any]:
        records = prober.records(model, held_out + train, processes, top=1)
        right = {n for n, record in zip(numbers, records, strict=True) if record["correct"] == 1}
        return {
            "accuracy": mean_correct(records[: len(held_out)]) if held_out else None,
            "train_accuracy": mean_correct(records[len(held_out) :]),
            "by_depth": {d: mean_correct([r for r in records if r["depth"] == d]) for d in depths},
            **(
                {"general_bits": bits_per_byte(model, tokenizer, general, settings)}
                if general
                else {}
            ),
            "right": sorted(right),
            "wrong": sorted(set(numbers) - right),
        }

    return watch
