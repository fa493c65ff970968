"""Cutting a tokenizer and its model down to the tokens of one corpus."""

import json
import re
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from tokenizers import Tokenizer
from tokenizers.pre_tokenizers import ByteLevel
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from finetune.models.sources.loading import is_tied
from kg.common.errors import InputError
from phrasing.tokens.encoder import Encoder

_ROLES = ("bos_token", "eos_token", "unk_token", "pad_token")


def trim_tokenizer(tokenizer: Any, texts: Sequence[str], config: Any) -> tuple[Any, list[int]]:
    """A smaller tokenizer that cuts `texts` as before, and the old id of each of its tokens."""
    backend = getattr(tokenizer, "backend_tokenizer", None)
    spec = json.loads(backend.to_str()) if backend else {"model": {}}
    bpe = spec["model"]
    if bpe.get("type") != "BPE" or bpe.get("continuing_subword_prefix"):
        raise InputError("--trim-vocabulary needs a byte-pair tokenizer, and this model has none")
    before = Encoder(tokenizer).encode(texts)
    vocabulary = {**bpe["vocab"], **{t["content"]: t["id"] for t in spec["added_tokens"]}}
    used = {token for ids in before for token in ids} | set(tokenizer("")["input_ids"])
    used |= {getattr(tokenizer, f"{role}_id") for role in _ROLES}
    kept = {text for text, token in vocabulary.items() if token in used}
    # Single bytes, so that any other text still encodes.
    if bpe.get("byte_fallback"):
        kept |= {text for text in vocabulary if re.fullmatch("<0x..>|▁", text)}
    else:
        kept |= vocabulary.keys() & set(ByteLevel.alphabet())

    # A token is reached through merges, so the parts of every kept token stay as well.
    merges = [pair.split(" ") if isinstance(pair, str) else pair for pair in bpe["merges"]]
    parts: dict[str, list[str]] = defaultdict(list)
    for pair in merges:
        parts["".join(pair)] += pair
    stack = list(kept)
    while stack:
        fresh = set(parts.get(stack.pop(), ())) - kept
        kept |= fresh
        stack += fresh

    old_ids = sorted(vocabulary[text] for text in kept)
    new_id = {old: new for new, old in enumerate(old_ids)}
    bpe["vocab"] = {
        text: new_id[vocabulary[text]] for text in sorted(kept, key=vocabulary.__getitem__)
    }
    bpe["merges"] = [pair for pair in merges if "".join(pair) in kept]
    spec["added_tokens"] = [
        {**token, "id": new_id[token["id"]]}
        for token in spec["added_tokens"]
        if token["id"] in new_id
    ]
    spec["padding"] = None
    _renumber(spec["post_processor"] or {}, new_id)
    trimmed = PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(json.dumps(spec)),
        **{role: getattr(tokenizer, role) for role in _ROLES if getattr(tokenizer, role)},
    )
    # A model's config can make `transformers` rebuild its tokenizer, so check it as it will load.
    with tempfile.TemporaryDirectory() as folder:
        trimmed.save_pretrained(folder)
        loaded = AutoTokenizer.from_pretrained(folder, config=config, trust_remote_code=False)
    if Encoder(loaded).encode(texts) != [tuple(new_id[token] for token in ids) for ids in before]:
        raise InputError("--trim-vocabulary would change how this tokenizer cuts the corpus")
    return trimmed, old_ids


def _renumber(processor: dict[str, Any], new_id: dict[int, int]) -> None:
    """Mend the ids of the special tokens that a post-processor adds."""
    for inner in processor.get("processors", ()):
        _renumber(inner, new_id)
    for special in processor.get("special_tokens", {}).values():
        special["ids"] = [new_id.get(token, 0) for token in special["ids"]]
    for role in {"cls", "sep"} & processor.keys():
        processor[role][1] = new_id[processor[role][1]]


def trim_model(model: Any, old_ids: list[int]) -> None:
    new_id = {old: new for new, old in enumerate(old_ids)}
    inputs, head, tied = model.get_input_embeddings(), model.get_output_embeddings(), is_tied(model)

    def cut(parameter: torch.Tensor) -> torch.nn.Parameter:
        return torch.nn.Parameter(parameter.detach()[old_ids])

    inputs.weight = cut(inputs.weight)
    inputs.num_embeddings, inputs.padding_idx = len(old_ids), new_id.get(inputs.padding_idx)
    head.weight = inputs.weight if tied else cut(head.weight)
    head.out_features = len(old_ids)
    if head.bias is not None:
        head.bias = cut(head.bias)
    text = model.config.get_text_config()
    text.vocab_size = len(old_ids)
    for config in {id(c): c for c in (model.config, text, model.generation_config)}.values():
        for key, old in list(vars(config).items()):
            if key.endswith(("_token_id", "_token_index")) and old is not None:
                ids = [new_id[i] for i in (old if isinstance(old, list) else [old]) if i in new_id]
                if key.startswith(("bos", "eos", "pad")):
                    setattr(config, key, ids[0] if len(ids) == 1 else ids or None)
                else:  # Image markers and the like: no kept token may be taken for one.
                    setattr(config, key, len(old_ids))
