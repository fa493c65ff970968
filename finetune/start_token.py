"""Giving a start token to a tokenizer that adds none.

Many models use a text's first token as a sink for attention, and little of what it was survives.
A sentence that opens with a name of one token is then slow to learn.
"""

import tempfile
from typing import Any

from transformers import AutoTokenizer

from kg.common.errors import InputError
from phrasing.tokens.encoder import Encoder


def with_start_token(tokenizer: Any, config: Any) -> Any:
    """The tokenizer as it will load once saved, so that later questions get the token too."""
    (bare,) = Encoder(tokenizer).encode(["a"])
    if list(bare) != tokenizer("a", add_special_tokens=False)["input_ids"]:
        return tokenizer
    tokenizer.bos_token = tokenizer.bos_token or tokenizer.eos_token
    tokenizer.add_bos_token = True
    with tempfile.TemporaryDirectory() as folder:
        tokenizer.save_pretrained(folder)
        loaded = AutoTokenizer.from_pretrained(folder, config=config, trust_remote_code=False)
    if Encoder(loaded).encode(["a"]) != [(tokenizer.bos_token_id, *bare)]:
        raise InputError("start_token: this model's tokenizer cannot be made to add one")
    return loaded
