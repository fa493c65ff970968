"""What a study would cost, worked out without loading any weights."""

import tempfile
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM

from entailed.study.job import Job
from finetune import adapting
from finetune.data import Batches, encode, load_corpus
from finetune.models.runner import default_budget
from finetune.vocabulary import trim_model, trim_tokenizer

_PROCESS_BYTES = 0.6e9


def estimate(job: Job, devices: int) -> dict[str, Any]:
    """The job's exact steps and tokens, and a rough peak of memory on each device."""
    train, source = job.settings.train, job.source
    with torch.device("meta"), source.explained():
        model = AutoModelForCausalLM.from_config(
            source.config(), trust_remote_code=source.trust_remote_code
        )
    steps = tokens = sentences = trainable = 0
    if job.settings.trains:
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, "corpus.jsonl")
            job.write_corpus(job.make_data()[1], path)
            corpus, tokenizer = load_corpus(path), source.tokenizer()
        if train.trim_vocabulary:
            tokenizer, old_ids = trim_tokenizer(tokenizer, corpus["text"][:], model.config)
            trim_model(model, old_ids)
        examples = encode(corpus, tokenizer, train.loss, job.ready_corpus or path)
        batches = Batches(examples, corpus["weight"][:], train, job.seed)
        steps, sentences = batches.count_steps(), len(examples)
        tokens = sum(batches.tokens(step) for step in range(1, steps + 1))
        model = adapting.adapt(model, train, job.seed)
        trainable = sum(each.numel() for each in model.parameters() if each.requires_grad)

    config, weights = model.config.get_text_config(), sum(p.numel() for p in model.parameters())
    usual = default_budget(config, "cuda" if torch.cuda.is_available() else "cpu")
    hidden = model.get_input_embeddings().weight.shape[1]
    # Floats throughout. A probe holds the weights, its logits and its store of keys and values.
    budget = job.settings.probe.token_budget or usual
    peak = weights + budget * (config.vocab_size + 8 * hidden * config.num_hidden_layers)
    if steps:
        # A gradient and two moments per trained weight; about 30 values a token, layer and unit.
        state = (weights + 3 * trainable) // (devices if train.shard else 1)
        budget = min(train.token_budget or usual, -(-tokens // (steps * devices)))
        layers = config.num_hidden_layers
        kept = layers + 30 if train.gradient_checkpointing else 30 * layers
        working = budget * (kept * hidden + 2 * config.vocab_size)
        copy = weights if train.shard and devices > 1 else 0
        peak = max(peak, state + max(working, copy))
    return {
        "arm": job.arm,
        "seed": job.seed,
        "sentences": sentences,
        "steps": steps,
        "tokens": tokens,
        "parameters": weights,
        "memory_gb": (4 * peak + _PROCESS_BYTES) / 1e9,
    }
