"""A job of a study of facts: its inputs, and its stages from graph to probe."""

import runpy
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

from entailed.display import percent
from entailed.study.config import ArmSettings
from entailed.study.data import fingerprints, make_data, without_network
from entailed.study.job import Job, MakeBar, is_done, unprobed
from finetune.models.source import Source
from finetune.settings import OPERATIONAL
from kg import files
from kg.errors import InputError, first_line, log, quiet, unknown
from kg.graph import Graph
from kg.split import Split
from phrasing.corpus import Style, phrase_rows, read_rows, read_wordings, shortcuts
from phrasing.leaks import check_no_leak
from phrasing.lexicon import sample_texts
from phrasing.templates import SYMBOLIC, Templates
from phrasing.tokens import Encoder
from phrasing.walks import Walks
from probes.queries import FACTS
from synthetic.rooms.room import Room

_SHOWN_PATHS = 500
"""How many paths of each length the corpus lists when training draws its own."""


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
        for job in chosen:
            if is_done(job.folder):
                continue
            key = repr((job.settings.graph, job.settings.split, job.pretrained, job.seed))
            key += job.settings.model.sees
            if key not in splits:
                splits[key] = job.make_data()[1]
            style = job.style() if job.settings.trains and not job.ready_corpus else None
            if job.settings.trains:
                job.walks(splits[key])
            for relation in splits[key].relations:
                job.templates.question("a", relation)
                if isinstance(style, str) and job.settings.phrase.length > 1:
                    job.templates.sentence(style, "abc", (relation, relation))
        return {(job.arm, job.seed): job.identity(revisions.get(job.source)) for job in planned}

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
        tables = self.settings.model_dump(exclude={"train": OPERATIONAL, "probe": {"token_budget"}})
        tables["model"] = {"revision": revision}
        if not self.pretrained:
            tables["model"] = self.settings.model.shape.model_dump()
        elif not self.source.is_folder:
            tables["model"] = {"name": self.source.name, **tables["model"]}
        tables["graph"] |= fingerprints(self.settings.graph)
        if not self.settings.trains:
            tables.update(train={"steps": 0}, phrase={})
        elif self.ready_corpus:
            tables["phrase"]["corpus"] = files.digest_file(self.ready_corpus)
        elif self.settings.phrase.function:
            path, _, name = self.settings.phrase.function.rpartition(":")
            tables["phrase"]["function"] = f"{files.digest_file(Path(path))}:{name}"
        tables["phrase"]["templates"] = self.templates.hash
        return tables

    @cached_property
    def templates(self) -> Templates:
        from probes.job import wording_of

        if self.settings.phrase.templates:
            return Templates.load(self.settings.phrase.templates)
        if self.ready_corpus:
            return wording_of(read_wordings(self.ready_corpus), str(self.ready_corpus))
        if not self.pretrained:
            return Templates.load(SYMBOLIC)
        return wording_of(self.source.training_record().get("templates", []), self.source.name)

    def style(self) -> Style:
        phrase = self.settings.phrase
        if phrase.style:
            return phrase.style
        path, _, name = (phrase.function or "").rpartition(":")
        if not path.endswith(".py"):
            raise InputError(f"phrase.function = {phrase.function!r}: expected FILE.py:NAME")
        try:
            defined = runpy.run_path(path)
        except Exception as error:  # The user's code.
            raise InputError(f"{path}: {type(error).__name__}: {first_line(error)}") from error
        functions = {key: value for key, value in defined.items() if callable(value)}
        if name not in functions:
            raise unknown("function", name, functions, path)
        return functions[name]

    def make_data(self) -> tuple[Graph | Room, Split]:
        return make_data(self.settings, self.seed, self.pretrained)

    @property
    def on_the_fly(self) -> bool:
        """Whether each step draws fresh walks, as it does wherever it can unless told not to."""
        settings, wanted = self.settings, self.settings.phrase.on_the_fly
        possible = (
            not self.pretrained
            and settings.phrase.style is not None
            and (settings.train.loss, settings.train.group) == ("answers", 1)
            and self.templates.table == Templates.load(SYMBOLIC).table
        )
        if wanted and not possible:
            raise InputError(
                "phrase.on_the_fly needs model.architecture, a built-in style, the symbolic "
                'templates, train.loss = "answers" and train.group = 1'
            )
        return possible and wanted is not False

    def walks(self, split: Split) -> Callable[[Encoder], Walks] | None:
        if not self.on_the_fly:
            return None
        phrase = self.settings.phrase
        facts, style = split.train, str(phrase.style)
        avoid = shortcuts(split) if phrase.no_shortcuts else ()
        return lambda encoder: Walks(facts, split.entities, style, phrase.length, encoder, avoid)

    def write_corpus(self, split: Split, path: Path) -> None:
        with files.staged_file(path) as stage:
            if self.ready_corpus:
                check_no_leak(self.ready_corpus, split, self.templates)
                stage.write_bytes(self.ready_corpus.read_bytes())
                return
            options = self.settings.phrase.model_dump(
                exclude={"style", "function", "corpus", "templates", "on_the_fly"}
            )
            if self.on_the_fly:
                options["max_paths"] = min(options["max_paths"], _SHOWN_PATHS)
            rows = phrase_rows(split, self.style(), self.templates, seed=self.seed, **options)
            with quiet() if self.on_the_fly else nullcontext():
                files.write_jsonl(stage, rows)
            check_no_leak(stage, split, self.templates, f"the corpus of arm {self.arm}")

    def prepare(self) -> None:
        """Write the graph, the split, the corpus and the untrained model, as far as they lack."""
        folder, corpus = self.folder, self.folder / "corpus.jsonl"
        if not (folder / "split" / "split.json").exists():
            graph, split = self.make_data()
            graph.save(folder / "graph", force=True)
            split.save(folder / "split", force=True)
        if self.settings.trains and not corpus.exists():
            self.write_corpus(Split.load(folder / "split"), corpus)
        if not self.pretrained and not (folder / "initial" / "config.json").exists():
            self._save_untrained(Split.load(folder / "split"), corpus)

    def _save_untrained(self, split: Split, corpus: Path) -> None:
        from finetune.models.scratch import save_new

        names, templates, shape = split.entities, self.templates, self.settings.model.shape
        texts = [*sample_texts(names, split.relations, templates)]
        texts += (row["text"] for row in (read_rows(corpus) if corpus.exists() else ()))
        views, facts = {}, []
        if shape.sees != "names":
            frames = Room.load(self.folder / "graph").frames
            views = {name: frames[entity] for entity, name in names.items()}
            facts = [
                templates.sentence("", (names[s], names[o]), (r,)).text for s, r, o in split.train
            ]
        save_new(self.folder / "initial", shape, texts, templates, self.seed, views, facts)

    def stages(self, make_bar: MakeBar) -> None:
        from finetune.job import train
        from finetune.models.devices import Processes
        from probes.job import LoadedModel, watcher

        settings, folder, processes = self.settings, self.folder, Processes()
        processes.on_main(self.prepare)
        split, source = Split.load(folder / "split"), self.source
        if settings.trains:
            train(
                folder / "corpus.jsonl",
                source,
                folder / "model",
                settings.train,
                seed=self.seed,
                make_probe=partial(watcher, split, self.templates, settings.probe, self.seed),
                make_walks=self.walks(split),
                progress=make_bar(f"{self}: training"),
            )
            source = Source(str(folder / "model"), None, self.trust_remote_code)
        loaded = LoadedModel(source, split, settings.probe, self.templates)
        limits = {"held-out": settings.probe.limit, "train": settings.probe.train_limit}
        for facts in processes.on_main(partial(unprobed, folder)):
            bar = make_bar(f"{self}: {facts} facts")
            result = loaded.probe(facts, limits[facts], self.seed, bar)
            processes.on_main(partial(result.save, folder / facts, force=True))
