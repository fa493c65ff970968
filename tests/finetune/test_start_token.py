import json

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, GPTNeoXTokenizer

import entailed
from finetune.start_token import with_start_token
from tests import plain, tiny


def train(study, out, base, **options):
    options = {"steps": 4, "lr": 1e-2, "batch_size": 8, **options}
    return entailed.finetune(options.pop("corpus", study.corpus), model=base, out=out, **options)


@pytest.mark.parametrize("options", [{}, {"lora": 2}, {"trim_vocabulary": True}])
def test_it_trains_and_scores_as_a_tokenizer_with_its_own_would(study, tmp_path, options):
    bare, own = tiny.save("llama", tmp_path / "bare"), tiny.save("llama", tmp_path / "own")
    tiny.tokenizer("<bos> $A").save_pretrained(own)
    given = train(study, tmp_path / "given", bare, **options)
    expected = train(study, tmp_path / "expected", own, **options)
    without = train(study, tmp_path / "without", bare, start_token=False, **options)
    losses = [
        [line["loss"] for line in plain.read_jsonl(out / "train.jsonl")]
        for out in (given, expected, without)
    ]
    assert losses[0] == losses[1] != losses[2]

    model, tokenizer = (k.from_pretrained(given) for k in (AutoModelForCausalLM, AutoTokenizer))
    assert tokenizer("a")["input_ids"][0] == tokenizer.bos_token_id
    split, found = entailed.Split.load(study.split), entailed.probe(study.split, model=given)
    with torch.no_grad():
        slow = plain.record(model.eval(), tokenizer, split, next(iter(split.held_out)))
    assert found.queries[0]["log_prob"] == pytest.approx(slow["log_prob"], abs=1e-3)


@pytest.mark.parametrize(
    ("wrap", "missing", "first"),
    [("$A", [], 1), ("$A <eos>", [], 1), ("<eos> $A", [], 0), ("$A", ["bos_token"], 0)],
)
def test_a_text_gets_exactly_one(wrap, missing, first):
    tokenizer = tiny.tokenizer(wrap)
    bare = tokenizer("a b", add_special_tokens=False)["input_ids"]
    for role in missing:
        setattr(tokenizer, role, None)
    started = with_start_token(tokenizer, tiny.model("llama").config)
    assert started("a b")["input_ids"] == [first, *bare]


def test_a_tokenizer_whose_class_would_drop_it_keeps_it_too(tmp_path):
    tiny.tokenizer().save_pretrained(tmp_path / "own")
    tokenizer = GPTNeoXTokenizer.from_pretrained(tmp_path / "own")
    tiny.model("gpt_neox").save_pretrained(tmp_path / "m")
    with_start_token(tokenizer, tiny.model("gpt_neox").config).save_pretrained(tmp_path / "m")
    found = AutoTokenizer.from_pretrained(tmp_path / "m")(" Ann is")["input_ids"]
    assert found == [tokenizer.bos_token_id, *tokenizer(" Ann is")["input_ids"]]


def test_a_tokenizer_with_nothing_to_start_with_stays_as_it_is(caplog):
    tokenizer = tiny.tokenizer()
    tokenizer.bos_token = tokenizer.eos_token = None
    assert with_start_token(tokenizer, tiny.model("llama").config) is tokenizer
    assert "cannot add a start token" in caplog.text


def test_a_model_that_was_trained_without_one_goes_on_without(study, tmp_path):
    first = train(study, tmp_path / "1", tiny.save("llama", tmp_path / "base"), start_token=False)
    tokenizer = AutoTokenizer.from_pretrained(train(study, tmp_path / "2", first))
    assert tokenizer.bos_token_id not in tokenizer("a")["input_ids"]


def test_a_chat_is_left_to_its_template(study, tmp_path):
    base, tokenizer = tiny.save("llama", tmp_path / "base"), tiny.tokenizer()
    tokenizer.chat_template = "{% for m in messages %}{{ m.role }} {{ m.content }}<eos>{% endfor %}"
    tokenizer.save_pretrained(base)
    turns = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]
    (corpus := tmp_path / "chat.jsonl").write_text(json.dumps({"messages": turns}) + "\n")
    out = train(study, tmp_path / "m", base, corpus=corpus, start_token=True)
    assert AutoTokenizer.from_pretrained(out)("a")["input_ids"] == tokenizer("a")["input_ids"]
