"""From a corpus and a base model to a finished folder."""

import gc
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from finetune import portable, prepare
from finetune.adamw import Trainer
from finetune.batches import save_exposures
from finetune.gauss_newton.curvature import MakeBar
from finetune.gauss_newton.trainer import GaussNewton
from finetune.loop import Loop, Probe, Progress
from finetune.models.devices import Processes, explaining_memory
from finetune.models.sources.history import History
from finetune.models.sources.loading import is_tied, load_frozen, load_model
from finetune.models.sources.model_ref import ModelRef
from finetune.objectives.replay import Replay
from finetune.objectives.symbolic import RowLoss
from finetune.output_dir import TrainingFolder
from finetune.settings import OPERATIONAL, TrainSettings
from finetune.tokenized import MakeWalks, TokenizedCorpus
from finetune.vocabulary import trim_model
from kg.common import outputs
from kg.common.errors import InputError, log
from kg.common.versions import versions
from phrasing.corpora.corpus import Corpus
from phrasing.corpora.curriculum import Curriculum, ListedCurriculum
from phrasing.tokens.encoder import Encoder

_LESS_MEMORY = (
    "use a smaller model; or with `finetune` use --lora 16, train fewer layers (--set "
    "train_layers=60%:), or spread the model over several devices (--set shard=true)"
)


@dataclass(frozen=True)
class Training:
    """What is trained, on what, and into which folder."""

    data: Corpus | Curriculum
    source: ModelRef
    out: Path
    settings: TrainSettings
    seed: int = 0
    force: bool = False
    inputs: Sequence[object] = ()
    """The command's other inputs, which the result must not replace."""
    make_probe: Callable[[Any], Probe] | None = None
    """It is given the tokenizer, which the settings may change."""
    make_walks: MakeWalks | None = None
    """With it, each step draws fresh walks, and the corpus is only a sample of them."""
    served_files: Mapping[str, Callable[[Path], object]] = field(default_factory=dict)
    """What a model that is to be served has besides. It then decodes greedily, and its files name
    no folder of this machine."""
    kept_texts: Sequence[str] = ()
    """They are not trained on, but a trimmed vocabulary keeps their tokens."""
    loaded: ModelRef | None = None
    """If the source is a copy of a model in memory: where that was loaded from."""

    @property
    def corpus(self) -> Corpus:
        """The corpus, or a sample of the curriculum."""
        return self.data if isinstance(self.data, Corpus) else self.data.sample


@explaining_memory("making ready to train", _LESS_MEMORY)
def train(training: Training, make_bar: MakeBar = lambda _: lambda *_: None) -> dict[str, Any]:
    """Train, resume, or find the work done. Returns what `finetune.json` holds."""
    source, out, force = training.source, training.out, training.force
    if training.settings.steps == 0:
        raise InputError("--steps must be at least 1")
    base = source.base() if source.is_folder else None
    if str(out.resolve()) in (source.location, base and base.location):
        raise InputError(f"{out}: --out cannot be the folder of the model that is trained")
    folder = TrainingFolder(out, training.inputs, list(training.served_files))
    settings = _with_start_token(training, folder)
    identity = {
        "corpus": training.data.about()["hash"],
        "revision": source.resolve(),
        "seed": training.seed,
        **({"on_the_fly": True} if training.make_walks else {}),
        **settings.model_dump(exclude=OPERATIONAL),
    }
    if settings.optimizer == "gauss-newton":
        # No step depends on how many there will be.
        identity["steps"] = None
    if finished := _finished(folder, identity, settings, force):
        return finished

    loading = make_bar("loading the model")
    loading(0, 1, "")
    data = TokenizedCorpus(
        training.corpus, source, settings, training.seed, training.make_walks, training.kept_texts
    )
    probe = None
    if training.make_probe and settings.probe_every:
        probe = training.make_probe(data.tokenizer)
    history = _history(training)
    model = load_frozen(source) if settings.optimizer == "gauss-newton" else load_model(source)
    loading(1, 1, "")
    trainer = _trainer(model, training, data, settings, make_bar)
    is_apart = training.served_files and source.is_folder
    record = {
        "model": Path(source.location).name if is_apart else (training.loaded or source).location,
        "revision": identity["revision"],
        "corpus": training.data.about(),
        "on_the_fly": training.make_walks is not None,
        "seed": training.seed,
        "settings": settings.model_dump(),
        "tied": is_tied(trainer.model),
        "templates": training.corpus.wordings,
        "forms": training.corpus.forms,
        "history": {"corpora": history.corpora, "gap": history.gap},
        "versions": versions(),
    }

    def write(plain: Any, dtype: Any, stage: Path) -> None:
        _save_model(plain, training, data, dtype, stage)
        history.save(stage)
        if data.batches and settings.optimizer == "adamw":
            save_exposures(stage, training.corpus, data.batches, trainer.done)

    def keep(step: int) -> None:
        def write_a_copy() -> None:
            with folder.keeping(step, record | {"steps": step, "tokens": trainer.tokens}) as stage:
                write(prepare.copy_on_cpu(plain), None, stage)

        with trainer.unsharded() as plain:
            trainer.processes.on_main(write_a_copy)

    def save(plain: Any, stage: Path) -> None:
        saving = make_bar("saving the model")
        saving(0, 1, "")
        dtype = trainer.stored_dtype() if isinstance(trainer, GaussNewton) else None
        write(plain, dtype, stage)
        if isinstance(trainer, GaussNewton):
            trainer.save_schedule(stage)
        saving(1, 1, "")

    trainer.keep = keep if settings.keep_every else None
    progress = make_bar("training")
    record = run_training(trainer, folder, identity, record, save, force, probe, progress)
    if record.get("stalled"):
        log.warning(
            f"Learning stalled at {record['learned']:,} of {record['answers']:,} answers, so "
            "training stopped and the model is kept as it is. A larger model has more room."
        )
    if not data.dense:
        # Shards and hooks refer to each other, and would keep the weights through the next job.
        trainer.keep = None
        del model, trainer
        gc.collect()
    return record


def _with_start_token(training: Training, folder: TrainingFolder) -> TrainSettings:
    """A model that was trained here keeps the tokenizer that it learned its facts with."""
    settings = training.settings
    if "start_token" in settings.model_fields_set:
        return settings
    begun = Processes().on_main(lambda: {} if training.force else folder.begun_with())
    earlier = begun or training.source.training_record().get("settings", {"start_token": True})
    return settings.model_copy(update={"start_token": earlier.get("start_token", False)})


def _finished(
    folder: TrainingFolder, identity: Mapping[str, Any], settings: TrainSettings, force: bool
) -> dict[str, Any] | None:
    """The folder's record, if no work is left. Gauss-Newton steps can go on from their end."""
    processes = Processes()
    record = processes.on_main(lambda: folder.inspect(identity, force))
    retired = (record["settings"] if record else identity).get("retired")
    if retired and not (record and settings.steps in (None, record["steps"])):
        raise folder.cannot_go_on(retired)
    if not record:
        return None
    is_over = settings.steps is None and (retired or record.get("ran_its_course"))
    if settings.optimizer == "adamw" or is_over or settings.steps == record["steps"]:
        processes.on_main(folder.tidy)
        log.info(f"{folder.path} is already finished.")
        return record
    if settings.steps and settings.steps < record["steps"]:
        raise InputError(
            f"{folder.path}: has made {record['steps']} steps already; give a larger --steps to "
            "go on, or pass --force to start again"
        )
    folder.goes_on_from = record["steps"]
    return None


def _history(training: Training) -> History:
    data = training.data
    texts = data.texts if isinstance(data, Corpus) else data.statements()
    before = History.of(training.source)
    if loaded := training.loaded:
        before = History.of(loaded) if loaded.name and loaded.is_folder else before
        before = replace(before, gap="its base was a loaded model, which may have been trained")
    return before.then(training.corpus, data.about()["hash"], texts)


def _trainer(
    model: Any,
    training: Training,
    data: TokenizedCorpus,
    settings: TrainSettings,
    make_bar: MakeBar,
) -> Loop:
    seed, processes = training.seed, Processes()
    if settings.optimizer == "gauss-newton":
        given = training.data
        curriculum = ListedCurriculum(given, seed) if isinstance(given, Corpus) else given
        model, encoder = prepare.adapt(model, settings, seed), Encoder(data.tokenizer)
        return GaussNewton(model, training.source, curriculum, encoder, settings, seed, make_bar)
    if data.old_ids:
        trim_model(model, data.old_ids)
    replay = None
    if settings.kl:
        sampling = make_bar("sampling the model")
        sampling(0, 1, "")
        replay = Replay(model, data.tokenizer, settings, data.feed.count_steps(), processes, seed)
        sampling(1, 1, "")
    model = prepare.adapt(model, settings, seed)
    loss = RowLoss(model, settings.layout) if data.dense else None
    return Trainer(model, data.feed, settings, processes, seed, loss, replay)


def _save_model(
    model: Any, training: Training, data: TokenizedCorpus, dtype: Any, stage: Path
) -> None:
    source, in_chat = training.source, "chat" in training.corpus.forms
    if in_chat:
        prepare.stop_at_end_of_turn(model, data.tokenizer)
    prepare.save(model, training.settings, source, source.resolve(), stage, dtype)
    data.tokenizer.save_pretrained(stage)
    if not data.dense:
        portable.keep_config(source, stage)
    if data.has_own_tokenizer:
        portable.keep_tokenizer(source, stage)
    if in_chat:
        portable.serve_as_trained(data.tokenizer, stage)
    if not data.dense:
        portable.declare_start_token(data.tokenizer, stage)
    if training.served_files:
        portable.make_greedy(stage)
    prepare.copy_processor(source, stage)
    if not data.old_ids:
        prepare.copy_sentencepiece(source, stage)
    for name, write in training.served_files.items():
        write(stage / name)


def run_training(
    trainer: Loop,
    folder: TrainingFolder,
    identity: Mapping[str, Any],
    record: dict[str, Any],
    save: Callable[[Any, Path], None],
    force: bool,
    probe: Probe | None,
    progress: Progress,
) -> dict[str, Any]:
    """Claim the folder, train to the last step, and finish it with what `save` writes."""
    processes = trainer.processes

    def claim() -> Path:
        stack.enter_context(outputs.locked(folder.path))
        return folder.claim(identity, force)

    def finish() -> None:
        with folder.finishing(record) as stage:
            save(plain, stage)

    with ExitStack() as stack:
        folder.work = processes.on_main(claim)
        try:
            with explaining_memory("training", _LESS_MEMORY):
                record.update(trainer.run(folder, probe, progress))
        except InputError:
            if processes.is_main:
                folder.abandon()
            raise
        with trainer.unsharded() as plain:
            processes.on_main(finish)
    return record
