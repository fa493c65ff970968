"""Which changes of a matrix disturb a base model: K-FAC's two factors of its Fisher matrix.

They are measured on text that the model writes itself, once for each base model, and cached.
"""

import os
import zlib
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from platformdirs import user_cache_path
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from finetune.gauss_newton.matrices import Matrices, plan, trace, weight_of
from finetune.gauss_newton.moment import Moment
from finetune.gauss_newton.self_samples import write_texts
from finetune.models.passes.sampling import Sampler, draw_tokens
from finetune.models.passes.selfcheck import checked_runner
from kg.common import files
from kg.common.errors import InputError, log
from phrasing.corpora.chat import has_template, served_template
from phrasing.tokens.encoder import Encoder
from phrasing.tokens.packing import Row
from phrasing.tokens.prompts import replay_wordings

_METHOD = 2
"""Raise it when the factors are measured or stored in another way, to leave cached ones unused."""
_PASS_TOKENS = 384
"""Every token has logits and their gradient, so passes are small."""

MakeBar = Callable[[str], Callable[[int, int, str], None]]


class Curvature(NamedTuple):
    inputs: list[Moment]
    """For each matrix, A: the mean of x x' over its inputs."""
    outputs: list[Moment]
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
    inputs = [Moment.zero(size, runner.device) for _, size in shapes]
    outputs = [Moment.zero(size, runner.device) for size, _ in shapes]
    count = 0
    work, progress = plan(runner, texts), make_bar("measuring the model")
    for done, rows in enumerate(work, 1):
        tokens, activations = trace(runner, matrices, texts, rows, sampled_loss)
        for own, of_inputs, of_outputs in zip(activations, inputs, outputs, strict=True):
            of_inputs.add(own.inputs)
            of_outputs.add(own.gradients)
        count += len(tokens)
        progress(done, len(work), "")
    for moment in inputs + outputs:
        moment.strips = [strip.div_(count).cpu() for strip in moment.strips]
    return Curvature(inputs, outputs)


def _checksum(tensors: Mapping[str, torch.Tensor]) -> str:
    total = 0
    for name in sorted(tensors):
        total = zlib.crc32(tensors[name].numpy().data, total)
    return str(total)


def _write(path: Path, key: str, curvature: Curvature) -> None:
    tensors = {
        f"{kind}.{number}.{at:04}": strip
        for kind, moments in curvature._asdict().items()
        for number, moment in enumerate(moments)
        for at, strip in enumerate(moment.strips)
    }
    with files.staged_file(path) as stage:
        save_file(tensors, stage, {"key": key, "checksum": _checksum(tensors)})


def _read(path: Path, key: str, count: int) -> Curvature | None:
    try:
        with safe_open(path, "pt") as file:
            about = file.metadata()
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (OSError, SafetensorError):
        return None
    if about != {"key": key, "checksum": _checksum(tensors)}:
        return None
    strips = defaultdict(list)
    for name in sorted(tensors):
        strips[name.rpartition(".")[0]].append(tensors[name])
    return Curvature(
        *([Moment(strips[f"{kind}.{n}"]) for n in range(count)] for kind in Curvature._fields)
    )
