"""The public functions that make a model or finetune one. Each loads torch only when called."""

from contextlib import ExitStack
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from entailed.api.arguments import as_split, on_device
from entailed.api.parameters import taking
from entailed.display import progress_bars
from finetune.models.scratch.shape import UNTRAINED, Shape
from finetune.models.sources.model_ref import ModelRef
from finetune.settings import TrainSettings
from kg.common import files
from kg.common.errors import InputError, log
from kg.common.settings import validate
from kg.split import Split
from phrasing.corpora.corpus import Corpus
from phrasing.corpora.leaks import find_leak
from phrasing.sentences.phrasebook import Phrasebook, stored_templates
from phrasing.sentences.templates import Templates
from phrasing.tokens.lexicon import sample_texts
from probes.settings import ProbeSettings


@taking(Shape)
def scratch(
    split: Split | files.PathLike,
    *,
    out: files.PathLike,
    architecture: str = "transformer",
    templates: files.PathLike = "symbolic",
    seed: int = 0,
    force: bool = False,
    **shape: int,
) -> Path:
    """Make a small untrained model, with a token for each of a split's names.

    Args:
        split: A split.
        out: The folder to write.
        architecture: transformer, gru, lstm or mamba.
        templates: The wording that it is to read.
        **shape: The other keys of docs/scratch.md.

    Returns:
        The model's folder, for `finetune` and `probe`.

    Example:
        split = entailed.split(entailed.world("family", entities=64))
        entailed.scratch(split, out="untrained", architecture="gru")
    """
    checked = validate(Shape, {"architecture": architecture, **shape}, "scratch")
    given, split = split, as_split(split)
    wording = Phrasebook.for_corpus(Templates.load(templates), split).templates
    if Path(out, "started.json").exists():
        raise InputError(f"{out}: holds a finetuned model; choose another --out")
    UNTRAINED.check(out, force, [given, templates])
    from finetune.models.scratch.untrained import save_new

    texts = sample_texts(split.entities, split.relations, wording)
    save_new(Path(out), checked, texts, wording, seed)
    return Path(out)


@on_device
@taking(TrainSettings)
def finetune(
    corpus: files.PathLike | Any,
    *,
    model: files.PathLike | Any,
    tokenizer: Any = None,
    out: files.PathLike,
    split: Split | files.PathLike | None = None,
    revision: str | None = None,
    trust_remote_code: bool = False,
    device: str | None = None,
    seed: int = 0,
    force: bool = False,
    **settings: Any,
) -> Path:
    """Finetune a causal language model. Repeat the call to resume.

    Args:
        corpus: JSON Lines with `text` or `messages`. In Python also a `datasets.Dataset`, or a
            list of such rows.
        model: A Hugging Face name, or a folder. In Python also a loaded model, which is left as it
            is.
        tokenizer: That of a loaded model. It is found by the model's name unless given.
        out: The folder to write, or to resume.
        split: A split to probe during training, for the log alone.
        **settings: The other keys of docs/training.md.

    Returns:
        The model's folder.

    Example:
        corpus = entailed.phrase("ferries", style="varied", out="corpus.jsonl")
        entailed.finetune(corpus, model="EleutherAI/pythia-14m", out="model", steps=200, lr=1e-3)
    """
    checked = validate(TrainSettings, settings, "finetune")
    if bool(checked.probe_every) != (split is not None):
        raise InputError("a probe during training needs both --split and --probe-every")
    if seed < 0:
        raise InputError(f"--seed must be 0 or more, not {seed}")
    rows, is_loaded = _as_corpus(corpus), hasattr(model, "parameters")
    if is_loaded and checked.lora:
        raise InputError("an adapter needs its base on disk; save the model, and give its folder")
    if tokenizer is not None and not is_loaded:
        raise InputError("tokenizer= is for a loaded model; a stored one brings its own")
    from finetune.models.sources.live import saved_aside
    from finetune.pipeline import Training, train
    from probes.monitor import monitor

    make_probe = None
    if split is not None:
        probed, templates = as_split(split), stored_templates(rows.wordings, rows.label)
        phrasebook = Phrasebook(templates, chat=rows.forms == ["chat"])
        make_probe = partial(monitor, probed, phrasebook, ProbeSettings(), seed)
        if leak := find_leak(rows, probed, phrasebook.wordings(probed)[0]):
            log.warning(f"{leak}, so the probes' held-out accuracy is not inference.")
    with ExitStack() as stack:
        loaded = ModelRef(getattr(model, "name_or_path", "")) if is_loaded else None
        model = stack.enter_context(saved_aside(model, tokenizer)).name if is_loaded else model
        source, inputs = ModelRef.given(model, revision, trust_remote_code), [corpus, split]
        training = Training(
            rows, source, Path(out), checked, seed, force, inputs, make_probe, loaded=loaded
        )
        train(training, stack.enter_context(progress_bars()))
    return Path(out)


def _as_corpus(given: Any) -> Corpus:
    if isinstance(given, str | PathLike):
        return Corpus.load(Path(given))
    label = f"the {type(given).__name__}"
    if hasattr(given, "to_list") and hasattr(given, "features"):
        given = given.to_list()
    if not isinstance(given, list | tuple) or not all(isinstance(row, dict) for row in given):
        raise InputError(
            f"corpus must be a path, a Dataset or a list of dicts, and not {label}; of a "
            "DatasetDict, give one of its parts"
        )
    return Corpus.of(given, label)
