"""Saving a model so that other programs serve it as it was taught.

transformers 5 writes its config and its tokenizer in forms that Ollama and llama.cpp's converter
misread or refuse. So the base's own files are kept wherever training changed nothing in them.
"""

import json
import shutil
from pathlib import Path
from typing import Any

from finetune.models.sources.model_ref import TOKENIZER_FILES, ModelRef
from phrasing.corpora import chat
from phrasing.sentences.prompt_templates import QUESTION_LAYOUTS
from phrasing.tokens.encoder import Encoder

_SHAPE = ("architectures", "vocab_size", "tie_word_embeddings")
_NEED_GGUF = ("qwen3", "phi3")
"""Kinds of model that Ollama runs, but whose safetensors it refuses or imports wrongly."""
_SYSTEM, _FIRST, _REPLY, _SECOND = (f"\ue000{name}\ue001" for name in "abcd")


def _read(path: Path) -> dict[str, Any]:
    return json.loads(path.read_text("utf-8"))


def _write(path: Path, value: dict[str, Any]) -> None:
    path.write_text(json.dumps(value, indent=2, ensure_ascii=False) + "\n", "utf-8")


def keep_config(base: ModelRef, folder: Path) -> None:
    """Put back the base's config with the saved dtype, if it describes the saved model."""
    own, saved = base.find("config.json"), folder / "config.json"
    if not own or not saved.exists() or base.base():
        return
    before, now = base.config(), ModelRef(str(folder), None, base.trust_remote_code).config()
    if any(_shape(now, key) != _shape(before, key) for key in _SHAPE):
        return
    config = _read(own)
    for key in {"dtype", "torch_dtype"}.intersection(config) or ["torch_dtype"]:
        config[key] = _read(saved)["dtype"]
    config.pop("_name_or_path", None)
    for table in (config, config.get("text_config") or {}):
        # The weights were unpacked to be trained, and are saved so.
        table.pop("quantization_config", None)
    _write(saved, config)


def _shape(config: Any, key: str) -> object:
    return getattr(config, key, None), getattr(config.get_text_config(), key, None)


def keep_tokenizer(base: ModelRef, folder: Path) -> None:
    """Put the base's files in the place of those that were saved from them."""
    if not base.find("tokenizer_config.json"):
        return
    for name in TOKENIZER_FILES:
        if path := base.find(name):
            shutil.copyfile(path, folder / name)
    has_own = "chat_template" in _read(folder / "tokenizer_config.json")
    if has_own and not base.find("chat_template.jinja"):
        (folder / "chat_template.jinja").unlink(missing_ok=True)


def serve_as_trained(tokenizer: Any, folder: Path) -> None:
    """Change the saved chat template where it would open a reply otherwise than training did."""
    template = chat.served_template(tokenizer)
    if template == tokenizer.get_chat_template():
        return
    if (folder / "chat_template.jinja").exists():
        (folder / "chat_template.jinja").write_text(template, "utf-8")
    config = _read(folder / "tokenizer_config.json")
    if "chat_template" in config:
        _write(folder / "tokenizer_config.json", config | {"chat_template": template})


def make_greedy(folder: Path) -> None:
    """Keep only the special tokens, since any other setting could change a measured reply.

    transformers reads `do_sample`. vLLM does not, but `top_k` has the same effect there.
    """
    path = folder / "generation_config.json"
    if path.exists():
        kept = {key: value for key, value in _read(path).items() if key.endswith("_token_id")}
        _write(path, kept | {"do_sample": False, "top_k": 1})


def declare_start_token(tokenizer: Any, folder: Path) -> None:
    """Ollama and llama.cpp add a start token only if the tokenizer's config says so."""
    path = folder / "tokenizer_config.json"
    adds_it = Encoder(tokenizer).encode([""])[0] == (tokenizer.bos_token_id,)
    if adds_it and path.exists() and not _read(path).get("add_bos_token"):
        _write(path, _read(path) | {"add_bos_token": True})


def modelfile(tokenizer: Any, in_chat: bool, model_type: str) -> str:
    """What `ollama create` needs to decode greedily, with the prompts that were trained on."""
    if in_chat:
        template, stop = _go_template(tokenizer), chat.end_of_turn(tokenizer)
    else:
        before, after = map(_literal, QUESTION_LAYOUTS[0].split("{}"))
        template, stop = before + "{{ .Prompt }}" + after, ""
    lines = ["FROM ."]
    if model_type.startswith(_NEED_GGUF):
        lines = [
            "# Ollama cannot import this kind of model from safetensors. First, in this folder,",
            "# run llama.cpp's converter: convert_hf_to_gguf.py . --outfile model.gguf",
            "FROM ./model.gguf",
        ]
    lines.append(f'TEMPLATE """{template}"""')
    lines += [f"PARAMETER {each}" for each in ("temperature 0", "top_k 1", "repeat_penalty 1")]
    lines += [f'PARAMETER stop "{stop}"'] if stop and stop.isprintable() and '"' not in stop else []
    return "\n".join(lines) + "\n"


def _literal(text: str) -> str:
    return "{{ " + json.dumps(text, ensure_ascii=False) + " }}" if text else ""


def _go_template(tokenizer: Any) -> str:
    """The chat template in Go's language, from the texts that it puts between the turns."""

    def between(*turns: tuple[str, str]) -> list[str]:
        text, found = "".join(chat.chat_question(tokenizer, turns)), []
        # The server adds the start token itself, if the tokenizer does.
        text = text.removeprefix(Encoder(tokenizer).decode(Encoder(tokenizer).encode([""])[0]))
        for _, mark in turns:
            before, _, text = text.partition(mark)
            found.append(_literal(before))
        return [*found, _literal(text)]

    start, after_user, after_reply, opening = between(
        ("user", _FIRST), ("assistant", _REPLY), ("user", _SECOND)
    )
    if chat.takes_a_system_prompt(tokenizer):
        before, after, _ = between(("system", _SYSTEM), ("user", _FIRST))
        with_system = before + "{{ .System }}" + after
        start = "{{ if .System }}" + with_system + "{{ else }}" + start + "{{ end }}"
    is_last = "{{ if eq (len (slice $.Messages $at)) 1 }}"
    return (
        start
        + '{{ range $at, $_ := .Messages }}{{ if eq .Role "user" }}{{ .Content }}'
        + (is_last + opening + "{{ else }}" + after_user + "{{ end }}")
        + ('{{ else if eq .Role "assistant" }}{{ .Content }}' + after_reply + "{{ end }}{{ end }}")
    )
