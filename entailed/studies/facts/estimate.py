"""What a study would cost, worked out without loading any weights."""

from typing import Any

import torch
from transformers import AutoModelForCausalLM

from entailed.runs.job import PROCESS_BYTES
from entailed.studies.facts.settings import ArmSettings
from finetune import prepare
from finetune.duration import Pace
from finetune.models.devices import Processes
from finetune.models.passes import precision
from finetune.models.passes.runner import default_budget
from finetune.models.sources.model_ref import ModelRef
from finetune.tokenized import MakeWalks, TokenizedCorpus
from finetune.vocabulary import trim_model
from phrasing.corpora.corpus import Corpus


def estimate(
    settings: ArmSettings,
    source: ModelRef,
    corpus: Corpus | None,
    walks: MakeWalks | None,
    seed: int,
    devices: int,
) -> dict[str, Any]:
    """A job's exact steps and tokens, a rough peak of memory on each device, and training time."""
    train, steps, tokens, trainable = settings.train, 0, 0, 0
    device, seconds = Processes().device, 0.0
    with torch.device("meta"), source.explained():
        trust = source.trust_remote_code
        model = AutoModelForCausalLM.from_config(source.config(), trust_remote_code=trust)
    if corpus:
        data = TokenizedCorpus(corpus, source, train, seed, walks)
        if data.old_ids:
            trim_model(model, data.old_ids)
        steps = data.feed.count_steps()
        tokens = sum(data.feed.tokens(step) for step in range(1, steps + 1))
        seconds = Pace(model, device, devices).training(data.feed, train, steps)
        model = prepare.adapt(model, train, seed)
        trainable = sum(each.numel() for each in model.parameters() if each.requires_grad)

    config, weights = model.config.get_text_config(), sum(p.numel() for p in model.parameters())
    usual = default_budget(config, device.type)
    hidden = model.get_input_embeddings().weight.shape[1]
    # Floats throughout. A probe holds the weights, its logits and its store of keys and values.
    budget = settings.probe.token_budget or usual
    peak = weights + budget * (config.vocab_size + 8 * hidden * config.num_hidden_layers)
    if steps:
        # A gradient and two moments per trained weight; about 30 values a token, layer and unit.
        state = weights + 3 * trainable
        if precision.chosen(train.precision, device) == "bf16":
            # Autocast copies each matrix at half its size, but for those that are held so.
            stored_short = getattr(source.config(), "dtype", None) == torch.bfloat16
            held = precision.frozen_layers(model) if stored_short and not train.shard else []
            state += weights // 2 - sum(layer.weight.numel() for layer in held)
        state //= devices if train.shard else 1
        budget = min(train.token_budget or usual, -(-tokens // (steps * devices)))
        layers = config.num_hidden_layers
        kept = layers + 30 if train.gradient_checkpointing else 30 * layers
        working = budget * (kept * hidden + 2 * config.vocab_size)
        copy = weights if train.shard and devices > 1 else 0
        peak = max(peak, state + max(working, copy))
    return {
        "sentences": len(corpus.rows) if corpus else 0,
        "steps": steps,
        "tokens": tokens,
        "parameters": weights,
        "seconds": seconds,
        "memory_gb": (4 * peak + PROCESS_BYTES) / 1e9,
    }
