"""A step as one CUDA graph, against the same step made kernel by kernel."""

import pytest
import torch

import entailed
from finetune.loop import Trainer
from tests import plain

WORLD = {"graph.entities": 32, "probe_every": 5}
NEO = {"pretrain_steps": 4, "pretrain_batch": 8, "episodes": 64, "tests": 2, "probe_every": 5}
NEO |= {"penalty_end": 1.5, "penalty_share": 1, "pictures": "generated"}
CASES = {
    "transformer": ("monoid-inverse-small", "next-state", WORLD),
    "listed": ("monoid-inverse-small", "compositional", WORLD | {"on_the_fly": False}),
    "gru": ("monoid-inverse-small", "compositional", WORLD | {"architecture": "gru"}),
    "mamba": ("monoid-inverse-small", "compositional", WORLD | {"architecture": "mamba"}),
    "grid": ("neo-grid-small", "neo", NEO),
    "arithmetic": ("neo-arithmetic-small", "neo", NEO),
    "image": ("neo-image-small", "neo", NEO),
    "continuous": ("neo-grid-small", "cont-mono", NEO),
    "in-context": ("neo-grid-small", "transformer", NEO),
    "mechanisms": ("mechanisms", "factorized", {}),
}


def train(case, out, **more):
    recipe, arm, changes = CASES[case]
    short = {"seeds": 0, "train.steps": 12, "train.batch_size": 16, "train.lr": 1e-3}
    entailed.run(recipe, out=out, only=arm, set=short | changes | more)
    log = plain.read_jsonl(out / arm / "seed-0/model/train.jsonl")
    return [{key: value for key, value in line.items() if key != "seconds"} for line in log]


@pytest.mark.gpu
@pytest.mark.parametrize("case", CASES)
def test_recorded_steps_equal_plain_ones_across_a_resume(case, tmp_path, monkeypatch):
    expected, step, replayed = train(case, tmp_path / "plain", cuda_graph=False), Trainer.step, []
    replay = torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda g: replayed.append(1) or replay(g))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Trainer, "step", lambda self, n: step(self, n // (n < 8)))
        train(case, tmp_path / "recorded", save_every=6)
    found = train(case, tmp_path / "recorded")
    assert len(replayed) >= 4
    assert found == [pytest.approx(line, rel=5e-3) for line in expected]


@pytest.mark.parametrize("case", CASES)
def test_a_recordable_loss_reads_no_value_on_the_host(case, tmp_path, monkeypatch):
    """Meta tensors have no values, so anything that would wait for a GPU fails on them."""
    trainers, step = [], Trainer.step
    monkeypatch.setattr(Trainer, "step", lambda self, n: trainers.append(self) or step(self, n))
    train(case, tmp_path, **{"train.steps": 1})
    for trainer in trainers:
        assert trainer.objective.recordable
        rows, _, common = trainer.batches[1]
        rows = {name: torch.as_tensor(values).to("meta") for name, values in rows.items()}
        common = {
            name: torch.zeros((), device="meta") if isinstance(value, float) else value
            for name, value in common.items()
        }
        loss = trainer.objective.forward.to("meta").train()(**rows, **common)["loss"]
        assert loss.is_meta and loss.shape == ()
