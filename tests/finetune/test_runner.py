"""The trie against plain rows, on every model family."""

import logging
import random
from collections import Counter
from unittest.mock import Mock

import numpy as np
import pytest
import torch
import transformers

from entailed import InputError
from finetune.models.devices import Processes
from finetune.models.passes import products, selfcheck
from finetune.models.passes import products as output_layer
from finetune.models.passes.runner import Runner
from finetune.models.passes.selfcheck import checked_runner
from finetune.objectives.next_token import NextToken
from finetune.parallel import Parallel
from finetune.prepare import adapt
from finetune.settings import TrainSettings
from phrasing.tokens.encoder import Example
from tests import plain, tiny

EVERY = np.arange(tiny.VOCABULARY)


def examples(count=24, seed=0):
    """Up to 11 tokens, so past a window of 4; with shared prefixes, repeats and sparse targets."""
    rng, made = random.Random(seed), []
    for _ in range(count):
        ids = tuple(rng.choice([0, 7, 9]) for _ in range(rng.randint(2, 11)))
        targets = [False, *(rng.random() < 0.6 for _ in ids[1:])]
        targets[rng.randrange(1, len(ids))] = True
        made.append(Example(ids, tuple(targets)))
    return made + made[:3]


def trainable(family, attention=None, device="cpu", **settings):
    model = adapt(tiny.model(family, attention), TrainSettings(**settings), 0)
    for name, parameter in model.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(parameter, std=0.1)
    return model.to(device)


def gradients(model):
    return {n: p.grad.clone() for n, p in model.named_parameters() if p.grad is not None}


def assert_scores_equal_plain(runner, sequences):
    # Shortest first and in two calls, so that the second finds stored nodes.
    for part in ([ids[:-1] for ids in sequences], sequences):
        for ids, found in zip(part, runner.next_log_probs(part, [EVERY] * len(part)), strict=True):
            with torch.no_grad():
                row = torch.tensor([ids], device=runner.device)
                expected = (
                    runner.model(input_ids=row, use_cache=False).logits[0, -1].log_softmax(-1)
                )
            np.testing.assert_allclose(found, expected.cpu(), atol=1e-4)


def assert_gradients_equal_plain(runner, batch):
    loss = Parallel(NextToken(runner), Processes(), False, "fp32").backward(Counter(batch))
    fast = gradients(runner.model)
    runner.model.zero_grad()
    expected = plain.mean_loss(runner.model, batch)
    expected.backward()
    assert loss == pytest.approx(expected.item(), abs=1e-4)
    assert any(value.abs().max() > 1e-3 for value in fast.values())
    torch.testing.assert_close(fast, gradients(runner.model), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("lora", [0, 2])
@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_scores_and_gradients_equal_plain_rows(family, lora):
    model, batch = trainable(family, device=Processes().device, lora=lora), examples()
    runner = checked_runner(model, "cached-trie", 11, budget=40)
    assert runner.layout == ("rows" if family in tiny.ROWS_ONLY else "cached-trie")
    assert_scores_equal_plain(runner, [example.ids for example in batch])
    assert_gradients_equal_plain(checked_runner(model, "trie", 11), batch)


@pytest.mark.parametrize("family", ["gpt2", "llama", "gemma3_text"])
def test_eager_attention_is_masked_like_sdpa(family):
    model = trainable(family, "eager")
    assert_scores_equal_plain(Runner(model, "cached-trie"), [e.ids for e in examples()])


@pytest.mark.parametrize("layout", ["rows", "trie"])
@pytest.mark.parametrize("budget", [1, 13, 60])
def test_any_micro_batches_give_one_loss_and_gradient(layout, budget):
    model = trainable("gpt2", device=Processes().device)
    assert_gradients_equal_plain(Runner(model, layout, budget=budget), examples())


def test_gradient_checkpointing_changes_nothing():
    model = trainable("llama", device=Processes().device, gradient_checkpointing=True, lora=2)
    calls = Counter()
    model.get_base_model().model.layers[0].mlp.register_forward_pre_hook(
        lambda *_: calls.update("x")
    )
    objective = NextToken(Runner(model, "trie"))
    objective.summed_loss(*objective.plan(Counter(examples()))).backward()
    assert calls["x"] == 2
    assert_gradients_equal_plain(objective.runner, examples())


def test_a_full_store_only_costs_time():
    runner = Runner(tiny.model("llama"), "cached-trie", budget=1)
    assert_scores_equal_plain(runner, [example.ids for example in examples()])


def test_stored_nodes_are_not_computed_again():
    runner, shapes = Runner(tiny.model("llama"), "cached-trie"), []
    runner.model.get_input_embeddings().register_forward_pre_hook(
        lambda _, x: shapes.append(x[0].shape)
    )
    runner.next_log_probs([(5, 6, 7)], [EVERY])
    runner.next_log_probs([(5, 6, 7, 8), (5, 6, 7, 9)], [EVERY] * 2)
    assert shapes == [(1, 3), (1, 2)]


@pytest.mark.parametrize("spread", [0.2, 0.02])
def test_an_unknown_hybrid_is_caught_by_trying_it(monkeypatch, caplog, spread):
    monkeypatch.setattr(selfcheck, "_known_obstacle", lambda model: None)
    selfcheck._notice.cache_clear()
    with caplog.at_level(logging.WARNING):
        runner = checked_runner(tiny.model("lfm2", initializer_range=spread), "trie", 11)
    assert runner.layout == "rows" and "slower layout 'rows'" in caplog.text


def test_a_model_that_ignores_positions_falls_back():
    model = tiny.model("gpt2", initializer_range=0.02)
    model.register_forward_pre_hook(
        lambda _, args, kwargs: (args, {**kwargs, "position_ids": None}), with_kwargs=True
    )
    assert checked_runner(model, "cached-trie", 11).layout == "rows"


def test_a_model_that_sees_ahead_is_refused():
    config = transformers.BertConfig(
        **tiny.FAMILIES["gpt_neox"], vocab_size=50, initializer_range=0.2
    )
    with pytest.raises(InputError, match="not causal"):
        checked_runner(transformers.BertLMHeadModel(config), "trie", 11)


def test_a_sentence_too_long_for_the_model_is_refused():
    with pytest.raises(InputError, match="at most 128"):
        checked_runner(tiny.model("gpt2"), "trie", 129)


def run_out_of_memory(model, above):
    def hook(_, arguments):
        if arguments[0].shape[:-1].numel() > above:
            raise torch.OutOfMemoryError("simulated")

    model.model.layers[1].mlp.register_forward_pre_hook(hook)
    return model


def test_running_out_of_memory_shrinks_the_pass_and_changes_no_result():
    model = run_out_of_memory(trainable("llama", device=Processes().device), 30)
    scoring, training = Runner(model, "cached-trie"), Runner(model, "trie")
    assert_scores_equal_plain(scoring, [example.ids for example in examples()])
    assert_gradients_equal_plain(training, examples())
    assert scoring.budget <= 32 and training.budget <= 32
    with pytest.raises(InputError, match="even with one sentence"):
        Runner(run_out_of_memory(model, 0), "trie").next_log_probs([(1, 2)], [EVERY])


def test_softmax_is_fp32():
    model = tiny.model("llama", vocab_size=50_000, tie_word_embeddings=False)
    torch.nn.init.zeros_(model.lm_head.weight)
    (found,) = Runner(model, "trie", "bf16").next_log_probs([(1, 2)], [np.array([3])])
    assert found[0] == pytest.approx(-10.8198, abs=1e-4)


@pytest.mark.gpu
@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_bf16_agrees_with_fp32_on_a_gpu(family):
    model, contexts = tiny.model(family).cuda(), [example.ids for example in examples()]
    exact, rough = (
        checked_runner(model, "cached-trie", 11, precision).next_log_probs(
            contexts, [EVERY] * len(contexts)
        )
        for precision in ("fp32", "bf16")
    )
    assert np.abs(np.array(exact) - np.array(rough)).mean() < 0.1


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_scoring_a_slice_of_the_vocabulary_at_a_time_changes_nothing(monkeypatch, family):
    monkeypatch.setattr(output_layer, "_LEAST_VOCABULARY", 0)
    monkeypatch.setattr(output_layer, "_CELLS", 500)
    model = tiny.model(family)
    model.get_output_embeddings().bias = torch.nn.Parameter(torch.randn(tiny.VOCABULARY) - 80)
    runner = Runner(model, "rows" if family in tiny.ROWS_ONLY else "cached-trie", budget=40)
    assert_scores_equal_plain(runner, [example.ids for example in examples()])
    assert runner._slices == (family not in ("gemma3_text", "granite"))


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_products_through_onednn_change_no_score(monkeypatch, family):
    monkeypatch.setattr(products, "_LEAST_WEIGHTS", 0)
    monkeypatch.setattr(products, "_pays", lambda: True)
    monkeypatch.setattr(products, "_linear", linear := Mock(wraps=products._linear))
    model = tiny.model(family)
    for name, weight in model.named_parameters():
        if name.endswith("bias"):
            torch.nn.init.normal_(weight, std=0.1)
    runner = Runner(model, "rows" if family in tiny.ROWS_ONLY else "cached-trie", budget=40)
    assert_scores_equal_plain(runner, [example.ids for example in examples()])
    assert linear.call_count > 4
