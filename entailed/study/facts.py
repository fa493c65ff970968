"""A job of a study of facts: its inputs, and its stages from graph to probe."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

from entailed.display import percent
from entailed.study import rounds
from entailed.study.config import ArmSettings
from entailed.study.data import fingerprints, make_data, without_network
from entailed.study.job import Job, MakeBar, is_done, unprobed
from entailed.study.teaching import Teaching
from finetune.models.shape import UNTRAINED
from finetune.models.source import Source
from finetune.settings import OPERATIONAL
from kg import files
from kg.errors import log
from kg.graph import ROOM, Fact, Graph
from kg.split import SPLIT, Split
from phrasing.corpus import Corpus, wording_of
from phrasing.leaks import check_no_leak
from phrasing.lexicon import sample_texts
from phrasing.templates import SYMBOLIC, Templates
from phrasing.tokens import Encoder
from phrasing.trie import NameTrie
from probes.queries import FACTS
from probes.result import PROBED
from synthetic.rooms.room import Room


class FactJob(Job[ArmSettings]):
    study = "facts"

    @property
    def pretrained(self) -> Source | None:
        model = self.settings.model
        return None if model.architecture else model.source(self.trust_remote_code)

    @property
    def source(self) -> Source:
        return self.pretrained or Source(str(self.folder / "initial"))

    @property
    def ready_corpus(self) -> Path | None:
        corpus = self.settings.phrase.corpus if self.settings.trains else None
        return Path(corpus.replace("{seed}", str(self.seed))) if corpus else None

    @classmethod
    def preflight(
        cls, planned: Sequence[Self], chosen: Sequence[Self], usual_size: int | None
    ) -> dict[tuple[str, int], Any]:
        for path in {job.settings.graph.path for job in planned if job.settings.graph.path}:
            size = len(Graph.load(path).entities)
            if usual_size and size > 2 * usual_size and not planned[0].settings.graph.entities:
                log.warning(
                    f"This recipe's training is sized for {usual_size} entities and the graph has "
                    f"{size:,}; add --set graph.entities={usual_size}, or train for longer."
                )
        sources = {job.pretrained for job in planned if job.pretrained}
        revisions: dict[Source | None, str] = {source: source.resolve() for source in sources}
        for source in sources:
            source.config()
        splits: dict[str, Split] = {}
        checked: set[tuple[str, str]] = set()
        for job in chosen:
            if is_done(job.folder):
                continue
            key = repr((job.settings.graph, job.settings.split, job.pretrained, job.seed))
            key += job.settings.model.sees
            if key not in splits:
                splits[key] = job.make_data()[1]
            if job.settings.trains:
                job.teaching.check(splits[key])
            for wording in filter(None, (job.templates, job.reworded)):
                wording.check_distinct(splits[key].relations)
            if job.pretrained and (asked := (key, job.templates.hash)) not in checked:
                checked.add(asked)
                job.check_names(splits[key])
        return {(job.arm, job.seed): job.identity(revisions.get(job.source)) for job in planned}

    def check_names(self, split: Split) -> None:
        """Raise now what the last probe would raise for names that it cannot tell apart."""
        encoder = Encoder(self.source.tokenizer())
        prompt, before, after = self.templates.question("a", split.relations[0])
        texts = [before + encoder.shield(name) + after for name in split.entities.values()]
        NameTrie(encoder.continuations(prompt, texts)[1], texts)

    def offline(self, scratch: Path) -> Self:
        settings: Any = without_network(self.settings, self.seed, scratch)
        return replace(self, settings=settings)

    def estimate(self, devices: int) -> dict[str, Any]:
        from entailed.study.estimate import estimate

        return estimate(self, devices)

    def outcome(self) -> str:
        held, train = (files.read_json(self.folder / f / "metrics.json")["accuracy"] for f in FACTS)
        return f"held-out {percent(held)}, training {percent(train)}"

    def identity(self, revision: str | None) -> dict[str, Any]:
        tables = self.settings.model_dump(
            exclude={"train": OPERATIONAL, "probe": {"token_budget"}, "phrase": {"max_steps"}}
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
            tables["phrase"]["corpus"] = files.digest_file(self.ready_corpus)
        elif self.settings.phrase.function:
            path, _, name = self.settings.phrase.function.rpartition(":")
            tables["phrase"]["function"] = f"{files.digest_file(Path(path))}:{name}"
        tables["phrase"]["templates"] = self.templates.hash
        if self.reworded:
            tables["probe"]["reworded"] = self.reworded.hash
        if text := self.settings.probe.general_text:
            from probes.general import read_pieces

            tables["probe"]["general_text"] = files.digest(read_pieces(text))
        return tables

    @cached_property
    def templates(self) -> Templates:
        if self.settings.phrase.templates:
            return Templates.load(self.settings.phrase.templates)
        if self.ready_corpus:
            return wording_of(Corpus.load(self.ready_corpus).wordings, str(self.ready_corpus))
        if not self.pretrained:
            return Templates.load(SYMBOLIC)
        return wording_of(self.source.training_record().get("templates", []), self.source.name)

    @cached_property
    def reworded(self) -> Templates | None:
        """The wording of a second probe. It keeps the nouns that the model was trained on."""
        if not (name := self.settings.probe.reworded):
            return None
        if "ask" in (wording := Templates.load(name)).table:
            return self.templates.asked_as(wording)
        entries = self.templates.table["relations"]
        return wording.with_nouns({r: self.templates.noun(r) for r in entries})

    @cached_property
    def teaching(self) -> Teaching:
        return Teaching(self.settings, self.templates, self.seed, self.settings.phrase.length)

    def make_data(self) -> tuple[Graph | Room, Split]:
        return make_data(self.settings, self.seed, self.pretrained)

    def _write_corpus(self, teaching: Teaching, split: Split, path: Path) -> None:
        if path.exists():
            return
        if not self.ready_corpus:
            teaching.write_corpus(split, path, f"the corpus of arm {self.arm}")
            return
        check_no_leak(Corpus.load(self.ready_corpus), split, self.templates)
        with files.staged_file(path) as stage:
            stage.write_bytes(self.ready_corpus.read_bytes())

    def prepare(self) -> None:
        """Write the graph, the split, the corpus and the untrained model, as far as they lack."""
        folder, corpus = self.folder, self.folder / "corpus.jsonl"
        if not (folder / "split" / "split.json").exists():
            graph, split = self.make_data()
            graph.save(ROOM.cleared(folder / "graph"), force=True)
            split.save(SPLIT.cleared(folder / "split"), force=True)
        split = Split.load(folder / "split")
        if self.settings.trains:
            self._write_corpus(self.teaching, split, corpus)
        if not self.pretrained and not (folder / "initial" / "config.json").exists():
            self._save_untrained(split, corpus)

    def _save_untrained(self, split: Split, corpus: Path) -> None:
        from finetune.models.scratch import save_new

        names, templates, shape = split.entities, self.templates, self.settings.model.shape
        texts = [*sample_texts(names, split.relations, templates)]
        texts += Corpus.load(corpus).texts if corpus.exists() else []
        views, facts = {}, []
        if shape.sees != "names":
            frames = Room.load(self.folder / "graph").frames
            views = {name: frames[entity] for entity, name in names.items()}
            facts = [templates.statement(fact, names) for fact in split.train]
        save_new(
            UNTRAINED.cleared(self.folder / "initial"),
            shape,
            texts,
            templates,
            self.seed,
            views,
            facts,
        )

    def _train(self, split: Split, make_bar: MakeBar) -> Source:
        from finetune.job import train
        from finetune.models.devices import Processes
        from probes.job import watcher

        settings, source = self.settings, self.source
        guesses: list[Fact] = []
        for at, each in enumerate(planned := rounds.plan(settings, self.folder, self.seed)):
            if at and settings.rounds.self_training:
                guesses += rounds.new_guesses(
                    source, each, split, guesses, settings, self.templates
                )
            teaching = replace(self.teaching, length=each.length, guesses=frozenset(guesses))
            Processes().on_main(partial(self._write_corpus, teaching, split, each.corpus))
            train(
                Corpus.load(each.corpus),
                source,
                each.model,
                each.train,
                seed=each.seed,
                make_probe=partial(watcher, split, self.templates, settings.probe, self.seed),
                make_walks=teaching.walks(split),
                progress=make_bar(f"{self}: training" + f", round {at + 1}" * (len(planned) > 1)),
            )
            source = Source(str(each.model), None, self.trust_remote_code)
        return source

    def stages(self, make_bar: MakeBar) -> None:
        from finetune.models.devices import Processes
        from finetune.models.live import LiveModel
        from probes.job import LoadedModel

        settings, folder, processes = self.settings, self.folder, Processes()
        processes.on_main(self.prepare)
        split = Split.load(folder / "split")
        source = self._train(split, make_bar) if settings.trains else self.source
        loaded = LoadedModel(LiveModel.stored(source), split, settings.probe, self.templates)
        limits = {"held-out": settings.probe.limit, "train": settings.probe.train_limit}
        may_have_seen = settings.phrase.oracle or settings.rounds.self_training

        def probe(facts: str, out: Path, templates: Templates | None = None) -> None:
            bar = make_bar(f"{self}: {facts} facts" + ", reworded" * bool(templates))
            result = loaded.probe(facts, limits[facts], self.seed, bar, may_have_seen, templates)
            processes.on_main(lambda: result.save(PROBED.cleared(out / facts), force=True))

        # These come first, since the job counts as done once the others are there.
        if self.reworded:
            for facts in processes.on_main(partial(unprobed, folder / "reworded")):
                probe(facts, folder / "reworded", self.reworded)
        for facts in processes.on_main(partial(unprobed, folder)):
            probe(facts, folder)
