"""From a corpus and a base model to a finished folder."""

import gc
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from finetune import portable, prepare
from finetune.adamw import Trainer
from finetune.batches import Batches, Feed
from finetune.gauss_newton.curvature import MakeBar
from finetune.gauss_newton.schedule import usual_steps
from finetune.gauss_newton.trainer import GaussNewton
from finetune.loop import Loop, Probe, Progress
from finetune.models.devices import Processes, explaining_memory
from finetune.models.history import History
from finetune.models.loading import is_tied, load_frozen, load_model
from finetune.models.model_ref import ModelRef
from finetune.models.runner import max_positions
from finetune.objectives.replay import Replay
from finetune.objectives.symbolic import ListedRows, RowLoss, WalkedRows
from finetune.output_dir import TrainingFolder
from finetune.settings import OPERATIONAL, TrainSettings
from finetune.start_token import with_start_token
from finetune.vocabulary import trim_model, trim_tokenizer
from kg.common import outputs
from kg.common.errors import InputError, log
from phrasing.corpora.corpus import Corpus
from phrasing.tokens.encoder import Encoder
from phrasing.tokens.examples import encode, rendered
from phrasing.tokens.locality import forward_rows
from phrasing.tokens.qa_pairs import TokenizedPairs
from phrasing.tokens.walks import Walks

MakeWalks = Callable[[Encoder], Walks]
_LESS_MEMORY = (
    "use --lora 16, train fewer layers (--set train_layers=60%:), or spread the model over "
    "several devices (--set shard=true)"
)


class TokenizedCorpus:
    """A corpus made ready for one model: its tokenizer, and the batch of each step."""

    def __init__(
        self,
        corpus: Corpus,
        source: ModelRef,
        settings: TrainSettings,
        seed: int,
        make_walks: MakeWalks | None = None,
    ) -> None:
        config, own = source.config(), source.tokenizer()
        self.tokenizer = own
        self._settings = settings
        self.dense = getattr(config, "from_scratch", False)
        if (settings.kl or settings.damp) and self.dense:
            raise InputError("kl and damp keep what a model knows, and this one is from scratch")
        self.pairs: TokenizedPairs | None = None
        """For the optimizer gauss-newton, which chooses its own batches."""
        if settings.optimizer == "gauss-newton" and (self.dense or make_walks):
            raise InputError("the optimizer gauss-newton needs a pretrained model and a corpus")
        if settings.kl and settings.kl_neighbours:
            forward_rows(corpus)
        if settings.train_layers is not None:
            settings.layers_of(config.get_text_config().num_hidden_layers)
        # A chat template opens a conversation by itself.
        if settings.start_token and not self.dense and "chat" not in corpus.forms:
            self.tokenizer = with_start_token(self.tokenizer, config)
        self.old_ids: list[int] = []
        """After trimming, the id that each token had."""
        if settings.trim_vocabulary and not self.dense:
            if "chat" in corpus.forms:
                raise InputError("--trim-vocabulary drops the chat template that `messages` need")
            texts = [text for text, _ in rendered(corpus, Encoder(self.tokenizer))]
            self.tokenizer, self.old_ids = trim_tokenizer(self.tokenizer, texts, config)
        self.has_own_tokenizer = self.tokenizer is own and not self.dense
        """Whether the base model's tokenizer is used as it is."""
        self.feed: Feed
        if make_walks:
            self.feed = WalkedRows(make_walks(Encoder(self.tokenizer)), settings, seed)
        else:
            examples = encode(corpus, Encoder(self.tokenizer), settings.loss, max_positions(config))
            batches = Batches(examples, [row.weight for row in corpus.rows], settings, seed)
            self.feed = ListedRows(examples, batches) if self.dense else batches
            if settings.optimizer == "gauss-newton":
                self.pairs = TokenizedPairs(corpus, examples, Encoder(self.tokenizer))
        if isinstance(self.feed, WalkedRows):
            limit = getattr(config, "max_position_embeddings", None)
            if limit and self.feed.longest - 1 > limit:
                raise InputError(
                    f"a sentence has {self.feed.longest} tokens, but the model takes {limit}"
                )

    def count_steps(self) -> int:
        """If training is to go on until all is learned, about how many steps that takes."""
        if self.pairs and not self._settings.steps:
            return usual_steps(self.pairs.drills, self._settings.batch_size)
        return self.feed.count_steps()


@explaining_memory("making ready to train", _LESS_MEMORY)
def train(
    corpus: Corpus,
    source: ModelRef,
    out: Path,
    settings: TrainSettings,
    *,
    seed: int = 0,
    force: bool = False,
    make_probe: Callable[[Any], Probe] | None = None,
    make_walks: MakeWalks | None = None,
    ready: Callable[[Any, TokenizedCorpus], None] = lambda *_: None,
    more_files: Mapping[str, Callable[[Path], object]] | None = None,
    inputs: Sequence[object] = (),
    to_serve: bool = False,
    progress: Progress = lambda *_: None,
    make_bar: MakeBar = lambda _: lambda *_: None,
) -> dict[str, Any]:
    """Train, resume, or find the work done. Returns what `finetune.json` holds.

    `make_probe` is given the tokenizer, which the settings may change. With `make_walks`, each
    step draws fresh walks, and the corpus is only a sample of them. `ready` is given the base
    model and the data, before any work is done with them. `more_files` are written
    into the result. `inputs` are the command's, besides the model. A model that is `to_serve`
    decodes greedily, and its files name no folder of this machine. `make_bar` shows the stages
    that come before the first step.
    """
    if settings.steps == 0:
        raise InputError("--steps must be at least 1")
    base = source.base() if source.is_folder else None
    if str(out.resolve()) in (source.location, base and base.location):
        raise InputError(f"{out}: --out cannot be the folder of the model that is trained")
    processes, folder = Processes(), TrainingFolder(out, inputs, list(more_files or ()))
    if "start_token" not in settings.model_fields_set:
        # A model that was trained here keeps the tokenizer that it learned its facts with.
        begun = processes.on_main(lambda: {} if force else folder.begun_with())
        earlier = begun or source.training_record().get("settings", {"start_token": True})
        settings = settings.model_copy(update={"start_token": earlier.get("start_token", False)})
    identity = {
        "corpus": corpus.hash,
        "revision": (revision := source.resolve()),
        "seed": seed,
        **({"on_the_fly": True} if make_walks else {}),
        **settings.model_dump(exclude=OPERATIONAL),
    }
    if can_go_on := settings.optimizer == "gauss-newton":
        # No step depends on how many there will be.
        identity["steps"] = None
    if finished := processes.on_main(lambda: folder.inspect(identity, force)):
        is_over = settings.steps is None and finished.get("ran_its_course")
        if not can_go_on or is_over or settings.steps == finished["steps"]:
            processes.on_main(folder.tidy)
            log.info(f"{out} is already finished.")
            return finished
        if settings.steps and settings.steps < finished["steps"]:
            raise InputError(
                f"{out}: has made {finished['steps']} steps already; give a larger --steps to go "
                "on, or pass --force to start again"
            )
        folder.goes_on_from = finished["steps"]

    loading = make_bar("loading the model")
    loading(0, 1, "")
    data = TokenizedCorpus(corpus, source, settings, seed, make_walks)
    probe = make_probe(data.tokenizer) if make_probe and settings.probe_every else None
    history = History.of(source).then(corpus)
    model = load_frozen(source) if data.pairs else load_model(source)
    if data.old_ids:
        trim_model(model, data.old_ids)
    loading(1, 1, "")
    ready(model, data)
    replay = None
    if settings.kl:
        steps = data.feed.count_steps()
        sampling = make_bar("sampling the model")
        sampling(0, 1, "")
        replay = Replay(model, data.tokenizer, settings, steps, processes, seed, corpus)
        sampling(1, 1, "")
    settings = prepare.with_absolute_rate(model, settings)
    model = prepare.adapt(model, settings, seed)
    # An adapter cannot be loaded without the way to its base.
    is_apart = to_serve and source.is_folder and not settings.lora
    record = {
        "model": Path(source.location).name if is_apart else source.location,
        "revision": revision,
        "corpus": {"path": corpus.label, "hash": corpus.hash, "sentences": len(corpus.rows)},
        "on_the_fly": make_walks is not None,
        "seed": seed,
        "settings": settings.model_dump(),
        "tied": is_tied(model),
        "templates": corpus.wordings,
        "forms": corpus.forms,
        "history": {"corpora": history.corpora, "gap": history.gap},
    }
    loss = RowLoss(model, settings.layout) if data.dense else None
    trainer: Loop
    if data.pairs:
        trainer = GaussNewton(model, source, data.pairs, settings, processes, seed, make_bar)
    else:
        trainer = Trainer(model, data.feed, settings, processes, seed, loss, replay)

    def save(plain: Any, stage: Path) -> None:
        saving = make_bar("saving the model")
        saving(0, 1, "")
        if "chat" in corpus.forms:
            prepare.stop_at_end_of_turn(plain, data.tokenizer)
        dtype = trainer.stored_dtype() if isinstance(trainer, GaussNewton) else None
        prepare.save(plain, settings, source, revision, stage, dtype)
        data.tokenizer.save_pretrained(stage)
        if not data.dense:
            portable.keep_config(source, stage)
        if data.has_own_tokenizer:
            portable.keep_tokenizer(source, stage)
        if "chat" in corpus.forms:
            portable.serve_as_trained(data.tokenizer, stage)
        if not data.dense:
            portable.declare_start_token(data.tokenizer, stage)
        if to_serve:
            portable.make_greedy(stage)
        prepare.copy_processor(source, stage)
        if not data.old_ids:
            prepare.copy_sentencepiece(source, stage)
        history.save(stage)
        if isinstance(trainer, GaussNewton):
            trainer.save_schedule(stage)
        for name, write in (more_files or {}).items():
            write(stage / name)
        saving(1, 1, "")

    record = run_training(trainer, folder, identity, record, save, force, probe, progress)
    if not data.dense:
        # Shards and hooks refer to each other, and would keep the weights through the next job.
        del model, trainer
        gc.collect()
    return record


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
