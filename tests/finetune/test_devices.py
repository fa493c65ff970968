"""What goes wrong on accelerators, as far as a CPU can show it."""

import json
import os
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file

import entailed
from finetune.models.passes import precision
from finetune.models.passes.runner import Runner
from finetune.models.passes.selfcheck import checked_runner
from finetune.prepare import adapt
from finetune.settings import TrainSettings
from phrasing.tokens.packing import rounded
from tests import tiny
from tests.finetune.test_runner import (
    EVERY,
    assert_gradients_equal_plain,
    assert_scores_equal_plain,
    examples,
    trainable,
)


@pytest.mark.parametrize("width", [33, 65])
def test_no_row_meets_the_fault_of_efficient_attention(monkeypatch, width):
    """pytorch#191937: the last token of a row of 32k + 1 gets the first one's mask."""
    attend = torch.nn.functional.scaled_dot_product_attention

    def faulty(query, *others, attn_mask=None, **options):
        if attn_mask is not None and query.shape[2] % 32 == 1:
            attn_mask = torch.cat([attn_mask[:, :, :-1], attn_mask[:, :, :1]], dim=2)
        return attend(query, *others, attn_mask=attn_mask, **options)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", faulty)
    runner = Runner(tiny.model("llama", num_key_value_heads=1), "trie")
    assert_scores_equal_plain(runner, [tuple(range(width))])


@pytest.mark.parametrize("layout", ["rows", "trie", "cached-trie"])
@pytest.mark.parametrize("family", ["gpt2", "gemma3_text"])
def test_padding_to_few_shapes_changes_no_result(family, layout):
    runner, shapes = Runner(trainable(family), layout, budget=100), set()
    runner.few_shapes = True
    with runner.model.get_input_embeddings().register_forward_pre_hook(
        lambda _, given: shapes.add(given[0].shape)
    ):
        runner.next_log_probs([e.ids for e in examples(60)], [EVERY] * 63)
    assert all(rows == rounded(rows) and width % 8 == 0 for rows, width in shapes)
    assert_scores_equal_plain(runner, [example.ids for example in examples(seed=1)])
    if layout != "cached-trie":
        assert_gradients_equal_plain(runner, examples())


def test_rounded_sizes_are_few_and_near():
    assert len({rounded(size, 8) for size in range(1, 513)}) == 20
    assert all(size <= rounded(size) <= 1.25 * size for size in range(2000))


def test_flash_attention_is_never_given_a_tree_mask():
    model, masks = tiny.model("llama"), []

    def as_sdpa(_, arguments, keywords):
        masks.append(keywords.get("attention_mask"))
        model.config._attn_implementation_internal = "sdpa"

    def as_flash(*_):
        model.config._attn_implementation_internal = "flash_attention_2"

    model.register_forward_pre_hook(as_sdpa, with_kwargs=True)
    model.register_forward_hook(as_flash)
    as_flash()
    assert checked_runner(model, "cached-trie", 11).layout == "rows"
    assert masks and all(mask is None or mask.ndim == 2 for mask in masks)


@pytest.mark.parametrize("place", ["torch.optim.AdamW.step", "transformers.PreTrainedModel.to"])
def test_no_room_for_weights_or_moments_gets_a_hint(refused, study, monkeypatch, place):
    def full(*_, **__):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr(place, full)
    line = refused("finetune", study.corpus, "--model", study.base, "--out=m")
    assert "--lora" in line and "shard=true" in line
    if place.endswith("to"):
        assert "--device cpu" in refused("probe", study.split, "--model", study.base, "--out=p")


def test_a_failed_process_does_not_wait_for_the_others(cli, monkeypatch):
    left = []
    group = SimpleNamespace(
        is_initialized=lambda: True, destroy_process_group=lambda: left.append(1)
    )
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(distributed=group))
    cli("split", "nowhere", "--out=s", status=2)
    assert not left
    cli("--version")
    assert left


def test_the_device_can_be_chosen(cli, refused, study, monkeypatch):
    from accelerate import PartialState

    monkeypatch.setattr(PartialState(), "device", torch.device("meta"))
    command = ["finetune", study.corpus, "--model", study.base, "--steps=1"]
    cli(*command, "--out=m", "--device=cpu")
    assert json.loads(Path("m/finetune.json").read_text())["device"] == "cpu"
    assert entailed.probe(study.split, model="m", device="cpu").queries
    assert "expected auto, cpu, mps, cuda" in refused(*command, "--out=n", "--device=gpu")
    assert "this machine has" in refused(*command, "--out=n", "--device=cuda:99")
    assert "ENTAILED_DEVICE" not in os.environ


def test_frozen_weights_are_held_in_bf16_only_where_that_loses_nothing():
    model = tiny.model("llama").bfloat16().float()
    model.model.layers[0].mlp.up_proj.weight.data += 1e-6
    model = adapt(model, TrainSettings(lora=2), 0)
    contexts = [example.ids for example in examples()]

    def scores():
        runners = (Runner(model, "trie", kind) for kind in ("fp32", "bf16"))
        return [each.next_log_probs(contexts, [EVERY] * len(contexts)) for each in runners]

    before = scores()
    precision.narrow(model)
    assert sum(each.dtype == torch.bfloat16 for each in model.parameters()) == 2 * 7 - 1
    torch.testing.assert_close(scores(), before, atol=0, rtol=0)


@pytest.mark.parametrize("options", [{"train_layers": "1:"}, {"lora": 2, "untie": True}])
def test_a_model_that_was_held_in_bf16_is_saved_as_any_other(study, tmp_path, monkeypatch, options):
    tiny.model("llama").bfloat16().save_pretrained(tmp_path / "base")
    tiny.tokenizer().save_pretrained(tmp_path / "base")

    def weights(name):
        out, given = tmp_path / name, {"steps": 3, "precision": "bf16", **options}
        entailed.finetune(study.corpus, model=tmp_path / "base", out=out, **given)
        return load_file(out / "model.safetensors")

    narrow = weights("narrow")
    monkeypatch.setattr(precision, "narrow", lambda model: None)
    torch.testing.assert_close(narrow, weights("wide"), atol=0, rtol=0)


@pytest.mark.parametrize(("has_bf16", "fastest"), [(True, "bf16"), (False, "fp32")])
def test_only_fastest_takes_bf16_on_a_cpu(monkeypatch, has_bf16, fastest):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: has_bf16)
    found = [precision.chosen(asked, torch.device("cpu")) for asked in ("auto", "fastest")]
    assert found == ["fp32", fastest]
