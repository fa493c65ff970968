"""Small models with random weights and a word-level tokenizer, stored like any base model."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoModelForCausalLM, GPT2Config, MambaConfig, PreTrainedTokenizerFast

from finetune.models.scratch import recurrent, vision
from finetune.models.scratch.registry import register
from finetune.models.scratch.shape import UNTRAINED, Shape
from kg.common import files
from kg.common.errors import InputError
from phrasing.sentences.templates import SYMBOLIC, Templates
from phrasing.tokens.encoder import Encoder

POSITIONS = 256
_UNKNOWN = "<unknown word>"


def word_tokenizer(texts: Iterable[str], symbolic: bool) -> Any:
    """A token for each word and sign in the texts or, if `symbolic`, each field between tabs."""
    cutter = pre_tokenizers.Split("\t", "removed") if symbolic else pre_tokenizers.Whitespace()
    words = {word for text in texts for word, _ in cutter.pre_tokenize_str(text)} - {_UNKNOWN}
    vocabulary = {word: at for at, word in enumerate([_UNKNOWN, *sorted(words)])}
    backend = Tokenizer(models.WordLevel(vocabulary, _UNKNOWN))
    backend.pre_tokenizer = cutter
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, unk_token=_UNKNOWN, cut_into="fields" if symbolic else "words"
    )


def configure(shape: Shape, vocabulary: int) -> Any:
    common: dict[str, Any] = {"vocab_size": vocabulary, "tie_word_embeddings": False}
    common |= dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id"))
    common |= {"hidden_size": shape.width, "num_hidden_layers": shape.layers, "from_scratch": True}
    register()
    if shape.sees != "names":
        common |= shape.model_dump(include={"sees", "resolution", "frame_loss"})
    if shape.architecture == "transformer":
        return (GPT2Config if shape.sees == "names" else vision.FrameConfig)(
            n_head=shape.heads,
            n_inner=shape.expand * shape.width,
            n_positions=POSITIONS,
            activation_function="gelu",
            **dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), 0.0),
            **common,
        )
    if shape.architecture == "mamba":
        return MambaConfig(state_size=shape.state_size, expand=shape.expand, **common)
    return recurrent.RecurrentConfig(cell=str(shape.architecture), **common)


def build(shape: Shape, vocabulary: int, seed: int) -> Any:
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        return AutoModelForCausalLM.from_config(configure(shape, vocabulary), dtype=torch.float32)


def save_new(
    folder: Path,
    shape: Shape,
    texts: Iterable[str],
    templates: Templates,
    seed: int,
    views: Mapping[str, np.ndarray] | None = None,
    facts: Sequence[str] = (),
) -> None:
    """Write an untrained model that can read `texts`, and that probes ask in `templates`.

    To see frames it needs `views`, by name. A pixel shift is fitted to the sentences `facts`.
    """
    tokenizer = word_tokenizer(texts, templates.is_symbolic)
    about = {"shape": shape.model_dump(), "seed": seed, "templates": [templates.table]}
    model, encoder = build(shape, len(tokenizer), seed), Encoder(tokenizer)
    if shape.sees != "names":
        if not views or templates.table != Templates.load(SYMBOLIC).table:
            raise InputError("a model that sees frames needs a room, and the symbolic templates")
        tokens = [token for (token,) in encoder.encode(list(views))]
        model.show(tokens, torch.from_numpy(np.stack(list(views.values()))))
    if shape.sees == "pixel-shift":
        model.fit_shifts(torch.tensor(encoder.encode(facts)))
    with UNTRAINED.writing(folder, force=True) as stage:
        model.save_pretrained(stage)
        tokenizer.save_pretrained(stage)
        files.write_json(stage / "scratch.json", about)
