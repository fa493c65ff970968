"""Teaching a graph's facts: a study's job with one arm, and defaults that keep a model whole."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from entailed.api.arguments import on_device
from entailed.api.sources import Source, default_out, part_keywords, paths_of, read_facts
from entailed.api.teach_settings import DEFAULT_MODEL, arm_settings, uses_adamw
from entailed.display import progress_bars, say, stage
from entailed.studies.facts import known_facts
from entailed.studies.facts.arm import Arm
from finetune.models.model_ref import ModelRef
from finetune.output_dir import FINETUNED, TAUGHT
from finetune.settings import TrainSettings
from kg.common import files
from kg.common.errors import InputError, log
from kg.common.settings import validate
from kg.graph import Graph
from kg.split import Split
from phrasing.content.augmentation import check_size
from phrasing.sentences.phrasebook import Phrasebook, stored_templates
from phrasing.sentences.templates import Templates
from probes.user_questions import read_questions


@on_device
def teach(
    graph: Source,
    *,
    model: files.PathLike = DEFAULT_MODEL,
    out: files.PathLike | None = None,
    templates: files.PathLike | None = None,
    chat: bool | None = None,
    check: Source | None = None,
    questions: files.PathLike | None = None,
    revision: str | None = None,
    trust_remote_code: bool = False,
    device: str | None = None,
    seed: int = 0,
    force: bool = False,
    **settings: Any,
) -> Path:
    """Teach a file's or a graph's facts, or a split's training facts, into `out`. It resumes.

    `chat` is whether to use the model's chat template: by default, if it knows one. `check` is a
    graph to probe before and after, for what is forgotten, and `questions` is a table of your own
    to ask. `settings` are the options of `import_graph` and the keys of docs/training.md. If
    `model` was taught an earlier version of the facts, only the difference is taught.
    """
    validate(TrainSettings, part_keywords(settings)[1], "teach")
    if seed < 0:
        raise InputError(f"--seed must be 0 or more, not {seed}")
    out = default_out(graph, "model") if out is None else Path(out)
    if force or not (out / "started.json").exists():
        inputs = [*paths_of(graph, settings), templates, check, questions]
        replace(FINETUNED, names=(*FINETUNED.names, *TAUGHT)).check(out, force, inputs)
    facts, given = read_facts(graph, settings, seed)
    split = _to_teach(facts)
    phrasebook = Phrasebook.for_corpus(Templates.load(templates), split, "varied")
    other = None if check is None else read_facts(check, {})[0]
    other = Split.whole(other) if isinstance(other, Graph) else other
    own_test = [] if questions is None else read_questions(questions)
    wanted = arm_settings(given, uses_adamw(given, out, force))
    source = ModelRef.given(model, revision, trust_remote_code)

    with progress_bars() as make_bar:
        with stage(make_bar("finding the model")):
            # This loads torch, so it waits until the input is known to be sound.
            from entailed.studies.facts.teach_job import TeachJob, batch_size, uses_chat

            phrasebook = phrasebook.in_form(
                uses_chat(source, chat), "dialogues" not in wanted.phrase.without
            )
        if wanted.train.optimizer == "gauss-newton" and "batch_size" not in given:
            size = batch_size(wanted.train.batch_size, out, force)
            wanted = arm_settings(given | {"batch_size": size}, adamw=False)
        arm = _as_update(Arm(wanted, split, phrasebook, seed), source, templates is None)
        TeachJob(arm, source, out, other, own_test, make_bar).run(force)
    return out


def _to_teach(facts: Graph | Split) -> Split:
    """A split as it is, or a graph as the split that trains on all that it states and implies."""
    if isinstance(facts, Graph):
        if not facts.facts:
            raise InputError("the graph holds no facts")
        check_size(Split.whole(facts))
        facts = Split.closed(facts)
    check_size(facts)
    return facts


def _as_update(arm: Arm, base: ModelRef, in_its_wording: bool) -> Arm:
    """If the base model knows an earlier version of the facts, say what differs, and teach that."""
    update = known_facts.difference(base, arm.split)
    if update is None:
        return arm
    earlier = stored_templates(base.training_record()["templates"], base.name)
    if not (arm.phrasebook.in_sentences and "replies" in earlier.table):
        log.warning(
            "Only a chat model that was taught with the default settings can be updated, so every "
            "fact is taught again, and none is removed."
        )
        return arm
    for line in known_facts.in_words(update):
        say(line, stderr=True)
    return replace(arm, phrasebook=arm.phrasebook.after(earlier, in_its_wording), update=update)
