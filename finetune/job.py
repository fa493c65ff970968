"""From a corpus and a base model to a finished folder."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from finetune import adapting
from finetune.data import Batches, encode, load_corpus
from finetune.folder import TrainingFolder, locked
from finetune.loop import Probe, Progress, Trainer
from finetune.models import seen
from finetune.models.devices import Processes
from finetune.models.loading import is_tied, load_model
from finetune.models.source import Source
from finetune.settings import OPERATIONAL, TrainSettings
from finetune.vocabulary import trim_model, trim_tokenizer
from phrasing.corpus import read_wordings
from phrasing.support import InputError, files, log


def train(
    corpus_path: Path,
    source: Source,
    out: Path,
    settings: TrainSettings,
    *,
    seed: int = 0,
    force: bool = False,
    make_probe: Callable[[Any], Probe] | None = None,
    progress: Progress = lambda *_: None,
) -> dict[str, Any]:
    """Train, resume, or find the work done. Returns what `finetune.json` holds.

    `make_probe` is given the tokenizer, which trimming may have changed.
    """
    if settings.steps == 0:
        raise InputError("--steps must be at least 1")
    base = source.base() if source.is_folder else None
    if str(out.resolve()) in (source.location, base and base.location):
        raise InputError(f"{out}: --out cannot be the folder of the model that is trained")
    processes, folder = Processes(), TrainingFolder(out)
    identity = {
        "corpus": files.digest_file(corpus_path),
        "revision": (revision := source.resolve()),
        "seed": seed,
        **settings.model_dump(exclude=OPERATIONAL),
    }
    if finished := processes.on_main(lambda: folder.inspect(identity, force)):
        log.info(f"{out} is already finished.")
        return finished

    wordings, corpus = read_wordings(corpus_path), load_corpus(corpus_path)
    texts, tokenizer = corpus["text"][:], source.tokenizer()
    if settings.trim_vocabulary:
        tokenizer, old_ids = trim_tokenizer(tokenizer, texts, source.config())
    examples = encode(corpus, tokenizer, settings.loss, corpus_path)
    probe = make_probe(tokenizer) if make_probe and settings.probe_every else None
    model = load_model(source)
    if settings.trim_vocabulary:
        trim_model(model, old_ids)
    model = adapting.adapt(model, settings, seed)
    batches = Batches(examples, corpus["weight"][:], settings, seed)
    record = {
        "model": source.location,
        "revision": revision,
        "corpus": {"path": str(corpus_path), "hash": identity["corpus"], "sentences": len(texts)},
        "seed": seed,
        "settings": settings.model_dump(),
        "tied": is_tied(model),
        "templates": wordings,
    }
    trainer = Trainer(model, batches, settings, processes, seed)

    def claim() -> None:
        stack.enter_context(locked(out))
        folder.claim(identity, force)

    def save() -> None:
        with folder.finishing(record) as stage:
            adapting.save(plain, settings, source, revision, stage)
            tokenizer.save_pretrained(stage)
            seen.save(stage, texts)

    with ExitStack() as stack:
        processes.on_main(claim)
        try:
            record.update(trainer.run(folder, probe, progress))
        except InputError:
            if processes.is_main:
                folder.abandon()
            raise
        with trainer.parallel.unsharded() as plain:
            processes.on_main(save)
    return record
