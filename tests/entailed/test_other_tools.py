"""Our corpora, splits and probes in other people's tools."""

import json
import re
import sys
from pathlib import Path

import datasets
import pytest
import torch
import transformers

import entailed
from kg.split import Split
from tests import plain, tiny

QUIET = {"use_cpu": True, "save_strategy": "no", "disable_tqdm": True, "logging_steps": 2}


def scalars(folder):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(str(next(Path(folder).rglob("events.out.*")).parent)).Reload()
    return {tag: {e.step: e.value for e in events.Scalars(tag)} for tag in events.Tags()["scalars"]}


@pytest.mark.parametrize("chat", [False, True])
def test_trl_learns_the_best_corpus_unchanged_and_a_probe_sees_it(cli, study, chat):
    import trl

    cli("phrase", study.split, "--style=best", "--length=1", "--out=c.jsonl", *["--chat"] * chat)
    data = datasets.load_dataset("json", data_files="c.jsonl", cache_dir="cache")["train"]
    (tokenizer := tiny.tokenizer()).chat_template = tiny.CHAT
    options = {"max_steps": 300, "learning_rate": 1e-2, "per_device_train_batch_size": 32}
    options |= {"bf16": False, "gradient_checkpointing": False, "report_to": "none"}
    trainer = trl.SFTTrainer(
        tiny.model("llama", initializer_range=0.05),
        trl.SFTConfig("out", **options, **QUIET),
        train_dataset=data,
        processing_class=tokenizer,
        callbacks=[entailed.ProbeCallback(study.split, every=1000, chat=chat)],
    )
    trainer.train()
    trainer.save_model("model")
    asked = ("--facts=train", "--templates=natural", *["--chat"] * chat)
    cli("probe", study.split, "--model=model", "--out=p", *asked)
    result = entailed.ProbeResult.load("p")
    (logged,) = (line for line in trainer.state.log_history if "probe/accuracy" in line)
    assert logged["probe/train_accuracy"] == result.accuracy > 0.9
    trained = [tokenizer.decode(ids) for ids in trainer.train_dataset["input_ids"]]
    for query in result.queries:
        assert any(text.startswith(query["prompt"] + query["continuation"]) for text in trained)


def test_the_chat_form(cli, refused, study):
    cli("phrase", study.split, "--style=next-state", "--chat", "--out=c.jsonl")
    for row in plain.read_jsonl(Path("c.jsonl")):
        assert re.fullmatch(r"[^,]+'s \w+ is", row["instruction"]) and row["output"][-1] == "."
        assert [(each["role"], each["content"]) for each in row["messages"]] == [
            ("user", row["instruction"]),
            ("assistant", row["output"]),
        ]
    assert "c.jsonl:1: has `messages`" in refused(
        "finetune", "c.jsonl", "--model", study.base, "--out=m"
    )
    assert "no chat template" in refused(
        "probe", study.split, "--model", study.base, "--chat", "--out=p"
    )


def test_the_callback_logs_to_tensorboard_and_leaves_training_as_it_was(cli, study):
    tokenizer = tiny.tokenizer()
    data = [tokenizer(row["text"]) for row in plain.read_jsonl(study.corpus)]

    def train(out, *callbacks):
        trainer = transformers.Trainer(
            tiny.model("gpt2"),  # With dropout.
            transformers.TrainingArguments(out, max_steps=6, report_to="tensorboard", **QUIET),
            transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False),
            data,
            processing_class=tokenizer,
            callbacks=list(callbacks),
        )
        trainer.train()
        trainer.save_model()
        return trainer.model.state_dict(), scalars(out)

    Path("text.txt").write_text("It rained.")
    weights, logged = train(
        "a", entailed.ProbeCallback(study.split, every=4, general_text="text.txt")
    )
    bare_weights, bare = train("b")
    torch.testing.assert_close(weights, bare_weights, rtol=0, atol=0)
    assert logged["train/loss"] == bare["train/loss"]
    watched = logged["train/probe/train_accuracy"]
    asked = {"facts": "train", "templates": "natural", "general_text": "text.txt"}
    after = entailed.probe(study.split, model="a", **asked)
    assert list(watched) == [4, 6] and watched[6] == pytest.approx(after.accuracy)
    bits = after.metrics["general_text"]["bits_per_byte"]
    assert logged["train/probe/general_bits"][6] == pytest.approx(bits)


def test_our_own_loop_logs_to_a_tracker(cli, refused, study, monkeypatch):
    command = ("finetune", study.corpus, "--model", study.base, "--steps=12", "--out")
    cli(*command, "m", "--set=trackers=tensorboard", "--split", study.split, "--probe-every=6")
    logged, lines = scalars("m/tensorboard"), plain.read_jsonl(Path("m/train.jsonl"))
    assert logged["train/loss"] == pytest.approx({n: lines[n - 1]["loss"] for n in (10, 12)})
    assert list(logged["probe/accuracy"]) == list(logged["probe/by_depth.1"]) == [6, 12]
    monkeypatch.setitem(sys.modules, "wandb", None)
    assert "pip install wandb" in refused(*command, "w", "--set=trackers=tensorboard,wandb")


@pytest.mark.parametrize("state", ["trained", "uniform", "chat", "chat with a start token"])
def test_the_harness_gives_our_accuracy(cli, study, state):
    import lm_eval
    from lm_eval.models.huggingface import HFLM
    from lm_eval.tasks import TaskManager

    graph = entailed.world("family", entities=24)
    entailed.split(graph, relations="child", held_out=0.5).save("split")
    if state == "trained":
        Path("t.toml").write_text('fact = " The {{ noun }} of {{ subject }}: {{ object }}!"')
        entailed.phrase(graph, style="best", length=1, templates="t.toml", out="c.jsonl")
        entailed.finetune("c.jsonl", model=study.base, out="model", steps=80, lr=1e-2)
    elif state.startswith("chat"):
        tokenizer = tiny.tokenizer("$A" if state == "chat" else "<bos> $A")
        tokenizer.chat_template = tiny.CHAT
        tokenizer.save_pretrained(tiny.save("gpt2", Path("base")))
        entailed.phrase(graph, style="varied", length=1, chat=True, out="c.jsonl")
        entailed.finetune("c.jsonl", model="base", out="model", steps=20, lr=1e-2)
        asked = ("split", "p00", "parent")
        assert entailed.ask(*asked, model="model") == entailed.ask(*asked, model="model", chat=True)
        assert "chat form" not in cli("probe", "split", "--model=model", "--out=p").err
        assert entailed.ProbeResult.load("p").metrics["settings"]["chat"]
        assert "chat form" in cli("probe", "split", "--model=model", "--no-chat", "--out=q").err
    else:  # Every name of the fewest tokens ties.
        model = tiny.model("gpt_neox")
        torch.nn.init.zeros_(model.get_output_embeddings().weight)
        model.save_pretrained("model")
        tiny.tokenizer().save_pretrained("model")
    cli("export", "split", "--format=lm-eval", "--model=model", "--name=kin")
    Path("split-lm-eval").rename("moved")
    tasks = TaskManager(include_path="moved", include_defaults=False)
    peer = HFLM("model", dtype="float32", device="cpu", batch_size=32)
    theirs = lm_eval.simple_evaluate(peer, tasks=["kin"], task_manager=tasks, bootstrap_iters=0)
    ours = entailed.probe("split", model="model").metrics
    assert 0 < ours["accuracy"] < 1 or state.startswith("chat")
    assert theirs["results"]["kin"]["acc,none"] == pytest.approx(ours["accuracy"])
    assert theirs["results"]["kin"]["mrr,none"] == pytest.approx(ours["mrr"])


def test_the_dataset_loads_with_its_card_and_its_split(cli, refused, study):
    from huggingface_hub import DatasetCard

    cli("export", study.split, "--format", "hf", "--validation=0", "--out", "kin")
    split, data = Split.load(study.split), datasets.load_dataset("kin", cache_dir="cache")
    for part, facts in (("train", split.train), ("test", split.held_out)):
        assert [(r["subject"], r["relation"], r["object"]) for r in data[part]] == list(facts)
    told = {(r["subject"], r["relation"], o) for r in data["train"] for o in r["true"]}
    assert told == set(split.train)
    entities = datasets.load_dataset("kin", "entities", cache_dir="cache")["train"]
    assert dict(zip(entities["id"], entities["name"], strict=True)) == split.entities
    assert Split.load("kin/split").hash == split.hash
    assert split.hash in DatasetCard.load("kin/README.md").text
    assert json.loads(Path("kin/export.json").read_text())["format"] == 1
    assert "--force" in refused("export", study.split, "--format=hf", "--out=kin")
    assert "lm-eval" in refused("export", study.split, "--format=lmeval")
    assert "--name" in refused("export", study.split, "--format=hf", '--name=a"b')


def test_a_report_pairs_two_folders_query_by_query(cli, study):
    entailed.finetune(study.corpus, model=study.base, out="model", steps=80, lr=1e-2)
    asked = {"facts": "train", "templates": "possessive"}
    first = entailed.probe(study.split, model=study.base, out="a", **asked)
    second = entailed.probe(study.split, model="model", facts="train", out="b", limit=9)
    before = {(q["subject"], q["relation"], q["object"]): q["correct"] for q in first.queries}
    gains = [
        q["correct"] - before[q["subject"], q["relation"], q["object"]] for q in second.queries
    ]
    assert sum(gains) > 0
    said = cli("report", "a", "b").err
    assert f"model minus base: {100 * sum(gains) / 9:+.1f} points" in said
    assert "on 9 queries" in said
    page = Path("report.html").read_text("utf-8")
    counts = re.search(
        r"model minus base<td>.*<td>(\d+)<td>(\d+)<td>(\d+)<td>(\d+)\n", page
    ).groups()
    assert [int(n) for n in counts[1:3]] == [gains.count(1), gains.count(-1)]
    other = entailed.split(study.graph, relations="child", held_out=0.3, seed=1)
    entailed.probe(other, model="model", facts="train", out="c")
    assert "nothing is paired" in cli("report", "a", "c").err
