"""A job of a study of facts: its inputs, and its stages from graph to probe."""

import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

from entailed.display import percent
from entailed.runs.job import Job, MakeBar, is_done, prefixed, unprobed
from entailed.studies.facts import rounds
from entailed.studies.facts.arm import Arm
from entailed.studies.facts.data import fingerprints, make_data, without_network
from entailed.studies.facts.settings import ArmSettings
from finetune.models.scratch.shape import UNTRAINED
from finetune.models.sources.model_ref import ModelRef
from finetune.settings import OPERATIONAL
from kg.columns import cells_of
from kg.common import files
from kg.common.errors import log
from kg.graph import ROOM, Graph
from kg.split import SPLIT, Split
from phrasing.corpora.corpus import Corpus
from phrasing.corpora.leaks import check_no_leak
from phrasing.sentences.phrasebook import Phrasebook, stored_templates
from phrasing.sentences.templates import SYMBOLIC, Templates
from phrasing.tokens.encoder import Encoder
from phrasing.tokens.lexicon import sample_texts
from phrasing.tokens.trie import NameTrie
from probes.fact_probe import EXPOSURES, FactProbe
from probes.general_text import read_pieces
from probes.queries import FACTS
from probes.result import PROBED, ProbeResult
from synthetic.rooms.room import Room


class FactJob(Job[ArmSettings]):
    study = "facts"

    @property
    def pretrained(self) -> ModelRef | None:
        model = self.settings.model
        return None if model.architecture else model.source(self.trust_remote_code)

    @property
    def source(self) -> ModelRef:
        return self.pretrained or ModelRef(str(self.folder / "initial"))

    @property
    def ready_path(self) -> Path | None:
        corpus = self.settings.phrase.corpus if self.settings.trains else None
        return Path(corpus.replace("{seed}", str(self.seed))) if corpus else None

    @property
    def ready_corpus(self) -> Corpus | None:
        path = self.ready_path
        return self.once(path, lambda: Corpus.load(path)) if path else None

    @property
    def tokenizer(self) -> Any:
        """The pretrained model's."""
        model = self.pretrained
        return model and self.once(("tokenizer", model), model.tokenizer)

    @property
    def data(self) -> tuple[Graph | Room, Split]:
        settings = self.settings
        key = settings.graph, settings.split, settings.model.sees, self.pretrained, self.seed
        return self.once(key, lambda: make_data(settings, self.seed, self.tokenizer, self.once))

    @classmethod
    def preflight(
        cls, planned: Sequence[Self], chosen: Sequence[Self], usual_size: int | None
    ) -> dict[tuple[str, int], Any]:
        for path in {job.settings.graph.path for job in planned if job.settings.graph.path}:
            size = len(planned[0].once(("graph", path), partial(Graph.load, path)).entities)
            if usual_size and size > 2 * usual_size and not planned[0].settings.graph.entities:
                log.warning(
                    f"This recipe's training is sized for {usual_size} entities and the graph has "
                    f"{size:,}; add --set graph.entities={usual_size}, or train for longer."
                )
        models = {job.pretrained for job in planned if job.pretrained}
        revisions: dict[ModelRef | None, str] = {model: model.resolve() for model in models}
        for model in models:
            model.config()
        for job in (job for job in chosen if not is_done(job.folder)):
            settings = job.settings
            phrased = settings.phrase, settings.trains, settings.train.loss, settings.probe.reworded
            key = "checked", id(job.data), phrased, settings.model, settings.probe.by
            job.once(key, job._check)
        return {(job.arm, job.seed): job.identity(revisions.get(job.source)) for job in planned}

    def _check(self) -> None:
        """Raise now what phrasing, or the last probe, would raise later."""
        arm = self._new_arm(self.data[1])
        split, book = arm.split, arm.phrasebook
        if self.settings.trains:
            arm.check()
        for column in set(self.settings.probe.by) - {EXPOSURES}:
            cells_of(column, split.facts, split.columns, split.entities, "probe.by")
        if reworded := self._reworded(book):
            reworded.wordings(split)[0].check_distinct(split.relations)
        if not self.pretrained:
            return
        encoder = Encoder(self.tokenizer)
        prompt, before, after = book.templates.question("a", split.relations[0])
        texts = [before + encoder.shield(name) + after for name in split.entities.values()]
        NameTrie(encoder.continuations(prompt, texts)[1], texts)

    def offline(self, scratch: Path) -> Self:
        settings: Any = without_network(self.settings, self.seed, scratch)
        return replace(self, settings=settings)

    def estimate(self, devices: int) -> dict[str, Any]:
        from entailed.studies.facts.estimate import estimate

        with tempfile.TemporaryDirectory() as scratch:
            job = replace(self, folder=Path(scratch))
            corpus = job.prepare()
            walks = job.pipeline.walks if corpus else None
            return estimate(self.settings, job.source, corpus, walks, self.seed, devices)

    def outcome(self) -> str:
        held, train = (files.read_json(self.folder / f / "metrics.json") for f in FACTS)
        return f"{held['facts']} {percent(held['accuracy'])}, training {percent(train['accuracy'])}"

    def identity(self, revision: str | None) -> dict[str, Any]:
        tables = self.settings.model_dump(
            exclude={"train": OPERATIONAL, "probe": {"token_budget"}, "phrase": {"max_hops"}}
        )
        tables["model"] = {"revision": revision}
        if not self.pretrained:
            tables["model"] = self.settings.model.shape.model_dump()
        elif not self.source.is_folder:
            tables["model"] = {"name": self.source.name, **tables["model"]}
        tables["graph"] |= fingerprints(self.settings.graph)
        if not self.settings.trains:
            tables.update(train={"steps": 0}, phrase={}, rounds={})
        elif self.ready_corpus:
            tables["phrase"]["corpus"] = self.ready_corpus.hash
        elif self.settings.phrase.function:
            path, _, name = self.settings.phrase.function.rpartition(":")
            tables["phrase"]["function"] = f"{files.digest_file(Path(path))}:{name}"
        tables["phrase"].pop("english", None)
        tables["phrase"]["templates"] = self._given_templates.hash
        if reworded := self._reworded(Phrasebook(self._given_templates)):
            tables["probe"]["reworded"] = reworded.templates.hash
        if text := self.settings.probe.general_text:
            tables["probe"]["general_text"] = files.digest(read_pieces(text))
        return tables

    @cached_property
    def pipeline(self) -> Arm:
        """A job that has begun keeps the split and the wording that it stored."""
        stored, corpus = self.folder / "split", self.folder / "corpus.jsonl"
        split = Split.load(stored) if (stored / "split.json").exists() else self.data[1]
        if self.ready_path or not corpus.exists():
            return self._new_arm(split)
        own = stored_templates(Corpus.load(corpus).wordings, str(corpus))
        own = own.changed(ask=self._given_templates.ask)
        return Arm(self.settings, split, Phrasebook(own, self.settings.probe.chat), self.seed)

    def _new_arm(self, split: Split) -> Arm:
        given, chat = self._given_templates, self.settings.probe.chat
        style = "varied" if self.settings.phrase.style == "varied" else ""
        make = partial(Phrasebook.for_corpus, given, split, style, chat)
        phrasebook = self.once((given.hash, split.hash, style, chat), make)
        return Arm(self.settings, split, phrasebook, self.seed)

    @cached_property
    def _given_templates(self) -> Templates:
        name, corpus, model = self.settings.phrase.templates, self.ready_corpus, self.pretrained
        # A phrasing function is given nouns, so its model is asked with those.
        usual = "possessive" if self.settings.phrase.function else self.settings.phrase.english
        if corpus and not name:
            return stored_templates(corpus.wordings, corpus.label, usual)
        if name or not model:
            load = partial(Templates.load, name or SYMBOLIC, usual)
            return self.once(("templates", name, usual), load)
        tables = self.once(("record", model), model.training_record).get("templates", [])
        return self.once(
            ("templates", model, usual), lambda: stored_templates(tables, model.name, usual)
        )

    def _reworded(self, own: Phrasebook) -> Phrasebook | None:
        """The wording of a second probe, if there is one."""
        name = self.settings.probe.reworded
        return own.reworded(Templates.load(name, self.settings.phrase.english)) if name else None

    def _corpus(self, arm: Arm, path: Path) -> Corpus:
        if path.exists():
            return Corpus.load(path)
        if ready := self.ready_corpus:
            check_no_leak(ready, arm.split, arm.phrasebook.templates)
            with files.staged_file(path) as stage:
                shutil.copyfile(ready.label, stage)
            return replace(ready, label=str(path))
        rows, corpus = arm.corpus(f"the corpus of arm {self.arm}")
        files.write_jsonl(path, rows)
        return replace(corpus, label=str(path), hash=files.digest_file(path))

    def prepare(self) -> Corpus | None:
        """Write the graph, the split, the corpus and the untrained model, as far as they lack."""
        folder, corpus = self.folder, None
        if not (folder / "split" / "split.json").exists():
            graph, split = self.data
            graph.save(ROOM.cleared(folder / "graph"), force=True)
            split.save(SPLIT.cleared(folder / "split"), force=True)
        if self.settings.trains:
            corpus = self._corpus(self.pipeline, folder / "corpus.jsonl")
        if not self.pretrained and not (folder / "initial" / "config.json").exists():
            self._save_untrained(corpus)
        return corpus

    def _save_untrained(self, corpus: Corpus | None) -> None:
        from finetune.models.scratch.untrained import save_new

        split, templates = self.pipeline.split, self.pipeline.phrasebook.templates
        names, shape = split.entities, self.settings.model.shape
        texts = [*sample_texts(names, split.relations, templates)]
        texts += corpus.texts if corpus else []
        views, facts = {}, []
        if shape.sees != "names":
            frames = Room.load(self.folder / "graph").frames
            views = {name: frames[entity] for entity, name in names.items()}
            facts = [templates.statement(fact, names) for fact in split.train]
        folder = UNTRAINED.cleared(self.folder / "initial")
        save_new(folder, shape, texts, templates, self.seed, views, facts)

    def _train(self, corpus: Corpus, make_bar: MakeBar) -> ModelRef:
        from finetune.models.devices import Processes

        arm, source = self.pipeline, self.source
        planned = rounds.plan(self.settings, self.folder, self.seed)
        for at, each in enumerate(planned):
            if at and self.settings.rounds.self_training:
                arm = replace(arm, guesses={*arm.guesses, *rounds.new_guesses(source, each, arm)})
            if len(planned) > 1:
                arm = replace(arm, settings=each.settings)
                corpus = Processes().on_main(partial(self._corpus, arm, each.corpus))
            name = f"{self}, round {at + 1}" if len(planned) > 1 else str(self)
            arm.train(corpus, source, each.model, each.seed, prefixed(make_bar, name))
            source = ModelRef(str(each.model), None, self.trust_remote_code)
        return source

    def stages(self, make_bar: MakeBar) -> None:
        from finetune.models.devices import Processes
        from finetune.models.sources.live import LiveModel

        settings, processes = self.settings, Processes()
        corpus = processes.on_main(self.prepare)
        model = LiveModel.stored(self._train(corpus, make_bar) if corpus else self.source)
        split, own = self.pipeline.split, self.pipeline.phrasebook
        limits = {"held-out": settings.probe.limit, "train": settings.probe.train_limit}
        # An arm that counted its exposures reports them in any case.
        columns = [column for column in settings.probe.by if column != EXPOSURES]
        may_have_seen = settings.phrase.oracle or settings.rounds.self_training

        def probe(phrasebook: Phrasebook, out: Path, parts: Sequence[str], **changes: Any) -> None:
            note = "" if out == self.folder else ", reworded"
            for facts in (f for f in processes.on_main(partial(unprobed, out)) if f in parts):
                changes |= {"limit": limits[facts], "by": columns}
                wanted = settings.probe.model_copy(update=changes)
                asked = FactProbe(split, phrasebook, wanted, facts, self.seed)
                result = asked.run(model, make_bar(f"{self}: {facts} facts{note}"), may_have_seen)
                processes.on_main(partial(_save, result, out / facts))

        # These come first, since the job counts as done once the others are there.
        if reworded := self._reworded(own):
            probe(reworded, self.folder / "reworded", FACTS, general_text=None)
        elif split.has_controls and self.pretrained and own.can_be_reworded:
            probe(own.unseen, self.folder / "reworded", ["train"], general_text=None)
        probe(own, self.folder, FACTS)


def _save(result: ProbeResult, folder: Path) -> None:
    result.save(PROBED.cleared(folder), force=True)
