"""The quick ways to decode and to load, each against the plain one."""

from unittest.mock import patch

import pytest
import torch

from finetune.models.passes.decoding import decode, decode_from_drafts
from finetune.models.passes.selfcheck import checked_runner
from finetune.models.sources import loading
from finetune.models.sources.model_ref import ModelRef
from tests import tiny

PROMPTS = [(5, 6, 7), (5, 6, 9), (8, 2), (3, 4, 5, 6, 7, 8)]


def is_done(number, ids):
    return len(ids) >= 3 + number


@torch.no_grad()
def plainly(model):
    written = []
    for number, prompt in enumerate(PROMPTS):
        ids = ()
        while not is_done(number, ids):
            logits = model(input_ids=torch.tensor([prompt + ids]), use_cache=False).logits
            ids += (int(logits[0, -1].argmax()),)
        written.append(ids)
    return written


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_every_family_decodes_with_a_cache_and_drafts_change_nothing(family):
    model = tiny.model(family)
    runner, wanted = checked_runner(model, "cached-trie", 12), plainly(model)
    assert runner.has_own_cache == (family in tiny.ROWS_ONLY)
    assert decode(runner, PROMPTS, 6, is_done) == wanted
    drafts = [(), (*wanted[1], 9), (wanted[2][0], 1, 1), wanted[3][:-1]]
    assert decode_from_drafts(runner, PROMPTS, drafts, 6, is_done) == wanted


def test_the_store_of_keys_and_values_grows_with_its_use():
    runner = checked_runner(tiny.model("llama"), "cached-trie", 12)
    decode(runner, PROMPTS, 6, is_done)
    used = len(runner._store.slots)
    assert all(used <= len(kept) <= 2 * used for kept in runner._store.tensors.values())


@pytest.mark.parametrize("family", ["llama", "gemma3_text", "gpt2", "mamba"])
def test_a_large_model_is_held_in_bf16_and_computes_as_in_fp32(tmp_path, family):
    tiny.model(family).bfloat16().save_pretrained(tmp_path)
    with patch.object(loading, "LARGE_BYTES", 0):
        narrow = loading.load_frozen(ModelRef(str(tmp_path)))
    wide, ids = loading.load_model(ModelRef(str(tmp_path))), torch.tensor(PROMPTS[:2])
    assert (torch.bfloat16 in {each.dtype for each in narrow.parameters()}) == (
        family not in ("gpt2", "mamba")
    )
    assert torch.allclose(narrow(input_ids=ids).logits, wide(input_ids=ids).logits, atol=1e-5)
