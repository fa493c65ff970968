"""The matrices that teaching changes, and their activations.

Shapes: T tokens, I a matrix's inputs, O its outputs.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import torch
from transformers.pytorch_utils import Conv1D

from finetune.models.passes.runner import Runner
from finetune.prepare import layers_of
from finetune.settings import TrainSettings
from kg.common.errors import InputError
from phrasing.tokens.encoder import Ids
from phrasing.tokens.packing import Row, Sharing, passes

Matrices = Mapping[str, Any]
"""Linear layers, by their names in the model."""
_TRIAL_TOKENS = 3


class Activations(NamedTuple):
    """One matrix's part in a pass. Its gradient is the sum over tokens of their outer product."""

    inputs: torch.Tensor
    """[T, I]"""
    gradients: torch.Tensor
    """[T, O]: of the loss, at the matrix's output."""


class Text(NamedTuple):
    ids: Ids
    start: int
    """The tokens from here on are its own. Those before may be shared with other texts."""
    asked: Sequence[int]
    """The tokens after which its loss reads the logits."""
    group: int | None = None
    """Texts of one group may share their own tokens too."""


class Traced(NamedTuple):
    tokens: list[list[tuple[int, int]]]
    """For each of the T tokens, the number of each text that owns it, and its position there."""
    activations: list[Activations]


Loss = Callable[[list[int], Sequence[Row], list[tuple[int, int]]], torch.Tensor]
"""Runs the model. Takes the numbers of a pass's texts, its rows and the places that they ask."""


def find_matrices(model: Any, settings: TrainSettings) -> dict[str, Any]:
    """In each trained layer, the last matrix that writes to the residual stream for every token.

    That is the second matrix of an MLP, whatever the family calls it, or a Mamba block's last.
    """
    blocks, table = layers_of(model), model.get_input_embeddings().weight
    width = getattr(model.config.get_text_config(), "hidden_size", table.shape[1])
    names = {module: name for name, module in model.named_modules()}
    last: dict[int, Any] = {}

    def note(number: int, module: Any, _: Any, output: torch.Tensor) -> None:
        if output.shape[-1] == width and output.numel() == _TRIAL_TOKENS * width:
            last[number] = module

    chosen = settings.layers_of(len(blocks))
    with ExitStack() as hooks, torch.no_grad():
        for number in chosen:
            for module in blocks[number].modules():
                # An expert sees only the tokens that are routed to it.
                if isinstance(module, torch.nn.Linear | Conv1D) and "experts." not in names[module]:
                    hooks.enter_context(module.register_forward_hook(partial(note, number)))
        model(input_ids=torch.arange(_TRIAL_TOKENS, device=table.device)[None], use_cache=False)
    if not last:
        raise InputError("found no matrix to teach in this model; use `finetune`")
    return {names[last[number]]: last[number] for number in sorted(last)}


def weight_of(matrix: Any) -> torch.Tensor:
    """[O, I], as a view. GPT-2's layers hold their matrices transposed."""
    return matrix.weight.data.T if isinstance(matrix, Conv1D) else matrix.weight.data


def plan(runner: Runner, texts: Sequence[Text]) -> list[list[Row]]:
    """Passes in which no two groups share one of their own tokens."""
    groups = [~at if text.group is None else text.group for at, text in enumerate(texts)]
    sharing = Sharing([text.start for text in texts], groups)
    rows = runner.lay_out([text.ids for text in texts], sharing)
    return list(passes(rows, runner.budget))


def _places(texts: Sequence[Text], rows: Sequence[Row]) -> tuple[list[int], list[tuple[int, int]]]:
    """The numbers of a pass's texts and, in that order, the (row, column) of all that they ask."""
    numbers, places = [], []
    for at, row in enumerate(rows):
        for number, columns in row.sequences:
            numbers.append(number)
            places += [(at, columns[token]) for token in texts[number].asked]
    return numbers, places


def trace(
    runner: Runner,
    matrices: Matrices,
    texts: Sequence[Text],
    rows: Sequence[Row],
    loss: Loss | None,
) -> Traced:
    """One pass forwards and, with a `loss`, backwards. No weight's gradient is formed.

    As no group's loss depends on another's own tokens, one backward pass serves them all.
    """
    seen: dict[Any, tuple[torch.Tensor, torch.Tensor]] = {}

    def keep(module: Any, arguments: tuple[torch.Tensor, ...], output: torch.Tensor) -> Any:
        seen[module] = arguments[0].detach(), output
        # A copy, since some families add the residual in place.
        return output.clone()

    with ExitStack() as hooks, torch.set_grad_enabled(loss is not None):
        for matrix in matrices.values():
            hooks.enter_context(matrix.register_forward_hook(keep))
        numbers, places = _places(texts, rows)
        total = loss(numbers, rows, places) if loss else runner.logits(rows, [(0, 0)])
    inputs, outputs = zip(*(seen[matrix] for matrix in matrices.values()), strict=True)
    gradients = torch.autograd.grad(total, outputs) if loss else map(torch.zeros_like, outputs)

    width = runner.grid(rows).width
    cells: dict[int, list[tuple[int, int]]] = defaultdict(list)
    for at, row in enumerate(rows):
        for number, columns in row.sequences:
            for position in range(texts[number].start, len(columns)):
                cells[at * width + columns[position]].append((number, position))
    where = torch.tensor(list(cells), dtype=torch.long, device=runner.device)
    activations = [
        Activations(
            x.flatten(0, -2).index_select(0, where), g.flatten(0, -2).index_select(0, where)
        )
        for x, g in zip(inputs, gradients, strict=True)
    ]
    return Traced(list(cells.values()), activations)
