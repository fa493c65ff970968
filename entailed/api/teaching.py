"""Teaching a graph's facts: a study's job with one arm, and defaults that keep a model whole."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from entailed.api.arguments import on_device
from entailed.api.sources import Source, default_out, part_keywords, paths_of, read_facts
from entailed.api.teach_settings import DEFAULT_MODEL, arm_settings, uses_adamw
from entailed.display import progress_bars, stage
from entailed.studies.facts.arm import Arm
from finetune.models.model_ref import ModelRef
from finetune.output_dir import FINETUNED, TAUGHT
from finetune.settings import TrainSettings
from kg.common import files
from kg.common.errors import InputError
from kg.common.settings import validate
from kg.graph import Graph
from kg.split import Split
from phrasing.content.augmentation import check_size
from phrasing.sentences.phrasebook import Phrasebook
from phrasing.sentences.templates import Templates


@on_device
def teach(
    graph: Source,
    *,
    model: files.PathLike = DEFAULT_MODEL,
    out: files.PathLike | None = None,
    templates: files.PathLike | None = None,
    chat: bool | None = None,
    check: Source | None = None,
    revision: str | None = None,
    trust_remote_code: bool = False,
    device: str | None = None,
    seed: int = 0,
    force: bool = False,
    **settings: Any,
) -> Path:
    """Teach a file's or a graph's facts, or a split's training facts, into `out`. It resumes.

    `chat` is whether to use the model's chat template: by default, if it knows one. `check` is a
    graph to probe before and after, for what is forgotten. `settings` are the options of
    `import_graph` and the keys of docs/training.md. The figures are in `teach.json`.
    """
    validate(TrainSettings, part_keywords(settings)[1], "teach")
    if seed < 0:
        raise InputError(f"--seed must be 0 or more, not {seed}")
    out = default_out(graph, "model") if out is None else Path(out)
    if force or not (out / "started.json").exists():
        inputs = [*paths_of(graph, settings), templates, check]
        replace(FINETUNED, names=(*FINETUNED.names, *TAUGHT)).check(out, force, inputs)
    facts, given = read_facts(graph, settings, seed)
    split = _to_teach(facts)
    phrasebook = Phrasebook.for_corpus(Templates.load(templates), split, "varied")
    other = None if check is None else read_facts(check, {})[0]
    other = Split.whole(other) if isinstance(other, Graph) else other
    wanted = arm_settings(given, uses_adamw(given, out, force))
    source = ModelRef.given(model, revision, trust_remote_code)

    with progress_bars() as make_bar:
        with stage(make_bar("finding the model")):
            # This loads torch, so it waits until the input is known to be sound.
            from entailed.studies.facts.teach_job import TeachJob, uses_chat

            phrasebook = replace(phrasebook, chat=uses_chat(source, chat))
        TeachJob(Arm(wanted, split, phrasebook, seed), source, out, other, make_bar).run(force)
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
