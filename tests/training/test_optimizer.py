import math

import pytest
import torch

from segtool.training.optimizer import Optimizer


def step(optimizer, number, rate):
    optimizer.update(optimizer.step_size(number, rate), optimizer.observes(number))
    optimizer.tidy(number, rate)


def test_weight_decay_shrinks_filters_and_nothing_else():
    parameters = [torch.ones(2, 2, 3, 3), torch.ones(2)]
    optimizer = Optimizer(parameters, rotate=True, decay=0.5)
    for number in range(1, 17):
        for parameter in parameters:
            parameter.grad = torch.zeros_like(parameter)
        step(optimizer, number, 0.1)
    means = [float(parameter.mean()) for parameter in parameters]
    assert means == pytest.approx([math.exp(-16 * 0.1 * 0.5), 1], rel=1e-4)


def test_the_bases_come_to_lie_along_the_gradients():
    parameter, direction = (
        torch.zeros(6, 5, 3, 3),
        torch.nn.functional.normalize(torch.randn(6), dim=0),
    )
    optimizer = Optimizer([parameter], rotate=True)
    for number in range(1, 41):
        parameter.grad = direction.view(6, 1, 1, 1) * torch.randn(5, 3, 3) + 0.05 * torch.randn(
            6, 5, 3, 3
        )
        step(optimizer, number, 0.01)
    basis = optimizer.moments[0].bases[0]
    assert abs(basis[:, 0] @ direction) > 0.99
    torch.testing.assert_close(basis.T @ basis, torch.eye(6), atol=1e-5, rtol=0)


def test_rare_gradients_never_make_a_huge_step():
    torch.manual_seed(0)
    optimizer = Optimizer([weight := torch.zeros(16, 16, 3, 3)], rotate=True)
    for number in range(1, 40):
        weight.grad = torch.zeros_like(weight)
        weight.grad[[0, 0, 1], [0, 1, 0]] = torch.randn(3, 3, 3) * (number in (2, 4))
        optimizer.update(optimizer.step_size(number, 1e-3), optimizer.observes(number))
        optimizer.tidy(number, 1e-3)
    assert weight.abs().max() < 0.1
