import copy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional as F

from segtool import ops

SHAPES = st.tuples(
    st.integers(2, 3), st.sampled_from([1, 3, 16, 37, 64]), st.integers(2, 9), st.integers(1, 21)
)


def random_norm(channels, **options):
    norm = torch.nn.BatchNorm2d(channels, **options)
    for tensor in norm.weight, norm.bias, norm.running_mean:
        tensor.data.normal_()
    return norm


@settings(max_examples=30)
@given(
    shape=SHAPES,
    mode=st.sampled_from(["pool", "relu", "plain"]),
    momentum=st.sampled_from([0.1, None]),
    training=st.sampled_from([True, True, False]),
)
def test_batch_norm_matches_stock_layers(device, shape, mode, momentum, training):
    torch.manual_seed(0)
    norm = random_norm(shape[1], momentum=momentum).train(training).to(device)
    stock = copy.deepcopy(norm).double()
    x = (torch.randn(shape, device=device) * 2 + 1).requires_grad_()
    exact = x.detach().double().requires_grad_()
    expected = stock(exact) if mode == "plain" else stock(exact).relu()
    if mode == "pool":
        out, switches = ops.batch_norm_relu_pool2d(x, norm)
        expected, indices = F.max_pool2d(expected, 2, ceil_mode=True, return_indices=True)
        assert torch.equal(switches.to_indices(), indices)
    else:
        out = ops.batch_norm2d(x, norm, mode == "relu")
    seed = torch.randn(out.shape, device=device)
    out.backward(seed)
    expected.backward(seed.double())
    torch.testing.assert_close(
        [out, x.grad, norm.weight.grad, norm.bias.grad, *norm.buffers()],
        [expected, exact.grad, stock.weight.grad, stock.bias.grad, *stock.buffers()],
        check_dtype=False,
        rtol=2e-5,
        atol=2e-5,
    )


@settings(max_examples=20)
@given(shape=SHAPES, dtype=st.sampled_from([torch.float32, torch.bfloat16, torch.float16]))
def test_relu_pool(device, shape, dtype):
    torch.manual_seed(0)
    x = torch.randn(shape).to(device, dtype).requires_grad_()
    values, switches = ops.relu_pool2d(x)
    expected, indices = F.max_pool2d(x.relu(), 2, ceil_mode=True, return_indices=True)
    assert torch.equal(values, expected)
    assert torch.equal(switches.to_indices(), indices)
    seed = torch.randn_like(values)
    assert torch.equal(*(torch.autograd.grad(out, x, seed)[0] for out in (values, expected)))


def test_a_large_mean_does_not_cancel_the_variance(device):
    x = torch.randn(2, 4, 40, 40, device=device) + 3000
    norm = torch.nn.BatchNorm2d(4, momentum=1).to(device)
    ops.batch_norm2d(x, norm)
    torch.testing.assert_close(
        norm.running_var, x.double().var((0, 2, 3)).float(), rtol=1e-4, atol=0
    )


@pytest.mark.parametrize("bias", [False, True])
def test_folding(bias):
    conv, norm = torch.nn.Conv2d(3, 5, 3, padding=1, bias=bias), random_norm(5).eval()
    x = torch.randn(1, 3, 6, 6)
    folded = ops.conv2d(x, *ops.fold_batch_norm(conv.weight, conv.bias, norm))
    torch.testing.assert_close(folded, norm(conv(x)))
