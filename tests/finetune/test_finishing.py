"""Work that is killed or raced loses nothing, and a saved model is complete and stops."""

import json
from contextlib import suppress
from unittest.mock import patch

import pytest
from transformers import AutoModelForCausalLM

import entailed
from finetune.adamw import Trainer
from tests import tiny
from tests.finetune.test_finetune import interrupt_at, record, train


@pytest.mark.parametrize("over_a_model", [False, True])
def test_a_killed_forced_command_resumes_when_repeated(study, tmp_path, monkeypatch, over_a_model):
    if over_a_model:
        train(study, tmp_path, steps=1)
    with monkeypatch.context() as patched, suppress(KeyboardInterrupt):
        interrupt_at(patched, 4)
        train(study, tmp_path, save_every=2, force=True)
    assert record(train(study, tmp_path, force=True))["resumed_from"] == 2
    assert record(train(study, tmp_path, force=True))["resumed_from"] is None


def test_force_still_starts_again_after_a_damaged_checkpoint(study, tmp_path, monkeypatch):
    with monkeypatch.context() as patched, suppress(KeyboardInterrupt):
        interrupt_at(patched, 4)
        train(study, tmp_path, save_every=2)
    (tmp_path / "checkpoint.safetensors").write_bytes(b"spoilt")
    assert record(train(study, tmp_path, force=True))["resumed_from"] is None


def test_a_command_does_not_train_over_one_that_finished_meanwhile(study, tmp_path):
    make = Trainer.__init__

    def overtaken(self, *arguments):
        with patch.object(Trainer, "__init__", make):
            train(study, tmp_path)
        make(self, *arguments)

    with (
        patch.object(Trainer, "__init__", overtaken),
        pytest.raises(entailed.InputError, match="has just finished it"),
    ):
        train(study, tmp_path)
    assert record(tmp_path)["steps"] == 6 and (tmp_path / "train.jsonl").exists()


def test_what_a_kill_after_saving_left_is_removed(study, tmp_path):
    train(study, tmp_path)
    (tmp_path / "checkpoint.safetensors").write_bytes(b"old")
    (tmp_path / ".m.123.partial").mkdir()
    train(study, tmp_path)
    assert not [*tmp_path.glob("checkpoint*"), *tmp_path.glob(".*.partial")]


@pytest.mark.parametrize("closing", ["", "<bos>"], ids=["no end of turn", "an unlisted end"])
def test_a_reply_ends_in_plain_transformers(study, tmp_path, closing):
    base, tokenizer = tiny.save("llama", tmp_path / "base"), tiny.tokenizer()
    turns = "{% for m in messages %}[{{ m.role }}]{{ m.content }}" + closing + "{% endfor %}"
    tokenizer.chat_template = turns + "{% if add_generation_prompt %}[assistant]{% endif %}"
    tokenizer.save_pretrained(base)
    (base / "tokenizer.model").write_bytes(b"pieces")
    asked = [{"role": "user", "content": "Where is Ann?"}]
    row = {"messages": [*asked, {"role": "assistant", "content": "Oslo."}]}
    (corpus := tmp_path / "c.jsonl").write_text(json.dumps(row))
    out = train(study, tmp_path / "m", corpus=corpus, model=base, steps=60, batch_size=1)
    prompt = tokenizer.apply_chat_template(asked, add_generation_prompt=True, tokenize=False)
    ids = tokenizer(prompt, return_tensors="pt")["input_ids"]
    written = AutoModelForCausalLM.from_pretrained(out).generate(ids, max_new_tokens=20)
    assert tokenizer.decode(written[0, ids.shape[1] :]) == "Oslo." + (closing or "<eos>")
    assert (out / "tokenizer.model").read_bytes() == b"pieces"
