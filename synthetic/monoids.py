"""Monoid worlds: states, and actions drawn at random subject to one constraint."""

import math
from collections.abc import Callable
from itertools import count
from typing import NamedTuple

import numpy as np

from kg.common.errors import InputError, log
from kg.graph import Fact, Graph
from synthetic.purity import accidental_law

Actions = dict[str, np.ndarray]
PERIOD = 3
DRAWS = 300


class _Kind(NamedTuple):
    constraints: tuple[str, ...]
    draw: Callable[[int, np.random.Generator], Actions]
    normal: Callable[[str], str]


def _inverse(size: int, rng: np.random.Generator) -> Actions:
    right = rng.permutation(size)
    return {"L": np.argsort(right), "R": right}


def _torus(size: int, rng: np.random.Generator) -> Actions:
    side = max(d for d in range(1, math.isqrt(size) + 1) if size % d == 0)
    grid = rng.permutation(size).reshape(side, -1)
    return {"F": _shifted(grid, 0), "R": _shifted(grid, 1)}


def _four_moves(size: int, rng: np.random.Generator) -> Actions:
    onward = _torus(size, rng)
    return onward | {"B": np.argsort(onward["F"]), "L": np.argsort(onward["R"])}


def _displacement(word: str) -> str:
    return str([word.count(on) - word.count(back) for on, back in ("FB", "RL")])


def _shifted(grid: np.ndarray, axis: int) -> np.ndarray:
    table = np.empty(grid.size, int)
    table[grid] = np.roll(grid, -1, axis)
    return table


def _composition(size: int, rng: np.random.Generator) -> Actions:
    first, second = rng.integers(size, size=(2, size))
    return {"A": first, "B": second, "C": second[first]}


def _copy(size: int, rng: np.random.Generator) -> Actions:
    return dict.fromkeys("AB", rng.integers(size, size=size))


def _cycles(period: int) -> _Kind:
    return _Kind(
        ("/".join("A" * period) + " = 1",),
        lambda size, rng: {"A": _shifted(rng.permutation(size).reshape(-1, period), 1)},
        lambda word: str(len(word) % period),
    )


_KINDS = {
    "inverse": _Kind(("L/R = 1", "R/L = 1"), _inverse, lambda w: str(w.count("R") - w.count("L"))),
    "commutativity": _Kind(("F/R = R/F",), _torus, lambda word: "".join(sorted(word))),
    "composition": _Kind(("A/B = C",), _composition, lambda word: word.replace("C", "AB")),
    "periodicity": _cycles(PERIOD),
    "copy": _Kind(("A = B",), _copy, lambda word: word.replace("B", "A")),
    "torus": _Kind(
        ("F/B = 1", "B/F = 1", "L/R = 1", "R/L = 1", "F/R = R/F"), _four_moves, _displacement
    ),
}
MONOIDS = tuple(_KINDS)


def monoid(shape: str, size: int, seed: int, period: int | None = None) -> Graph:
    """A world that passes the purity audit. Its entities are named by their ids."""
    kind, source = _KINDS[shape], dict[str, object](world=shape)
    if shape == "periodicity":
        source["period"] = period = PERIOD if period is None else period
        if not 2 <= period <= size:
            raise InputError(f"--period is from 2 up to the number of states, not {period}")
        kind = _cycles(period)
        if size % period:
            fitted = round(size / period) * period
            log.warning(f"Using {fitted} states, not {size}, to fill cycles of {period}.")
            size = fitted
    actions, law = _search(kind, size, seed)
    if law:
        sizes = (size + sign * gap for gap in count(1) for sign in (1, -1))
        nearest = next(n for n in sizes if n > 1 and not _search(kind, n, seed)[1])
        left, right = ("/".join(word) or "1" for word in reversed(law))
        raise InputError(
            f"found no pure {shape} world of {size} states: {left} = {right} holds by accident; "
            f"the nearest size that has one is {nearest}"
        )
    ids = state_ids(size)
    facts = [
        Fact(ids[state], action, ids[end])
        for action, table in actions.items()
        for state, end in enumerate(table.tolist())
    ]
    entities = dict(zip(ids, ids, strict=True))
    return Graph(entities, tuple(facts), kind.constraints, source=source, seed=seed)


def _search(kind: _Kind, size: int, seed: int) -> tuple[Actions, tuple[str, str] | None]:
    """The first pure draw; or the last one, with the law that spoils it."""
    rng = np.random.default_rng(seed)
    # Every torus of one size obeys the same laws.
    for _ in range(1 if kind.draw in (_torus, _four_moves) else DRAWS):
        actions = kind.draw(size, rng)
        if not (law := accidental_law(actions, kind.normal)):
            break
    return actions, law


def state_ids(size: int) -> list[str]:
    return [f"s{number:0{len(str(size - 1))}}" for number in range(size)]
