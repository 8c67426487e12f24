import copy

import pytest
import torch

from segtool.ops.arguments import Moments, Rates
from segtool.ops.reference import soap as reference
from segtool.ops.soap import soap_step

SHAPES = [
    (33, 47, 3, 3),
    (3, 64, 7, 7),
    (1, 1, 1, 1),
    (13, 5, 1, 1),
    (131, 3, 3, 3),
    (17,),
    (70_001,),
]


def moments(shape):
    sizes = (shape[0], shape[1], shape[2] * shape[3]) if len(shape) == 4 else ()
    bases = [torch.linalg.qr(torch.randn(n, n))[0].contiguous() for n in sizes]
    return Moments(torch.randn(shape), 1 + torch.rand(shape), bases, [torch.eye(n) for n in sizes])


@pytest.mark.parametrize("covariance", [1.0, 0.9])
def test_the_kernel_does_what_the_library_calls_do(instruction_set, covariance):
    ours = [torch.randn(shape) for shape in SHAPES], [*map(moments, SHAPES)]
    theirs, rates = copy.deepcopy(ours), Rates(0.5, 0.8, 0.7, covariance, 1e-8)
    for parameter in ours[0]:
        parameter.grad = torch.randn_like(parameter)
    soap_step(*ours, rates)
    reference.soap_step(theirs[0], [parameter.grad for parameter in ours[0]], theirs[1], rates)
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-4)


def test_autograd_knows_that_the_parameter_changed():
    parameter = torch.randn(4, requires_grad=True)
    loss, parameter.grad = (parameter * parameter).sum(), torch.ones(4)
    soap_step([parameter], [moments((4,))], Rates(0.5, 0.8, 0.7, 1, 1e-8))
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        loss.backward()
