"""Tiny random models of each family, and a tokenizer, all made with no download."""

from functools import cache

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from phrasing.names import invent

VOCABULARY = 400
_SHAPE = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
_HEADS = {**_SHAPE, "num_attention_heads": 4, "num_key_value_heads": 2}
_WINDOWED = {
    **_HEADS,
    "head_dim": 8,
    "sliding_window": 4,
    "layer_types": ["sliding_attention", "full_attention"],
    "final_logit_softcapping": 2.0,
}
FAMILIES = {
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": 128},
    "gpt_neox": {**_SHAPE, "num_attention_heads": 4},
    "llama": {**_HEADS, "tie_word_embeddings": True},
    "qwen3": {**_HEADS, "head_dim": 8},
    "mistral": {**_HEADS, "sliding_window": 4},
    "gemma3_text": _WINDOWED,
    "granite": {**_HEADS, "logits_scaling": 4.0},
    "bloom": {"hidden_size": 32, "n_layer": 2, "n_head": 4},
    "mamba": {"hidden_size": 16, "state_size": 4, "num_hidden_layers": 2},
    "lfm2": {**_HEADS, "layer_types": ["conv", "full_attention"], "block_multiple_of": 8},
}
ROWS_ONLY = {"bloom", "mamba", "lfm2"}
CHAT = (
    "{% for m in messages %}<bos>{{ m.role }}\n{{ m.content }}<eos>\n{% endfor %}"
    "{% if add_generation_prompt %}<bos>assistant\n{% endif %}"
)


def model(family, attention=None, **changes):
    torch.manual_seed(0)
    ids = {"vocab_size": VOCABULARY, "bos_token_id": 1, "eos_token_id": 0, "pad_token_id": 0}
    options = {**FAMILIES[family], **ids, "initializer_range": 0.2, **changes}
    config = transformers.AutoConfig.for_model(family, **options)
    return transformers.AutoModelForCausalLM.from_config(
        config, attn_implementation=attention
    ).eval()


@cache
def _trained():
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY,
        special_tokens=["<eos>", "<bos>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    texts = [f" {name}'s parent is Ann, whose child is Vera. Answer" for name in invent(200, 0)]
    backend.train_from_iterator(texts, trainer)
    return backend.to_str()


def tokenizer(wrap="$A"):
    """`wrap` says which special tokens it adds, as in "<bos> $A <eos>"."""
    backend = Tokenizer.from_str(_trained())
    backend.post_processor = processors.TemplateProcessing(
        single=wrap, special_tokens=[("<eos>", 0), ("<bos>", 1)]
    )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<bos>", eos_token="<eos>", pad_token="<eos>"
    )


def save(family, folder, **changes):
    model(family, **changes).save_pretrained(folder)
    tokenizer("<bos> $A" if family == "gemma3_text" else "$A").save_pretrained(folder)
    return folder
