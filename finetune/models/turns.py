"""Whether a model has met its own chat template. Some base models ship one that they never saw."""

import math
from typing import Any

import torch

from phrasing.corpora import chat
from phrasing.tokens.encoder import Encoder

_TURNS = (("user", "What is two plus two?"), ("assistant", "Two plus two is four."))
_BELOW_CHANCE = 30
"""A token that was never trained is at least this many times less likely than one drawn by lot."""


@torch.no_grad()
def can_end_a_turn(model: Any, encoder: Encoder) -> bool:
    """Teaching leaves the embeddings alone, so it cannot make a model write an untrained token."""
    tokenizer = encoder.tokenizer
    closing = tokenizer(chat.end_of_turn(tokenizer), add_special_tokens=False)["input_ids"]
    if not closing:
        return True
    text, ((_, end),) = chat.conversation(tokenizer, _TURNS)
    ids = torch.tensor(encoder.encode([text[:end]]))
    log_probs = model(input_ids=ids, use_cache=False).logits[0, -1].log_softmax(dim=0)
    return float(log_probs[closing[0]]) > -math.log(_BELOW_CHANCE * len(log_probs))
