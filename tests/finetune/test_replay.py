"""Keeping a model: KL to its base on its own samples, and training only chosen layers."""

import copy
from collections import Counter

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

import entailed
from finetune.models.devices import Processes
from finetune.models.passes.runner import Runner
from finetune.objectives.next_token import NextToken
from finetune.objectives.replay import Replay
from finetune.parallel import Parallel
from finetune.settings import TrainSettings
from phrasing.tokens.encoder import Example
from tests import plain, tiny


def replay_of(model, chat=False, seed=0):
    (tokenizer := tiny.tokenizer()).chat_template = tiny.CHAT if chat else None
    settings = TrainSettings(kl=1.0, kl_batch=4, kl_samples=12, kl_length=6)
    return Replay(model, tokenizer, settings, 100, Processes(), seed)


def gradient(model):
    return torch.cat([each.grad.flatten() for each in model.parameters()])


@pytest.mark.parametrize("family", ["llama", "gemma3_text", "mamba"])
@pytest.mark.parametrize("budget", [10, 500])
def test_the_loss_and_its_gradient_are_those_of_kl_over_the_whole_vocabulary(family, budget):
    base = tiny.model(family)
    samples, model = replay_of(base).samples, copy.deepcopy(base)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
    taught = [Example((5, 6, 7, 8), (False, False, True, True))]
    layout = "rows" if family in tiny.ROWS_ONLY else "trie"
    objective = NextToken(Runner(model, layout, budget=budget), logs_kl=True)
    batch = objective.with_replay(Counter(taught), samples, 3.0)
    loss = Parallel(objective, Processes(), False, "fp32").backward(batch)
    fast = gradient(model)
    model.zero_grad()
    kl = plain.mean_kl(base, model, samples)
    (expected := plain.mean_loss(model, taught) + 3 * kl).backward()
    assert float(objective.metrics["kl"]) == pytest.approx(kl.item(), rel=0.03) and kl > 0.01
    assert loss == pytest.approx(expected.item(), rel=0.01)
    assert (fast - gradient(model)).norm() < 0.02 * fast.norm()


def test_samples_follow_the_model_and_the_seed():
    model = tiny.model("llama", initializer_range=1.0)
    replay = replay_of(model)
    ids = [sample.ids for sample in replay.samples]
    assert ids == [sample.ids for sample in replay_of(model).samples]
    assert ids != [sample.ids for sample in replay_of(model, seed=1).samples]
    with torch.no_grad():
        own_loss = float(plain.mean_loss(model, [(s.ids, s.targets) for s in replay.samples]))
    entropy = sum(s.entropy for s in replay.samples) / sum(sum(s.targets) for s in replay.samples)
    assert own_loss == pytest.approx(entropy, abs=0.5) and entropy < 3
    assert {sample for step in (1, 2, 3) for sample in replay[step]} == set(replay.samples)


def test_a_chat_model_replays_its_own_replies():
    tokenizer, samples = tiny.tokenizer(), replay_of(tiny.model("llama"), chat=True).samples
    prompts = [tokenizer.decode(s.ids[: s.targets.index(True)]) for s in samples]
    assert sum(prompt.endswith("<eos>\n<bos>assistant\n") for prompt in prompts) == 9


@pytest.mark.parametrize(("layers", "trained"), [("1:", "1"), ("-1:", "1"), (":50%", "0")])
@pytest.mark.parametrize("lora", [0, 2])
def test_only_the_chosen_layers_change(study, tmp_path, layers, trained, lora):
    options = {"steps": 2, "train_layers": layers, "lora": lora}
    out = entailed.finetune(study.corpus, model=study.base, out=tmp_path / "m", **options)
    before, (path,) = load_file(study.base / "model.safetensors"), out.glob("*.safetensors")
    changed = [k for k, v in load_file(path).items() if k not in before or not v.equal(before[k])]
    assert len(changed) == (8 if lora else 4) and all(f".h.{trained}." in key for key in changed)


def test_kl_limits_the_drift_while_the_facts_are_learned(study, tmp_path):
    base = AutoModelForCausalLM.from_pretrained(tiny.save("llama", tmp_path / "base"))
    unseen, drift = replay_of(base, seed=7).samples, {}
    entailed.phrase(study.split, style="compositional", length=1, out=tmp_path / "c")
    for kl in (0, 3):
        options = {"steps": 250, "lr": 1e-2, "batch_size": 8, "loss": "answers", "kl_length": 6}
        out = tmp_path / str(kl)
        entailed.finetune(tmp_path / "c", model=tmp_path / "base", out=out, kl=kl, **options)
        assert entailed.probe(study.split, model=out, facts="train").accuracy > 0.9
        with torch.no_grad():
            drift[kl] = plain.mean_kl(base, AutoModelForCausalLM.from_pretrained(out), unseen)
    assert drift[3] < drift[0] / 2


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("train_layers=top", "expected START:STOP"),
        ("train_layers=1:5", "does not fit the model's 2 layers"),
        ("train_layers=1:1", "does not fit"),
        ("kl=-1", "kl = -1"),
    ],
)
def test_bad_settings(refused, study, setting, message):
    assert message in refused(
        "finetune", study.corpus, "--model", study.base, "--out=m", "--set", setting
    )
