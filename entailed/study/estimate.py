"""What a study would cost, worked out without loading any weights."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM

from entailed.study.facts import FactJob
from entailed.study.job import PROCESS_BYTES
from finetune import adapting
from finetune.job import TokenizedCorpus
from finetune.models.runner import default_budget
from finetune.vocabulary import trim_model
from kg.split import Split
from phrasing.corpus import Corpus


def estimate(job: FactJob, devices: int) -> dict[str, Any]:
    """The job's exact steps and tokens, and a rough peak of memory on each device."""
    train = job.settings.train
    steps = tokens = sentences = trainable = 0
    with tempfile.TemporaryDirectory() as scratch:
        job = replace(job, folder=Path(scratch))
        job.prepare()
        source = job.source
        with torch.device("meta"), source.explained():
            model = AutoModelForCausalLM.from_config(
                source.config(), trust_remote_code=source.trust_remote_code
            )
        if job.settings.trains:
            walks = job.teaching.walks(Split.load(job.folder / "split"))
            corpus = Corpus.load(job.folder / "corpus.jsonl")
            data = TokenizedCorpus(corpus, source, train, job.seed, walks)
            if data.old_ids:
                trim_model(model, data.old_ids)
            steps, sentences = data.feed.count_steps(), len(corpus.rows)
            tokens = sum(data.feed.tokens(step) for step in range(1, steps + 1))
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
        "sentences": sentences,
        "steps": steps,
        "tokens": tokens,
        "parameters": weights,
        "memory_gb": (4 * peak + PROCESS_BYTES) / 1e9,
    }
