"""The job of `teach`: a curriculum and query sets, then training, evaluation and records."""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

from entailed.display import counted, duration, say, stage
from entailed.importing import read_graph
from entailed.reporting import model_card, taught
from entailed.runs.job import PROCESS_BYTES, Job, MakeBar, prefixed
from entailed.samples import or_sample
from entailed.studies.facts.data import ENTITIES
from entailed.studies.facts.teaching import known_facts
from entailed.studies.facts.teaching.settings import TeachSettings
from finetune.models.sources.model_ref import ModelRef
from finetune.output_dir import TrainingFolder
from kg.common import files
from kg.common.errors import InputError, log
from kg.graph import Graph
from kg.holdout import SplitSettings, make_split
from kg.sampling import sample
from kg.settings import FileSettings
from kg.split import Split
from phrasing import names
from phrasing.content.augmentation import Augmentation, check_size, left_out_of_teaching
from phrasing.content.updates import Difference, named
from phrasing.corpora.chat import has_template
from phrasing.corpora.graph_curriculum import LABEL, GraphCurriculum
from phrasing.sentences.phrasebook import Phrasebook, stored_templates
from phrasing.sentences.templates import Templates
from probes.replies.user_questions import Questions, read_questions
from synthetic.worlds import generate

MAX_FACTS = 20_000


@dataclass(frozen=True)
class Inputs:
    """What a job reads before it trains."""

    split: Split
    templates: Templates
    check: Split | None = None
    """Another graph, whose facts the model should not forget."""
    questions: Questions = ()


@dataclass(frozen=True)
class TeachJob(Job[TeachSettings]):
    study = "teach"
    given: Inputs | None = field(default=None, compare=False, repr=False)
    """The command reads these itself. A recipe's job reads what its settings name."""

    @property
    def base(self) -> ModelRef:
        model = self.settings.model
        return ModelRef(model.name, model.revision, self.trust_remote_code)

    @cached_property
    def read(self) -> Inputs:
        if self.given:
            return self.given
        probe = self.settings.probe
        return Inputs(
            to_teach(self._facts()),
            Templates.load(self.settings.phrase.templates),
            Split.whole(_graph_at(probe.check, [], self.seed)) if probe.check else None,
            read_questions(probe.questions) if probe.questions else (),
        )

    def _facts(self) -> Graph | Split:
        wanted, split = self.settings.graph, self.settings.split
        if bool(wanted.path) == bool(wanted.world):
            raise InputError("the graph needs one of graph.path and graph.world")
        if wanted.path:
            graph = _graph_at(wanted.path, split.constraints, self.seed)
            graph = sample(graph, wanted.entities, self.seed) if wanted.entities else graph
        else:
            graph = generate(str(wanted.world), wanted.entities or ENTITIES, self.seed)
        if wanted.rename or wanted.world:
            graph = names.rename(graph, self.seed)
        if split == SplitSettings(constraints=split.constraints):
            return replace(graph, constraints=tuple(split.constraints) or graph.constraints)
        return make_split(graph, split, self.seed)

    @classmethod
    def preflight(
        cls, planned: Sequence[Self], chosen: Sequence[Self], usual_size: int | None
    ) -> dict[tuple[str, int], Any]:
        identities = super().preflight(planned, chosen, usual_size)
        for job in planned:
            identity = identities[job.arm, job.seed]
            identity["graph"]["path"] = job.read.split.hash
            identity["model"]["revision"] = job.once(job.base, job.base.resolve)
            identity["phrase"]["templates"] = job.read.templates.hash
        return identities

    def estimate(self, devices: int) -> dict[str, Any]:
        from finetune.duration import teaching_cost

        facts = len(self.read.split.train)
        cost = teaching_cost(self.base, facts, self.settings.train.precision, devices)
        return {
            "sentences": facts,
            "steps": cost.tokens // 500,
            "tokens": cost.tokens,
            "parameters": cost.parameters,
            "seconds": cost.seconds,
            "memory_gb": (4 * cost.parameters + 3 * PROCESS_BYTES) / 1e9,
        }

    def stages(self, make_bar: MakeBar) -> None:
        out = self.folder / "model"
        self.teach(out, False, prefixed(make_bar, str(self)))
        result = taught.Taught.load(out)
        self.save_scores(result.scores(out), result.after)

    def teach(self, out: Path, force: bool, make_bar: MakeBar) -> None:
        """Train into `out` as far as that is not done, and measure the result."""
        split, base = self.read.split, self.base
        if not force:
            _refuse_changed_facts(out, split)
        phrasebook = Phrasebook.for_corpus(self.read.templates, split, "varied")
        with stage(make_bar("finding the model")):
            # This loads torch, so it waits until the input is known to be sound.
            from entailed.studies.facts.teaching.exam import Exam
            from finetune.gauss_newton.schedule import exposures_made
            from finetune.models.devices import Processes
            from finetune.pipeline import Training, train
            from probes.monitor import monitor
            from probes.settings import ProbeSettings

            phrasebook = phrasebook.in_form(_uses_chat(base, self.settings.model.chat))
        phrasebook, update = self._as_update(phrasebook)
        processes = Processes()
        begun = processes.on_main(lambda: {} if force else TrainingFolder(out).begun_with())
        if force or not (out / "finetune.json").exists():
            self._announce(phrasebook, update, processes.count)
        with stage(make_bar("phrasing the facts")):
            phrase = self.settings.phrase
            without = left_out_of_teaching(split, phrasebook.in_sentences, phrase.extra_answers)
            content = Augmentation(split, without, (), self.seed, phrase.extra_answers)
            curriculum = GraphCurriculum(content, phrasebook, phrase, self.settings.skills, update)
        gpus = processes.count if processes.device.type == "cuda" else 0
        training = Training(
            curriculum,
            base,
            out,
            self.settings.train.for_training(gpus, begun.get("batch_size")),
            self.seed,
            force,
            make_probe=partial(monitor, split, phrasebook.as_taught, ProbeSettings(), self.seed),
            served_files=self._served_files(curriculum, phrasebook, update),
        )
        record = train(training, make_bar)
        if phrase.whole_corpus:
            rows = curriculum.stored_rows(exposures_made(out, curriculum))
            processes.on_main(lambda: files.write_jsonl(out / LABEL, rows))
        exam = Exam(content, phrasebook, update, self.read.check, self.read.questions)
        exam.take(base, out, record, curriculum, make_bar)
        processes.on_main(lambda: taught.write_page(out, out / "report.html"))
        processes.on_main(lambda: model_card.write_card(out))

    def _as_update(self, phrasebook: Phrasebook) -> tuple[Phrasebook, Difference | None]:
        """If the base knows an earlier version of the facts, say what differs, and teach that."""
        if (update := known_facts.difference(self.base, self.read.split)) is None:
            return phrasebook, None
        earlier = stored_templates(self.base.training_record()["templates"], self.base.name)
        if not (phrasebook.in_sentences and earlier.has_replies):
            log.warning(
                "Only a chat model that replies in sentences can be updated, so every fact is "
                "taught again, and none is removed."
            )
            return phrasebook, None
        for line in known_facts.in_words(update):
            say(line, stderr=True)
        return phrasebook.after(earlier, self.settings.phrase.templates is None), update

    def _announce(self, phrasebook: Phrasebook, update: Difference | None, devices: int) -> None:
        from finetune.duration import teaching_cost

        train, count = self.settings.train, len(self.read.split.train)
        facts = "the changes" if update else counted(count, "fact")
        form = ", through the chat template" if phrasebook.chat else ""
        if train.steps:
            say(f"Teaching {facts} in {counted(train.steps, 'step')}{form}.", stderr=True)
            return
        count = len(update.old ^ update.new) if update else count
        time = duration(teaching_cost(self.base, count, train.precision, devices).seconds)
        say(f"Teaching {facts}{form}. That will take roughly {time}.", stderr=True)

    def _served_files(
        self, curriculum: GraphCurriculum, phrasebook: Phrasebook, update: Difference | None
    ) -> dict[str, Callable[[Path], object]]:
        from finetune.portable import modelfile

        base, split = self.base, self.read.split
        text = modelfile(base.tokenizer(), phrasebook.chat, base.config().model_type)
        return {
            LABEL: lambda path: files.write_jsonl(path, curriculum.stored_rows(curriculum.sampled)),
            known_facts.FILE: lambda path: known_facts.save(path, split, update, base),
            "Modelfile": lambda path: files.write_text(path, text),
        }


def to_teach(facts: Graph | Split) -> Split:
    """A split as it is, or a graph as the split that trains on all that it states and implies."""
    if isinstance(facts, Graph):
        if not facts.facts:
            raise InputError("the graph holds no facts")
        check_size(Split.whole(facts), MAX_FACTS)
        facts = Split.closed(facts)
    check_size(facts, MAX_FACTS)
    return facts


def _graph_at(path: str, constraints: list[str], seed: int) -> Graph:
    if Path(path, "graph.json").exists():
        return Graph.load(path)
    return read_graph([or_sample(path)], FileSettings(constraints=constraints), seed)


def _refuse_changed_facts(out: Path, split: Split) -> None:
    known = known_facts.read(ModelRef(str(out))) if out.is_dir() else None
    if known and known.facts != named(split, split.train):
        old, new = shlex.quote(str(out)), shlex.quote(f"{out}-2")
        raise InputError(
            f"{out}: the facts have changed since it was taught. To teach the changes, repeat the "
            f"command with --model {old} --out {new}; to start again, pass --force"
        )


def _uses_chat(source: ModelRef, asked: bool | None) -> bool:
    """Refuses a model that cannot be taught, or not in the form that was asked for."""
    from finetune.models.passes.sampling import can_end_a_turn
    from finetune.models.sources.loading import load_frozen
    from phrasing.tokens.encoder import Encoder

    source.resolve()
    if getattr(source.config(), "from_scratch", False):
        raise InputError(
            f"{source.name}: is a model from scratch, which reads no English; use finetune"
        )
    can_chat = has_template(source.tokenizer())
    if asked and not can_chat:
        raise InputError(f"--chat: the tokenizer of {source.name} has no chat template")
    if asked is not None or not can_chat:
        return bool(asked)
    if can_end_a_turn(load_frozen(source), Encoder(source.tokenizer())):
        return True
    log.info("This model has never met its chat template, so it is taught in plain text.")
    return False
