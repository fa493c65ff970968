"""A corpus made ready for one model."""

from collections.abc import Callable, Sequence

from finetune.batches import Batches, Feed
from finetune.models.passes.runner import max_positions
from finetune.models.sources.model_ref import ModelRef
from finetune.objectives.symbolic import ListedRows, WalkedRows
from finetune.settings import TrainSettings
from finetune.start_token import with_start_token
from finetune.vocabulary import trim_tokenizer
from kg.common.errors import InputError
from phrasing.corpora.corpus import Corpus
from phrasing.tokens.encoder import Encoder
from phrasing.tokens.examples import encode, rendered
from phrasing.tokens.walks import Walks

MakeWalks = Callable[[Encoder], Walks]


class TokenizedCorpus:
    """The tokenizer that training uses, and the batch of each of AdamW's steps."""

    def __init__(
        self,
        corpus: Corpus,
        source: ModelRef,
        settings: TrainSettings,
        seed: int,
        make_walks: MakeWalks | None = None,
        kept_texts: Sequence[str] = (),
    ) -> None:
        config, own = source.config(), source.tokenizer()
        self.tokenizer = own
        self.dense = getattr(config, "from_scratch", False)
        if settings.kl and self.dense:
            raise InputError("kl keeps what a model knows, and this one is from scratch")
        if settings.optimizer == "gauss-newton" and (self.dense or make_walks):
            raise InputError("the optimizer gauss-newton needs a pretrained model and a corpus")
        if settings.optimizer == "gauss-newton" and any(row.is_counted for row in corpus.rows):
            raise InputError("gauss-newton sets exposures itself; leave out weights and schedules")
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
            self.tokenizer, self.old_ids = trim_tokenizer(
                self.tokenizer, [*texts, *kept_texts], config
            )
        self.has_own_tokenizer = self.tokenizer is own and not self.dense
        """Whether the base model's tokenizer is used as it is."""
        self.feed: Feed
        self.batches: Batches | None = None
        if make_walks:
            self.feed = WalkedRows(make_walks(Encoder(self.tokenizer)), settings, seed)
        else:
            examples = encode(corpus, Encoder(self.tokenizer), settings.loss, max_positions(config))
            weights, steps = zip(*((row.weight, row.steps) for row in corpus.rows), strict=True)
            self.batches = batches = Batches(examples, weights, settings, seed, steps)
            self.feed = ListedRows(examples, batches) if self.dense else batches
        if isinstance(self.feed, WalkedRows):
            limit = getattr(config, "max_position_embeddings", None)
            if limit and self.feed.longest - 1 > limit:
                raise InputError(
                    f"a sentence has {self.feed.longest} tokens, but the model takes {limit}"
                )
