"""Bilinear enlarging against torch's."""

import pytest
import torch
from conftest import TRITON
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from segtool import ops


@given(
    channels=st.sampled_from([1, 2, 11, 16, 40]),
    small=st.sampled_from([(1, 1), (1, 5), (4, 1), (6, 7), (33, 50)]),
    by=st.integers(1, 5),
    cut=st.tuples(st.integers(0, 4), st.integers(0, 4)),
)
def test_it_and_two_derivatives_match(fused_backend, channels, small, by, cut):
    size = [by * length - less % by for length, less in zip(small, cut, strict=True)]
    x = torch.randn(2, channels, *small, requires_grad=True)
    results = []
    stock = F.interpolate(x.double(), scale_factor=by, mode="bilinear")[..., : size[0], : size[1]]
    for out in ops.upsample_bilinear2d(x, by, size), stock.float():
        (grad,) = torch.autograd.grad(out.square().mean() * x.numel(), x, create_graph=True)
        results.append([out, grad, *torch.autograd.grad(grad.square().sum(), x)])
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("device", TRITON, indirect=True)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    ("shape", "by", "size"),
    [((2, 3, 1, 1), 4, (3, 4)), ((2, 11, 4, 5), 3, (10, 14)), ((1, 40, 3, 27), 2, (6, 53))],
)
def test_tritons_kernels_match_too(device, dtype, shape, by, size):
    x = torch.randn(shape).to(device, dtype).requires_grad_()
    exact = x.detach().double().requires_grad_()
    stock = F.interpolate(exact, scale_factor=by, mode="bilinear")[..., : size[0], : size[1]]
    out = ops.upsample_bilinear2d(x, by, size)
    out.backward(seed := torch.randn_like(out))
    stock.backward(seed.double())
    torch.testing.assert_close([out, x.grad], [stock.to(dtype), exact.grad.to(dtype)])


@pytest.mark.parametrize("gradient", [False, True])
def test_skip_then_batch_norm_then_relu(any_device, gradient):
    x, skip, norm = torch.randn(2, 11, 4, 5), torch.randn(2, 11, 7, 10), torch.nn.BatchNorm2d(11)
    x, skip, norm = (each.to(any_device) for each in (x, skip, norm))
    norm(3 * skip + 1)
    wanted = norm.eval()(F.interpolate(x, scale_factor=2, mode="bilinear")[:, :, :7] + skip).relu()
    with torch.set_grad_enabled(gradient):
        found = ops.upsample_bilinear2d(x, 2, (7, 10), skip=skip, norm=norm, relu=True)
    torch.testing.assert_close(found, wanted)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"by": 0}, "a factor from 1"),
        ({"by": 2, "size": (9, 8)}, r"to \(8, 8\)"),
        ({"by": 2, "skip": torch.ones(1, 2, 4, 4)}, "skip must have"),
    ],
)
def test_bad_shapes_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        ops.upsample_bilinear2d(torch.ones(1, 2, 4, 4), **arguments)
