"""The errors of a world model with a scalar state. docs/mechanisms.md defines each."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

Step = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
"""From states, actions and worlds, with a row each, to the next states."""
LIMIT = 1e6
"""Where a diverging rollout is held, so that its error stays a number."""
_PLANS, _HORIZON, _MOVES, _TARGETS, _EFFORT = 64, 3, 12, (-5, -2, 2, 5), 0.01


def one_step(step: Step, worlds: np.ndarray, actions: np.ndarray, states: np.ndarray) -> np.ndarray:
    """[B, T]: the squared error of each step from the true state."""
    given = states[:, :-1].ravel(), actions.ravel(), worlds.repeat(actions.shape[1], axis=0)
    return np.square(step(*given).reshape(actions.shape) - states[:, 1:])


def rollout(step: Step, worlds: np.ndarray, actions: np.ndarray, start: np.ndarray) -> np.ndarray:
    """[B, T]: the states after each action, with predictions fed back."""
    path = [start]
    for u in actions.T:
        path.append(step(path[-1], u, worlds).clip(-LIMIT, LIMIT))
    return np.stack(path[1:], axis=1)


def slopes(step: Step, worlds: np.ndarray, actions: np.ndarray, states: np.ndarray) -> np.ndarray:
    """[B, T]: dx'/dx along true trajectories."""
    x, rest = states[:, :-1].ravel(), (actions.ravel(), worlds.repeat(actions.shape[1], axis=0))
    return ((step(x + 0.05, *rest) - step(x - 0.05, *rest)) / 0.1).reshape(actions.shape)


def rollout_errors(
    step: Step, truth: Step, tests: Sequence[Any], rollouts: int, trained_states: np.ndarray
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The row of results.csv, and what the figures draw.

    `tests` are the worlds, actions and states of the held-out worlds, and then of the seen ones.
    """
    worlds, actions, states = both = tuple(map(np.concatenate, zip(*tests, strict=True)))
    path, exact = (rollout(each, worlds, actions, states[:, 0]) for each in (step, truth))
    missed, held = np.square(path - states[:, 1:]), len(tests[0].worlds) // rollouts
    by_step = {
        "rollout_mse": missed,
        "one_step_mse": one_step(step, *both),
        "noise_floor": np.square(exact - states[:, 1:]),
        "slope": slopes(step, *both),
        "true_slope": slopes(truth, *both),
        "beyond_training": np.abs(states) > np.abs(trained_states).max(),
    }
    listed = worlds[::rollouts].tolist()
    means = {key: values.reshape(len(listed), -1).mean(1) for key, values in by_step.items()}
    means["slope_error"] = np.abs(means["slope"] - means["true_slope"])
    row = {
        prefix + key: float(means[key][part].mean())
        for prefix, part in (("", slice(held)), ("seen_", slice(held, None)))
        for key in ("rollout_mse", "one_step_mse", "noise_floor", "slope_error", "beyond_training")
    }
    records = [
        {"world": world, "held_out": at < held, **{k: float(v[at]) for k, v in means.items()}}
        for at, world in enumerate(listed)
    ]
    shown = held // 2 * rollouts
    lines = {"world": worlds[shown], "true": states[shown, 1:], "predicted": path[shown]}
    trajectory = {key: line.tolist() for key, line in lines.items()}
    by_horizon = missed[: held * rollouts].mean(axis=0).tolist()
    return row, {"worlds": records, "by_horizon": by_horizon, "trajectory": trajectory}


def head_errors(
    parts: Step, true_parts: Step, x: np.ndarray, u: np.ndarray, mechanisms: int, variants: int
) -> dict[str, float]:
    """How far heads are from their mechanisms, as a share of those mechanisms' mean square.

    Any function of x and u can move between heads, so only differences between a head's variants
    are identified. `head_error` compares heads as they are, and `head_difference_error` that.
    """
    worlds = [np.full((len(x), mechanisms), variant) for variant in range(variants)]
    learned, true = (np.stack([f(x, u, w) for w in worlds]) for f in (parts, true_parts))

    def share(first: np.ndarray, second: np.ndarray) -> float:
        return float(np.square(first - second).mean() / np.square(second).mean())

    centred = (each - each.mean(axis=0) for each in (learned, true))
    return {"head_error": share(learned, true), "head_difference_error": share(*centred)}


def control_cost(planner: Step, truth: Step, worlds: np.ndarray, seed: int) -> float:
    """The mean cost a step of steering to targets, by trying random plans on `planner`."""
    rng = np.random.default_rng(seed)
    targets, worlds = np.tile(_TARGETS, len(worlds)), worlds.repeat(len(_TARGETS), axis=0)
    x, total = np.zeros(len(worlds)), 0.0
    for _ in range(_MOVES):
        plans = rng.standard_normal((len(x) * _PLANS, _HORIZON))
        paths = rollout(planner, worlds.repeat(_PLANS, axis=0), plans, x.repeat(_PLANS))
        costs = np.square(paths - targets.repeat(_PLANS)[:, None]) + _EFFORT * np.square(plans)
        best = costs.sum(axis=1).reshape(len(x), _PLANS).argmin(axis=1)
        u = plans[np.arange(len(x)) * _PLANS + best, 0]
        x = truth(x, u, worlds)
        total += float((np.square(x - targets) + _EFFORT * np.square(u)).mean())
    return total / _MOVES
