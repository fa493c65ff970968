"""Giving a start token to a tokenizer that adds none.

Many models use a text's first token as a sink for attention, and little of what it was survives.
A sentence that opens with a name of one token is then slow to learn.
"""

import copy
import tempfile
from pathlib import Path
from typing import Any

from transformers import AutoTokenizer, PreTrainedTokenizerFast

from kg.common import files
from kg.common.errors import log
from phrasing.tokens.encoder import Encoder


def with_start_token(tokenizer: Any, config: Any) -> Any:
    """The tokenizer as it will load once saved, so that later questions get the token too.

    One that cannot be made to add a token stays as it is.
    """
    (bare,) = Encoder(tokenizer).encode(["a"])
    if list(bare) != tokenizer("a", add_special_tokens=False)["input_ids"]:
        return tokenizer
    changed = copy.deepcopy(tokenizer)
    changed.bos_token = changed.bos_token or changed.eos_token
    changed.add_bos_token = True
    # Some classes, such as GPT-NeoX's, drop the token as they load. The general one keeps it.
    for is_general in (False, True):
        saved = _saved_and_loaded(changed, PreTrainedTokenizerFast) if is_general else changed
        loaded = saved and _saved_and_loaded(saved, AutoTokenizer, config=config)
        if loaded and Encoder(loaded).encode(["a"]) == [(changed.bos_token_id, *bare)]:
            loaded.name_or_path = tokenizer.name_or_path
            return loaded
    log.warning("This tokenizer cannot add a start token, so names of one token may be missed.")
    return tokenizer


def _saved_and_loaded(tokenizer: Any, kind: Any, **options: Any) -> Any:
    """None if it needs the model's own code."""
    with tempfile.TemporaryDirectory() as folder:
        with files.writing(lambda _: Path(folder).parent):
            tokenizer.save_pretrained(folder)
        try:
            return kind.from_pretrained(folder, trust_remote_code=False, **options)
        except ValueError:
            return None
