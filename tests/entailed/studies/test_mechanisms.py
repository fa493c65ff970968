"""The grid of mechanisms, its models and its measures."""

import numpy as np
import pytest
import torch

import entailed
from finetune.models.mechanisms.world_model import WorldModel
from probes.mechanisms import metrics as errors
from probes.summaries.intervals import mean_ratio
from synthetic.mechanisms.system import NOISE, SLOPES, SPLITS, System, spread_over

RNG = np.random.default_rng


def test_each_split_holds_out_one_cell_of_every_row_and_column():
    held = [System(split=split).held_out for split in range(len(SPLITS))]
    assert held[0].tolist() == [[0, 2], [1, 1], [2, 0]] and len({h.tobytes() for h in held}) == 6
    assert all(sorted(column) == [0, 1, 2] for cells in held for column in cells.T)
    assert (len(System(4).seen), len(System(4).held_out)) == (54, 27)
    worlds, counts = np.unique(spread_over(System().seen, 48, RNG(0)), axis=0, return_counts=True)
    assert np.array_equal(worlds, System().seen) and set(counts) == {8}


@pytest.mark.parametrize(
    ("kind", "width", "count"),
    [
        ("monolithic", 64, 5001),
        ("factorized", 64, 9906),
        ("monolithic", 92, 9733),
        ("factorized", 44, 5066),
    ],
)
def test_parameter_counts(kind, width, count):
    assert sum(p.numel() for p in WorldModel(kind, 2, width, 8, False).parameters()) == count


def test_stacked_heads_are_separate_mlps():
    model, x, u = WorldModel("factorized", 2, 5, 8, False), torch.randn(1), torch.randn(1)
    expected = 0
    for head, row in enumerate((2, 3 + 1)):
        values = torch.cat([x, u, model.embedding.weight[row]])
        for layer in ("first", "second", "last"):
            weight, bias = (getattr(model.heads, name)[head] for name in (layer, f"{layer}_bias"))
            values = values @ weight + bias[0]
            values = values if layer == "last" else values.relu()
        expected = expected + values
    torch.testing.assert_close(model.step(x, u, torch.tensor([[2, 1]])), expected)


def test_the_true_model_scores_the_noise_and_a_wrong_one_more():
    system = System()
    data = system.run(system.held_out.repeat(400, 0), 60, RNG(0))
    assert errors.one_step(system.step, *data).mean() == pytest.approx(NOISE**2, rel=0.03)
    path = errors.rollout(system.step, *data[:2], data.states[:, 0])
    floor = NOISE**2 * (1 - SLOPES**120) / (1 - SLOPES**2)
    last = np.square(path - data.states[:, 1:])[:, -1].reshape(3, -1).mean(1)
    assert last == pytest.approx(floor, rel=0.25)
    assert errors.slopes(system.step, *data).reshape(3, -1).mean(1) == pytest.approx(SLOPES)

    def wrong(x, u, worlds):
        return 1e3 * x - u

    assert np.abs(errors.rollout(wrong, *data[:2], data.states[:, 0])).max() == errors.LIMIT
    good, bad = (
        errors.control_cost(f, system.step, system.held_out, 0) for f in (system.step, wrong)
    )
    assert good < 3 < bad


def test_only_differences_between_heads_are_identified():
    def traded(x, u, worlds):
        return System.parts(x, u, worlds) + np.outer([1, -1], np.sin(x) + u)

    found = errors.head_errors(traded, System.parts, *RNG(0).normal(size=(2, 99)), 2, 3)
    assert found["head_error"] > 0.5 and found["head_difference_error"] < 1e-12


def test_the_mean_ratio():
    middle, low, high = mean_ratio([(1, 1), (20, 2), (300, 3)])
    assert middle == pytest.approx(10) and low * high == pytest.approx(100)
    assert high == pytest.approx(10 ** (1 + 4.303 / 3**0.5), rel=1e-3)


def test_the_recipe_runs_and_held_out_embeddings_never_move(tmp_path):
    from safetensors.torch import load_file

    runs = [
        entailed.run("mechanisms", out=tmp_path / str(n), set={"seeds": 0, "steps": n}, only=only)
        for n, only in ((1, "monolithic"), (150, ()))
    ]
    before, after = (
        load_file(r.folder / "monolithic/seed-0/model/model.safetensors") for r in runs
    )
    moved = (before["embedding.weight"] != after["embedding.weight"]).any(1)
    assert (~moved).nonzero().flatten().tolist() == [2, 4, 6]
    assert runs[1].rows[0]["seen_one_step_mse"] < runs[0].rows[0]["seen_one_step_mse"] / 10
    page = runs[1].report.read_text("utf-8")
    assert page.count("<img") == 3 and "as a multiple of factorized" in page
    assert "needs 6 seeds" in page and "over seeds, with the lowest" not in page


def test_every_control_runs(tmp_path, monkeypatch):
    monkeypatch.setattr("entailed.studies.mechanisms.job._ADAPTING_STEPS", 2)
    changes = {"seeds": 1, "steps": 2, "arms.longer.train.steps": 4, "horizon": 5, "rollouts": 2}
    run = entailed.run("mechanisms-controls", out=tmp_path, set=changes)
    rows = {row["arm"]: row for row in run.rows}
    plain, mean = rows["monolithic"], rows["mean-embedding"]
    assert plain["seen_rollout_mse"] == mean["seen_rollout_mse"]
    assert len({plain["rollout_mse"], mean["rollout_mse"], plain["adapted_embedding_10"]}) == 3
    assert rows["factorized"]["noise_floor"] == rows["less-data"]["noise_floor"]
