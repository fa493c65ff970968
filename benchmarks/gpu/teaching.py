"""`teach` and `chat` on random weights, against plain transformers on the same device."""

import json
import os
import tempfile
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast

import entailed
from kg.common import files
from phrasing.wordings import WORDINGS

STEPS, REPLY_TOKENS = 6, 32
TEMPLATE = (
    "{% for m in messages %}<bos>{{ m.role }}\n{{ m.content }}<eos>\n{% endfor %}"
    "{% if add_generation_prompt %}<bos>assistant\n{% endif %}"
)
SHEET = "Boat,Captain,Fare\nGrey Heron,Ilsa Dorn,$14.50\nGrey Tern,Tom Wren,$9.75\n"
QUESTION = "What is the fare of Grey Tern?"


def chat_tokenizer(size: int) -> Any:
    """It is filled up to the model's size, so that every token that a model writes has a text."""
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=2000,
        special_tokens=["<pad>", "<eos>", "<bos>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    backend.train(sorted(map(str, WORDINGS.glob("*.toml"))), trainer)
    stored = json.loads(backend.to_str())
    vocabulary = stored["model"]["vocab"]
    vocabulary |= {f"w{number}": number for number in range(len(vocabulary), size)}
    marks = {"pad_token": "<pad>", "eos_token": "<eos>", "bos_token": "<bos>"}
    filled = Tokenizer.from_str(json.dumps(stored))
    return PreTrainedTokenizerFast(tokenizer_object=filled, chat_template=TEMPLATE, **marks)


def check_teaching(checks: Any) -> None:
    """`checks` is that of checks.py, which gives the model and takes the results."""
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["ENTAILED_CACHE"] = scratch
        base, out, sheet = (Path(scratch, name) for name in ("base", "taught", "boats.csv"))
        sheet.write_text(SHEET)
        model = checks.model()
        (tokenizer := chat_tokenizer(model.config.vocab_size)).save_pretrained(base)
        model.bfloat16().save_pretrained(base)
        del model
        seconds = checks.timed(
            partial(entailed.teach, sheet, model=base, out=out, steps=STEPS, chat=True)
        )
        checks.say(f"teach: {seconds:.0f} s for the whole command, with {STEPS} steps")
        rows = [row["messages"] for _, row in files.read_jsonl(out / "corpus.jsonl")]
        batch = padded(tokenizer, rows[:: len(rows) // 32][:32], checks.processes.device)
        load = partial(AutoModelForCausalLM.from_pretrained, dtype=torch.float32)
        with torch.no_grad():
            before = float(load(base).to(checks.processes.device)(**batch).loss)
            model = load(out).to(checks.processes.device)
            after = float(model(**batch).loss)
        checks.say(f"teach: the plain loss falls from {before:.3f} to {after:.3f}", after < before)
        check_scores(checks, model, tokenizer, out)
        check_chat(checks, model, tokenizer, out)
        check_speed(checks, model, batch, out)


def padded(tokenizer: Any, rows: list, device: torch.device) -> dict[str, torch.Tensor]:
    """With labels on each row's last turn."""
    tokenizer.padding_side = "right"
    batch = tokenizer.apply_chat_template(rows, padding=True, return_tensors="pt")
    labels = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)
    for own, row in zip(labels, rows, strict=True):
        prompt = tokenizer.apply_chat_template(row[:-1], add_generation_prompt=True)
        own[: len(prompt["input_ids"])] = -100
    return {key: value.to(device) for key, value in {**batch, "labels": labels}.items()}


@torch.no_grad()
def check_scores(checks: Any, model: Any, tokenizer: Any, out: Path) -> None:
    errors = []
    for _, record in files.read_jsonl(out / "answers.jsonl"):
        if (record["when"], record["part"]) == ("after", "taught"):
            start = len(tokenizer(record["prompt"])["input_ids"])
            ids = tokenizer(record["prompt"] + record["continuation"])["input_ids"]
            logits = model(input_ids=torch.tensor([ids], device=model.device)).logits[0]
            log_probs = logits[start - 1 : -1].log_softmax(1)[range(len(ids) - start), ids[start:]]
            errors.append(abs(float(log_probs.sum()) - record["log_prob"]))
    checks.say(f"teach: its report's scores differ by {max(errors):.1e}", max(errors) < 0.5)


def check_chat(checks: Any, model: Any, tokenizer: Any, out: Path) -> None:
    turns, replies = [{"role": "user", "content": QUESTION}], []
    ids = tokenizer.apply_chat_template(turns, add_generation_prompt=True, return_tensors="pt")

    def plain() -> None:
        written = model.generate(**ids.to(model.device), max_new_tokens=REPLY_TOKENS)[0]
        replies.append(tokenizer.decode(written[ids["input_ids"].shape[1] :]))

    ours = entailed.chat(out, [QUESTION] * 2, raw=True, max_tokens=REPLY_TOKENS)
    for work in (lambda: replies.append(next(ours)), plain):
        work()
        seconds = checks.timed(work)
        checks.say(f"chat: {seconds:.2f} s a reply{' in plain transformers' * (work is plain)}")
    is_same = replies[0] == replies[-1].removesuffix("<eos>").strip()
    checks.say("chat: its reply is that of plain transformers", is_same)


def check_speed(checks: Any, model: Any, batch: dict[str, torch.Tensor], out: Path) -> None:
    """The plain loop trains the same kind of matrix in the same layers, with AdamW."""
    lines = [line for _, line in files.read_jsonl(out / "train.jsonl")]
    ours = lines[-1]["tokens"] / len(lines) / median(line["seconds"] for line in lines)
    layers = model.requires_grad_(False).model.layers
    weights = [
        each.mlp.down_proj.weight.requires_grad_() for each in layers[len(layers) // 5 :][::-2]
    ]
    optimizer = torch.optim.AdamW(weights)

    def step() -> None:
        with torch.autocast(model.device.type, torch.bfloat16, enabled=checks.cuda):
            loss = model(**batch, use_cache=False).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    plain = median(checks.timed(step) for _ in range(3))
    rate = int(batch["attention_mask"].sum()) / plain
    checks.say(f"teach: {ours:.0f} tokens a second, and a plain loop {rate:.0f}")
