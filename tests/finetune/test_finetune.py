import errno
import json
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import peft
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, models, pre_tokenizers, processors, trainers
from transformers import AutoModelForCausalLM, AutoTokenizer

import entailed
from entailed import InputError
from finetune import checkpoint, prepare
from finetune.adamw import Trainer
from finetune.batches import Batches
from finetune.models.sources.loading import is_tied, load_model
from finetune.models.sources.model_ref import ModelRef
from finetune.settings import TrainSettings
from finetune.vocabulary import trim_tokenizer
from kg.common.outputs import locked
from phrasing.tokens.encoder import Example
from tests import plain, tiny


def train(study, out, **options):
    options = {"model": study.base, "steps": 6, "lr": 1e-2, "batch_size": 8, **options}
    return entailed.finetune(options.pop("corpus", study.corpus), out=out, **options)


def record(folder):
    return json.loads((folder / "finetune.json").read_text())


def batches(weights, **settings):
    examples = [Example((row // 4, row), (False, True)) for row in range(len(weights))]
    return Batches(examples, weights, TrainSettings(**settings), 0)


@given(st.lists(st.floats(0.01, 9), min_size=1, max_size=30), st.integers(1, 40), st.integers(1, 9))
def test_each_epoch_follows_the_weights(weights, size, group):
    stream = batches(weights, batch_size=size, group=group)
    rows = np.concatenate([stream.rows(step) for step in range(1, 2 * len(weights) + 1)])
    assert len(rows) == 2 * len(weights) * size
    for epoch in rows.reshape(-1, len(weights)):
        counts = np.bincount(epoch, minlength=len(weights))
        assert np.abs(counts - len(weights) * np.array(weights) / sum(weights)).max() < 1 + 1e-9


def test_groups_share_prefixes_and_epochs_differ():
    def prefixes(group):
        stream = batches([1] * 400, batch_size=40, group=group)
        assert list(stream.rows(1)) != list(stream.rows(11))
        return len({example.ids[0] for example in stream[1]})

    assert prefixes(8) < 20 < prefixes(1)


def test_a_tiny_model_learns_its_training_facts(study, tmp_path):
    options = {"steps": 250, "batch_size": 16, "split": study.split, "probe_every": 125}
    out = train(study, tmp_path / "m", loss="answers", **options)
    found = entailed.probe(study.split, model=out, facts="train")
    assert found.accuracy > 0.9 > 0.4 > found.metrics["baselines"]["wrong_relation"]
    watched = plain.read_jsonl(out / "probes.jsonl")
    assert [line["step"] for line in watched] == [125, 250]
    assert watched[-1]["train_accuracy"] == found.accuracy


def test_a_probe_during_training_has_no_effect_on_it(study, tmp_path):
    train(study, tmp_path / "a", dropout=True)
    train(study, tmp_path / "b", dropout=True, split=study.split, probe_every=2)
    assert len({(tmp_path / name / "model.safetensors").read_bytes() for name in "ab"}) == 1


def test_the_loop_equals_a_plain_one(study, tmp_path):
    texts = [" Ann's parent is Vera.", " Ann's child is Zoë Lee.", " Vera is"]
    (tmp_path / "c").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    options = {
        "batch_size": 3,
        "warmup": 0,
        "decay": 0.0,
        "weight_decay": 0.5,
        "embedding_lr": 0.03,
        "start_token": False,
    }
    out = train(study, tmp_path / "m", corpus=tmp_path / "c", **options)
    model = AutoModelForCausalLM.from_pretrained(study.base).eval()
    groups = [
        {"params": [p], "lr": 0.03 if "wte" in name else 0.01, "weight_decay": 0.5 * (p.ndim > 1)}
        for name, p in model.named_parameters()
    ]
    optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.98))
    rows = [(ids, [True] * len(ids)) for ids in tiny.tokenizer()(texts)["input_ids"]]
    for line in plain.read_jsonl(out / "train.jsonl"):
        optimizer.zero_grad()
        (loss := plain.mean_loss(model, rows)).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        assert line["loss"] == pytest.approx(loss.item(), abs=1e-3)
    assert record(out)["tokens"] == 6 * sum(len(ids) for ids, _ in rows)


def test_a_token_budget_sets_the_steps(study, tmp_path):
    log = plain.read_jsonl(train(study, tmp_path, steps=None, tokens=900) / "train.jsonl")
    assert log[-2]["tokens"] < 900 <= log[-1]["tokens"] == record(tmp_path)["tokens"]


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("gpt2", {}),
        ("gpt2", {"lora": 2}),
        ("llama", {"untie": True}),
        ("llama", {"lora": 2, "embedding_lr": 0.01}),
        ("llama", {"lora": 2, "embedding_lr": 0.01, "untie": True}),
        ("gemma3_text", {"lora": 2, "trim_vocabulary": True}),
        ("gemma3_text", {"untie": True, "trim_vocabulary": True}),
        ("gpt_neox", {"trim_vocabulary": True}),
        ("mamba", {"lora": 2}),
    ],
)
def test_the_saved_model_is_the_live_one(study, tmp_path, monkeypatch, family, options):
    ids, live, save = torch.tensor([[5, 6, 7, 8]]), [], prepare.save

    def spy(model, *arguments):
        live.append((model(input_ids=ids.to(model.device)).logits.detach().cpu(), is_tied(model)))
        save(model, *arguments)

    monkeypatch.setattr(prepare, "save", spy)
    base = tiny.save(family, tmp_path / "base")
    out = train(study, tmp_path / "m", model=base, **options)
    ((logits, tied),) = live
    loaders = [AutoModelForCausalLM.from_pretrained, lambda path: load_model(ModelRef(str(path)))]
    if options == {"lora": 2}:
        loaders.append(peft.AutoPeftModelForCausalLM.from_pretrained)
    for load in loaders:
        model = load(out).eval()
        torch.testing.assert_close(model(input_ids=ids).logits, logits, atol=1e-4, rtol=1e-4)
        assert is_tied(model) == tied == record(out)["tied"]
    assert tied == (family != "gpt_neox" and "untie" not in options)
    assert not torch.allclose(tiny.model(family)(ids).logits[..., :9], logits[..., :9], atol=1e-3)
    assert not [path for path in out.iterdir() if path.suffix in (".bin", ".pt", ".pkl")]


@pytest.mark.parametrize("options", [{"lora": 2}, {"untie": True, "trim_vocabulary": True}])
def test_a_model_with_an_image_tower(study, tmp_path, options):
    vision = {**tiny.FAMILIES["gpt_neox"], "image_size": 8, "patch_size": 4}
    # With a window this wide the model gets one mask, and not one for each kind of layer.
    text = tiny.model("gemma3_text", sliding_window=64 if "lora" in options else 4).config.to_dict()
    config = transformers.Gemma3Config(
        text_config=text, vision_config=vision, mm_tokens_per_image=4
    )
    transformers.Gemma3ForConditionalGeneration(config).save_pretrained(tmp_path / "base")
    tiny.tokenizer("<bos> $A").save_pretrained(tmp_path / "base")
    (tmp_path / "base" / "preprocessor_config.json").write_text('{"size": 8}')
    out = train(study, tmp_path / "m", model=tmp_path / "base", **options)
    assert (out / "preprocessor_config.json").read_text() == '{"size": 8}'
    split, found = entailed.Split.load(study.split), entailed.probe(study.split, model=out)
    model, tokenizer = AutoModelForCausalLM.from_pretrained(out), AutoTokenizer.from_pretrained(out)
    expected = plain.record(model, tokenizer, split, next(iter(split.held_out)))
    assert found.queries[0]["log_prob"] == pytest.approx(expected["log_prob"], abs=1e-3)
    assert record(out)["layout"] == "trie" and found.metrics["tied"] == ("lora" in options)


def test_small_updates_reach_a_bf16_model(study, tmp_path):
    tiny.model("llama").bfloat16().save_pretrained(tmp_path / "base")
    tiny.tokenizer().save_pretrained(tmp_path / "base")
    out = train(study, tmp_path / "m", model=tmp_path / "base", lr=1e-4, precision="bf16")
    norm = load_file(out / "model.safetensors")["model.norm.weight"]
    assert norm.dtype == torch.float32 and 1e-4 < (norm - 1).abs().max() < 1e-3


def sentencepiece_like():
    backend = Tokenizer(models.BPE(unk_token="<unk>", byte_fallback=True))
    backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="never")
    specials = ["<unk>", "<unused>", "<s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    trainer = trainers.BpeTrainer(special_tokens=specials, show_progress=False)
    backend.train_from_iterator([" Ann's parent is Vera. Other words"] * 3, trainer)
    backend.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 2)])
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, unk_token="<unk>")


@pytest.mark.parametrize("make", [tiny.tokenizer, sentencepiece_like])
def test_a_trimmed_tokenizer_cuts_the_corpus_alike_and_still_encodes_anything(tmp_path, make):
    full, text, other = make(), " Ann's parent is Vera.", " Other 名前 ✓"
    trimmed, old_ids = trim_tokenizer(full, [text], transformers.LlamaConfig())
    trimmed.save_pretrained(tmp_path)
    trimmed = AutoTokenizer.from_pretrained(tmp_path)
    assert len(trimmed) == len(old_ids) < len(full)
    assert [old_ids[token] for token in trimmed(text)["input_ids"]] == full(text)["input_ids"]
    spelled = [old_ids[token] for token in trimmed(other)["input_ids"]]
    assert full.unk_token_id not in spelled and len(spelled) >= len(full(other)["input_ids"])


def interrupt_at(monkeypatch, last):
    step = Trainer.step

    def stopping(self, number):
        if number == last:
            raise KeyboardInterrupt
        return step(self, number)

    monkeypatch.setattr(Trainer, "step", stopping)


@pytest.mark.parametrize("options", [{"dropout": True}, {"lora": 2}])
def test_resuming_is_bit_identical(study, tmp_path, monkeypatch, options):
    options = {"batch_size": 20, "save_every": 3, "split": study.split, "probe_every": 2, **options}
    whole = train(study, tmp_path / "a", **options)
    assert record(whole)["corpus"]["sentences"] < 5 * 20, "the run must cross an epoch's end"
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_at(patch, 5)
        train(study, tmp_path / "b", **options)
    with pytest.raises(InputError, match="has not finished"):
        entailed.probe(study.split, model=tmp_path / "b")
    with pytest.raises(InputError, match=r"started with lr = 0\.01, not 0\.5"):
        train(study, tmp_path / "b", lr=0.5, **options)
    resumed = train(study, tmp_path / "b", **options)
    (weights,) = (path.name for path in resumed.glob("*.safetensors"))
    for name in (weights, "probes.jsonl"):
        assert (whole / name).read_bytes() == (resumed / name).read_bytes()
    losses = [[x["loss"] for x in plain.read_jsonl(f / "train.jsonl")] for f in (whole, resumed)]
    assert losses[0] == losses[1] and record(resumed)["resumed_from"] == 3


def test_a_full_disk_leaves_the_last_good_checkpoint(study, tmp_path, monkeypatch):
    calls = Counter()

    def filling(tensors, path, metadata):
        calls.update("x")
        if calls["x"] == 2:
            Path(path).write_bytes(b"half")
            raise OSError(errno.ENOSPC, "No space left on device")
        save_file(tensors, path, metadata)

    monkeypatch.setattr(checkpoint, "save_file", filling)
    with pytest.raises(OSError, match="No space"):
        train(study, tmp_path, save_every=2)
    assert not list(tmp_path.glob(".*.partial"))
    assert record(train(study, tmp_path, save_every=2))["resumed_from"] == 2


def test_finished_work_is_kept_unless_forced(study, tmp_path, monkeypatch):
    train(study, tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    with monkeypatch.context() as patch:
        interrupt_at(patch, 1)
        train(study, tmp_path)
    train(study, tmp_path, lora=2, force=True)
    assert (tmp_path / "notes.txt").exists() and not (tmp_path / "config.json").exists()
    with locked(tmp_path), pytest.raises(InputError, match="another command"):
        train(study, tmp_path, force=True)


def test_a_model_is_asked_in_the_wording_it_was_trained_on(study, tmp_path, caplog):
    (tmp_path / "t.toml").write_text('fact = " The {{ noun }} of {{ subject }}: {{ object }};"')
    entailed.phrase(
        study.split, style="next-state", templates=tmp_path / "t.toml", out=tmp_path / "c"
    )
    out = train(study, tmp_path / "m", corpus=tmp_path / "c")
    query = entailed.probe(study.split, model=out).queries[0]
    assert query["prompt"].startswith(" The child of") and query["continuation"].endswith(";")
    (tmp_path / "t.toml").write_text("")
    entailed.probe(study.split, model=out, templates=tmp_path / "t.toml")
    assert "not the ones that the model was trained on" in caplog.text


def test_probing_with_another_split_is_noticed(study, tmp_path, caplog):
    out = train(study, tmp_path)
    assert entailed.probe(study.split, model=out).metrics["trained_on"] == 0
    other = entailed.split(study.graph, relations="parent", held_out=0.3)
    assert entailed.probe(other, model=out).metrics["trained_on"] == 3
    assert "not inference" in caplog.text


@pytest.mark.parametrize(
    ("corpus", "extra", "message"),
    [
        (None, "", "c: no such file"),
        ("", "", "holds no sentence"),
        ('{"text": " a b"}\n{"text": ', "", "c:2: not JSON"),
        ('{"text": " a b"}\n\n{"txt": "b"}', "", "c:3: needs a `text`"),
        ('{"text": " a b", "weight": -1}', "", "c:1: `weight`"),
        ('{"text": " a b", "answers": [[0, 99]]}', "", "c:1: `answers`"),
        ('{"text": " a b"}', "--loss answers", "c:1: nothing to predict"),
        ('{"text": " a b"}', "--set wieght_decay=1", "did you mean 'weight_decay'?"),
        ('{"text": " a b"}', "--lr -1", "lr = -1.0"),
        ('{"text": " a b"}', "--tokens 5", "not both"),
        ('{"text": " a b"}', "--probe-every 5", "--split"),
        ('{"text": " a b"}', "--lr 1e30", "non-finite"),
        ('{"text": " a b"}', "--model ./no/such/folder", "cannot be loaded"),
    ],
)
def test_bad_input(refused, study, corpus, extra, message):
    if corpus is not None:
        Path("c").write_text(corpus)
    options = ("--model", study.base, "--out", "m", "--steps", 4, *extra.split())
    assert message in refused("finetune", "c", *options)


def test_unsafe_or_partial_models_are_refused(refused, study):
    def probe():
        return refused("probe", study.split, "--model", "base", "--out", "p")

    shutil.copytree(study.base, "base")
    weights = load_file(study.base / "model.safetensors")
    save_file(dict(list(weights.items())[2:]), "base/model.safetensors", {"format": "pt"})
    assert "would be random" in probe()
    Path("base/model.safetensors").unlink()
    torch.save(weights, "base/pytorch_model.bin")
    assert "safetensors" in probe()
    config = {
        "model_type": "own",
        "auto_map": {"AutoConfig": "own.C", "AutoModelForCausalLM": "own.M"},
    }
    Path("base/config.json").write_text(json.dumps(config))
    Path("base/own.py").write_text("open('ran', 'w')")
    assert "--trust-remote-code" in probe()
