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

from finetune.gauss_newton.matrices import Matrices, plan, trace, weight_of
from finetune.gauss_newton.self_samples import write_texts
from finetune.models.products import rough_products
from finetune.models.sampling import Sampler, draw_tokens
from finetune.models.selfcheck import checked_runner
from kg.common import files
from kg.common.errors import InputError, log
from phrasing.corpora.chat import has_template, served_template
from phrasing.tokens.encoder import Encoder
from phrasing.tokens.packing import Row
from phrasing.tokens.prompts import replay_wordings

_METHOD = 1
"""Raise it when the factors are measured in another way, so that cached ones are not used."""
_PASS_TOKENS = 384
"""Every token has logits and their gradient, so passes are small."""
_BLOCK = 512

MakeBar = Callable[[str], Callable[[int, int, str], None]]


class Curvature(NamedTuple):
    """The factors are symmetric, and only their lower triangles are filled in."""

    inputs: list[torch.Tensor]
    """For each matrix, A: the mean of x x' over its inputs."""
    outputs: list[torch.Tensor]
    """For each matrix, S: the mean of g g' over the gradients at its output."""


def cached_curvature(
    model: Any,
    encoder: Encoder,
    matrices: Matrices,
    revisions: Sequence[str],
    precision: str,
    make_bar: MakeBar,
) -> Curvature:
    """That of the first of `revisions` that is cached and whole. The last is the model's own."""
    tokenizer = encoder.tokenizer
    template = served_template(tokenizer) if has_template(tokenizer) else None
    texts = template, encoder.encode([""]), replay_wordings()[0]
    cache = Path(os.environ.get("ENTAILED_CACHE") or user_cache_path("entailed"))
    for revision in revisions:
        key = files.digest([_METHOD, revision, precision, list(matrices), *texts])
        path = cache / "curvature" / f"{revision[:16]}-{key}.safetensors"
        if (found := _read(path, key, len(matrices))) is not None:
            return found
    log.info("Measuring what this model must keep. That is done once for each base model.")
    found = measure(model, encoder, matrices, precision, make_bar)
    try:
        _write(path, key, found)
    except (InputError, OSError, SafetensorError) as error:
        log.warning(f"The measurement could not be cached, and will be made again: {error}")
    return found


def measure(
    model: Any, encoder: Encoder, matrices: Matrices, precision: str, make_bar: MakeBar
) -> Curvature:
    texts = write_texts(Sampler(model, encoder, precision), encoder, make_bar("sampling the model"))
    longest = max(len(text.ids) for text in texts)
    runner = checked_runner(model, "trie", longest, precision, _PASS_TOKENS)
    rng = np.random.default_rng(0)

    def sampled_loss(_: list[int], rows: Sequence[Row], places: Any) -> torch.Tensor:
        log_probs = runner.logits(rows, places).log_softmax(dim=1)
        points = rng.random((len(log_probs), 1), np.float32)
        return -log_probs.gather(1, draw_tokens(log_probs.detach().exp(), points)).sum()

    shapes = [weight_of(matrix).shape for matrix in matrices.values()]
    inputs = [torch.zeros(size, size, device=runner.device) for _, size in shapes]
    outputs = [torch.zeros(size, size, device=runner.device) for size, _ in shapes]
    count = 0
    work, progress = plan(runner, texts), make_bar("measuring the model")
    for done, rows in enumerate(work, 1):
        tokens, flows = trace(runner, matrices, texts, rows, sampled_loss)
        for flow, of_inputs, of_outputs in zip(flows, inputs, outputs, strict=True):
            add_moment(of_inputs, flow.inputs)
            add_moment(of_outputs, flow.gradients)
        count += len(tokens)
        progress(done, len(work), "")
    return Curvature(*([each.div_(count).cpu() for each in sums] for sums in (inputs, outputs)))


def add_moment(total: torch.Tensor, vectors: torch.Tensor) -> None:
    """Add v v' for each row v, to the lower triangle. What lies above it is not to be read."""
    columns = vectors.T.float().contiguous()
    with rough_products(total.device):
        for start in range(0, len(total), _BLOCK):
            stop = start + _BLOCK
            total[start:stop, :stop] += torch.nn.functional.linear(
                columns[start:stop], columns[:stop]
            )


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
