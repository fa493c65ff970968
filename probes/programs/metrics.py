"""The figures of a model that explains pairs of observations. docs/neo.md defines each."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any, NamedTuple

import torch
from torch import Tensor

from finetune.models.neo.model import Neo
from probes.programs import solving
from probes.programs.solving import NO_CODE, Answer

_ROWS = 2048
_EXAMPLES = 3


class TestSet(NamedTuple):
    support_x: Tensor
    support_y: Tensor
    query_x: Tensor
    query_y: Tensor
    programs: Sequence[str]


class Method(NamedTuple):
    steps: int
    hard: bool
    samples: int = 0
    temperature: float = 0
    refine: tuple[int, float] = (0, 0)


def score(symbolic: bool, given: Tensor, true: Tensor) -> Tensor:
    """[B]: whether all symbols match or, for pictures, the mean L1 error from 0 to 1."""
    if symbolic:
        return (given == true).flatten(1).all(1).float()
    return (given.float() - true.float()).abs().flatten(1).mean(1) / 255


def records(model: Any, tests: TestSet, method: Method, seed: int) -> list[dict[str, Any]]:
    """One for each episode. `by_budget` is its transfer with fewer samples."""
    device, symbolic = next(model.parameters()).device, bool(model.space.symbols)
    generator, size = torch.Generator().manual_seed(seed), max(1, _ROWS // max(1, method.samples))
    found: list[dict[str, Any]] = []
    for x, y, query, target in zip(*(part.split(size) for part in tests[:4]), strict=True):
        given = model, x.to(device), y.to(device), query.to(device), method.steps, method.hard
        answers: Mapping[int, Answer]
        if method.samples:
            answers = solving.sample(*given, method.samples, method.temperature, generator)
        else:
            answers = {0: solving.solve(*given, method.refine)}
        transfers = {
            budget: (score(symbolic, each.predicted.cpu(), target) * each.found.cpu()).tolist()
            for budget, each in answers.items()
        }
        answer = answers[method.samples]
        explained = (score(symbolic, answer.explained.cpu(), y) * answer.found.cpu()).tolist()
        codes = [[]] * len(x) if answer.codes is None else answer.codes.tolist()
        for row, copied in enumerate(score(symbolic, query, target).tolist()):
            found.append(
                {
                    "program": tests.programs[len(found)],
                    "codes": [code for code in codes[row] if code != NO_CODE],
                    "explain": explained[row],
                    "transfer": transfers[method.samples][row],
                    "copy": copied,
                    "by_budget": {str(b): values[row] for b, values in transfers.items() if b},
                }
            )
    return found


def summarise(found: Sequence[Mapping[str, Any]], headline: bool) -> dict[str, Any]:
    """From the records of every set in both modes; `headline` is the mode that has no suffix."""
    groups = defaultdict(list)
    for record in found:
        groups[record["set"], record["hard"]].append(record)
    row: dict[str, float | None] = {}
    for suffix, hard in (("", headline), ("_hard", True), ("_soft", False)):
        for figure in ("transfer", "explain", *["copy"] * (not suffix)):
            for name in ("id", "comp", "len"):
                some = groups.get((name, hard))
                row[f"{figure}_{name}{suffix}"] = fmean(r[figure] for r in some) if some else None
    main = {name: some for (name, hard), some in groups.items() if hard == headline}
    return {
        "row": row,
        "usage": Counter(str(code) for record in main["id"] for code in record["codes"]),
        "lengths": {n: Counter(str(len(r["codes"])) for r in some) for n, some in main.items()},
        "budget": {
            name: {b: fmean(r["by_budget"][b] for r in some) for b in some[0]["by_budget"]}
            for name, some in main.items()
        },
    }


@torch.no_grad()
def every_code(model: Neo, x: Tensor) -> Tensor:
    """[codes, B, ...]: what one step of each code makes of each observation."""
    x = x.to(device := model.quantizer.book.device)
    steps = (torch.full((len(x), 1), code, device=device) for code in range(model.shape.codes))
    return torch.stack([solving.replay(model, x, step, False)[:, 0] for step in steps]).cpu()


def alignment(model: Neo, pairs: Mapping[str, tuple[Tensor, Tensor]]) -> dict[str, Any]:
    """Which code does which primitive, from pairs that are one primitive apart.

    A code matches if it gives the output exactly or, for pictures, at under half of the error
    that leaving the input as it is would have.
    """
    columns, reached = [], []
    for x, y in pairs.values():
        symbolic = bool(model.space.symbols)
        scores = torch.stack([score(symbolic, made, y) for made in every_code(model, x)])
        matches = scores == 1 if symbolic else scores < score(False, x, y) / 2
        columns.append(matches.float().mean(1))
        reached.append(matches.any(0).float().mean().item())
    matrix = torch.stack(columns, 1).tolist()
    return {"primitives": list(pairs), "matrix": matrix, "primitiveness": fmean(reached)}


@torch.no_grad()
def examples(
    model: Neo, tests: TestSet, found: Sequence[Mapping[str, Any]], hard: bool
) -> list[dict[str, Any]]:
    """Evenly spaced episodes, whether right or wrong, with the query decoded after each step."""
    shown, device = [], model.quantizer.book.device
    for row in sorted({len(found) * at // _EXAMPLES for at in range(_EXAMPLES)}):
        codes, start = found[row]["codes"], tests.query_x[row]
        steps = solving.replay(
            model, start[None].to(device), torch.tensor([codes]).to(device), hard
        )
        views = [start.tolist(), *steps[0].tolist(), tests.query_y[row].tolist()]
        shown.append({"program": found[row]["program"], "codes": codes, "views": views})
    return shown
