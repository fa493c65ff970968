"""Which changes of a matrix disturb a base model: K-FAC's two factors of its Fisher matrix.

They are measured on text that the model writes itself, once for each base model, and cached.
"""

import os
import zlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from platformdirs import user_cache_path
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from finetune.gauss_newton.matrices import Matrices, plan, trace
from finetune.gauss_newton.self_samples import write_texts
from finetune.models.sampling import draw_tokens
from finetune.models.selfcheck import checked_runner
from kg.common import files
from kg.common.errors import InputError, log
from phrasing.tokens.encoder import Encoder
from phrasing.tokens.packing import Row
from phrasing.tokens.prompts import replay_wordings

_METHOD = 1
"""Raise it when the factors are measured in another way, so that cached ones are not used."""
_PASS_TOKENS = 384
"""Every token has logits and their gradient, so passes are small."""

MakeBar = Callable[[str], Callable[[int, int, str], None]]


class Curvature(NamedTuple):
    inputs: list[torch.Tensor]
    """For each matrix, A: the mean of x x' over its inputs."""
    outputs: list[torch.Tensor]
    """For each matrix, S: the mean of g g' over the gradients at its output."""


def cached_curvature(
    model: Any, encoder: Encoder, matrices: Matrices, revision: str, make_bar: MakeBar
) -> Curvature:
    """From the cache if it is there and whole, and otherwise measured and put there."""
    template = getattr(encoder.tokenizer, "chat_template", None)
    texts = template, encoder.encode([""]), replay_wordings()[0]
    key = files.digest([_METHOD, revision, list(matrices), *texts])
    cache = Path(os.environ.get("ENTAILED_CACHE") or user_cache_path("entailed"))
    path = cache / "curvature" / f"{revision[:16]}-{key}.safetensors"
    if (found := _read(path, key, len(matrices))) is not None:
        return found
    log.info("Measuring what this model must keep. That is done once for each base model.")
    found = measure(model, encoder, matrices, make_bar)
    try:
        _write(path, key, found)
    except (InputError, OSError, SafetensorError) as error:
        log.warning(f"The measurement could not be cached, and will be made again: {error}")
    return found


def measure(model: Any, encoder: Encoder, matrices: Matrices, make_bar: MakeBar) -> Curvature:
    texts = write_texts(model, encoder, make_bar("sampling the model"))
    longest = max(len(text.ids) for text in texts)
    runner = checked_runner(model, "trie", longest, budget=_PASS_TOKENS)
    rng = np.random.default_rng(0)

    def sampled_loss(_: list[int], rows: Sequence[Row], places: Any) -> torch.Tensor:
        log_probs = runner.logits(rows, places).log_softmax(dim=1)
        points = rng.random((len(log_probs), 1), np.float32)
        return -log_probs.gather(1, draw_tokens(log_probs.detach().exp(), points)).sum()

    inputs, outputs, count = Moments(), Moments(), 0
    work, progress = plan(runner, texts), make_bar("measuring the model")
    for done, rows in enumerate(work, 1):
        tokens, flows = trace(runner, matrices, texts, rows, sampled_loss)
        inputs.add([flow.inputs for flow in flows])
        outputs.add([flow.gradients for flow in flows])
        count += len(tokens)
        progress(done, len(work), "")
    return Curvature(*([each.div_(count).cpu() for each in m.sums] for m in (inputs, outputs)))


class Moments:
    """For each matrix, the sum of v v' over the vectors v that are added."""

    def __init__(self) -> None:
        self.sums: list[torch.Tensor] = []

    def add(self, vectors: Sequence[torch.Tensor]) -> None:
        if not self.sums:
            self.sums = [each.new_zeros(each.shape[1], each.shape[1]) for each in vectors]
        for total, each in zip(self.sums, vectors, strict=True):
            total.addmm_(each.T, each)


def _checksum(tensors: Mapping[str, torch.Tensor]) -> str:
    total = 0
    for name in sorted(tensors):
        total = zlib.crc32(tensors[name].numpy().data, total)
    return str(total)


def _write(path: Path, key: str, curvature: Curvature) -> None:
    tensors = {f"inputs.{n}": each for n, each in enumerate(curvature.inputs)}
    tensors |= {f"outputs.{n}": each for n, each in enumerate(curvature.outputs)}
    with files.staged_file(path) as stage:
        save_file(tensors, stage, {"key": key, "checksum": _checksum(tensors)})


def _read(path: Path, key: str, count: int) -> Curvature | None:
    try:
        with safe_open(path, "pt") as file:
            about = file.metadata()
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if about != {"key": key, "checksum": _checksum(tensors)}:
            return None
        return Curvature(*([tensors[f"{k}.{n}"] for n in range(count)] for k in Curvature._fields))
    except (OSError, SafetensorError, KeyError):
        return None
