"""Damped steps, against whole matrices of covariances."""

import pytest
import torch

from finetune.preconditioner import Preconditioner, common_directions
from tests import tiny


def test_the_directions_are_the_inputs_main_ones():
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(64, 8))
    model.get_output_embeddings = lambda: None
    turn = torch.linalg.qr(torch.randn(64, 64)).Q
    signs = torch.randint(2, (4000, 64)) * 2.0 - 1
    inputs = (signs * 0.7 ** torch.arange(64)) @ turn
    ((along, cuts),) = common_directions(model, lambda: model(inputs), 4).values()
    variances, directions = torch.linalg.eigh(inputs.T @ inputs)
    assert torch.allclose((along.T @ directions[:, -4:]).abs(), torch.eye(4), atol=0.01)
    assert torch.allclose(1 - cuts, (variances[-5] / variances[-4:]).sqrt(), atol=0.01)


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_a_step_is_adams_between_two_scalings(family):
    model, twin = tiny.model(family).eval(), tiny.model(family).eval()
    ids = torch.randint(50, (4, 12), generator=torch.Generator().manual_seed(0))
    directions = common_directions(model, lambda: model(input_ids=ids), 3)
    assert directions
    for each in (model, twin):
        each(input_ids=ids, labels=ids).loss.backward()
    with Preconditioner(model, directions).applied():
        torch.optim.Adam(model.parameters(), 0.01, eps=1e-4).step()

    def scaled(name, matrix):
        along, cuts = directions[name]
        scale = torch.eye(len(along)) - along @ torch.diag(cuts) @ along.T
        return scale @ matrix if family == "gpt2" else matrix @ scale

    weights = {name: twin.get_submodule(name).weight for name in directions}
    before = {name: weight.detach().clone() for name, weight in weights.items()}
    for name, weight in weights.items():
        weight.grad = scaled(name, weight.grad)
    torch.optim.Adam(twin.parameters(), 0.01, eps=1e-4).step()
    for name, weight in weights.items():
        expected = before[name] + scaled(name, weight - before[name])
        assert torch.allclose(model.get_submodule(name).weight, expected, atol=1e-5)
        assert not torch.allclose(weight, expected, atol=1e-3)
