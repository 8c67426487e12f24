"""Fused convolutions against stock layers in float64."""

import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from segtool import ops
from segtool.ops.arguments import Conv
from segtool.ops.cpu.conv import dense_method

CHANNELS = st.sampled_from([1, 2, 3, 4, 5, 16, 23, 32, 70])
SIZES = st.sampled_from([(1, 1), (1, 6), (2, 3), (7, 5), (16, 16), (19, 34), (3, 261), (67, 9)])


@st.composite
def cases(draw, dense=True):
    """(x, weight, bias). Whole numbers keep every sum exact, so that ties break as torch's do. The
    dense 7x7 method rounds even those, and has tests of its own."""
    torch.manual_seed(draw(st.integers(0, 99)))
    torch.set_num_threads(draw(st.sampled_from([1, 2, 3, 5])))
    inputs, outputs = draw(CHANNELS), draw(CHANNELS)
    kernel = draw(st.sampled_from([3, 3, 3, 7, 1, 5, 9]))
    inputs = min(inputs, 3) if dense and kernel == 7 and inputs > 4 else inputs
    x = torch.randint(-2, 3, (draw(st.integers(1, 2)), inputs, *draw(SIZES))).float()
    weight = torch.randint(-2, 3, (outputs, inputs, kernel, kernel)).float()
    bias = torch.randint(-2, 3, (outputs,)).float() if draw(st.booleans()) else None
    return x, weight, bias


def assert_matches(ours, stock, *inputs):
    """The result exactly. Gradients may take the larger Winograd tiles, which round."""
    results = []
    for function, dtype in (ours, torch.float32), (stock, torch.float64):
        leaves = [None if t is None else t.detach().to(dtype).requires_grad_() for t in inputs]
        out = function(*leaves)
        seed = (torch.arange(out.numel()) * 3 % 5 - 2).view(out.shape).to(dtype)
        grads = torch.autograd.grad(out, [t for t in leaves if t is not None], seed)
        results.append([t.double() for t in (out, *grads)])
    assert torch.equal(results[0][0], results[1][0])
    for found, exact in zip(*results, strict=True):
        torch.testing.assert_close(
            found, exact, rtol=0, atol=0.01 + 1e-5 * exact.abs().max().item()
        )


def stock_conv(x, weight, bias, relu, skip=None):
    out = F.conv2d(x, weight, bias, padding="same")
    out = out if skip is None else out + skip
    return out.relu() if relu else out


@given(case=cases(), relu=st.booleans())
def test_conv(fused_backend, case, relu):
    assert_matches(lambda *t: ops.conv2d(*t, relu), lambda *t: stock_conv(*t, relu), *case)


@pytest.mark.parametrize("threads", [1, 2, 7])
@pytest.mark.parametrize(
    ("inputs", "outputs", "kernel"),
    [(5, 7, 3), (23, 70, 3), (32, 16, 3), (130, 100, 3), (5, 7, 7), (40, 70, 7)],
)
def test_the_larger_transforms_only_round(instruction_set, threads, inputs, outputs, kernel):
    torch.set_num_threads(threads)
    x = torch.randn(2, inputs, 37, 42, requires_grad=True)
    weight, bias = (
        torch.randn(outputs, inputs, kernel, kernel, requires_grad=True),
        torch.randn(outputs),
    )
    assert (
        dense_method(Conv(2, 37, 42, inputs, outputs, kernel))
        == {3: "winograd4", 7: "winograd"}[kernel]
    )
    out = ops.conv2d(x, weight, bias, ties=False)
    exact, seed = (
        stock_conv(x.double(), weight.double(), bias.double(), False),
        torch.randn_like(out),
    )
    ours, theirs = ([y, *torch.autograd.grad(y, [x, weight], seed.to(y))] for y in (out, exact))
    for found, wanted in zip(ours, theirs, strict=True):
        assert (found - wanted).abs().max() < {3: 1e-5, 7: 3e-5}[kernel] * wanted.abs().max()


@pytest.mark.parametrize("few", [1, 2, 3, 4])
def test_a_pictures_channels_across_whole_tiles(instruction_set, few):
    x, weight = torch.randint(-2, 3, (1, few, 9, 530)), torch.randint(-2, 3, (20, few, 3, 3))
    back = weight.transpose(0, 1).float()

    def ours(x, weight):
        return ops.unpool_conv2d(*ops.conv_pool2d(x, weight), back) + ops.conv2d(
            ops.conv2d(x, weight), back
        )

    def stock(x, weight):
        sums = stock_conv(x, weight, None, False)
        pooled = F.max_pool2d(sums.relu(), 2, ceil_mode=True, return_indices=True)
        big = F.max_unpool2d(*pooled, 2, output_size=x.shape[2:])
        return stock_conv(big + sums, back.double(), None, False)

    assert_matches(ours, stock, x, weight)


@pytest.mark.parametrize("kernel", [3, 5, 7])
def test_unpooled_channels_across_whole_tiles(instruction_set, kernel):
    values = torch.randint(-2, 3, (1, 19, 18, 202))
    weight = torch.randint(-2, 3, (20, 19, kernel, kernel))
    switches = ops.max_pool2d(torch.randn(1, 19, 35, 403), 2, ceil_mode=True)[1]

    def stock(values, weight):
        big = F.max_unpool2d(values, switches.to_indices(), 2, output_size=(35, 403))
        return stock_conv(big, weight, None, False)

    assert_matches(lambda v, w: ops.unpool_conv2d(v, switches, w), stock, values, weight)


def test_a_frozen_filter_changes_no_other_gradient():
    x, weight = torch.randn(1, 8, 6, 6, requires_grad=True), torch.randn(8, 8, 3, 3)

    def gradient(weight):
        out = ops.unpool_conv2d(*ops.conv_pool2d(ops.conv2d(x, weight), weight), weight)
        return torch.autograd.grad(out.sum(), x)

    torch.testing.assert_close(gradient(weight), gradient(weight.clone().requires_grad_()))


@given(case=cases(), relu=st.booleans())
def test_conv_pool(fused_backend, case, relu):
    def stock(*tensors):
        return F.max_pool2d(stock_conv(*tensors, relu), 2, ceil_mode=True, return_indices=True)

    assert_matches(lambda *t: ops.conv_pool2d(*t, relu)[0], lambda *t: stock(*t)[0], *case)
    assert torch.equal(ops.conv_pool2d(*case, relu)[1].to_indices(), stock(*case)[1])


@given(case=cases(dense=False), relu=st.booleans(), skips=st.booleans(), rectified=st.booleans())
def test_unpool_conv(fused_backend, case, relu, skips, rectified):
    x, weight, bias = case
    values, switches = ops.max_pool2d(torch.randn_like(x), 2, ceil_mode=True)
    values = torch.randint_like(values, -2, 3)
    skip = torch.randint(-2, 3, (len(x), len(weight), *x.shape[2:])).float() if skips else None

    def ours(values, weight, bias, skip):
        values = values.relu() if rectified else values
        return ops.unpool_conv2d(values, switches, weight, bias, relu, skip, rectified)

    def stock(values, weight, bias, skip):
        values = values.relu() if rectified else values
        big = F.max_unpool2d(values, switches.to_indices(), 2, output_size=x.shape[2:])
        return stock_conv(big, weight, bias, relu, skip)

    assert_matches(ours, stock, values, weight, bias, skip)


@given(case=cases(), relu=st.booleans())
def test_upsample_conv(case, relu):
    def stock(x, weight, bias):
        return stock_conv(F.interpolate(x, scale_factor=2), weight, bias, relu)

    assert_matches(lambda *t: ops.upsample_conv2d(*t, relu), stock, *case)


@pytest.mark.parametrize(("size", "channels"), [(4, 288), (24, 288)])
def test_layers_too_wide_for_the_cache(size, channels):
    x = torch.randint(-2, 3, (1, channels, size, size)).float()
    weight = torch.randint(-1, 2, (channels, channels, 3, 3)).float()
    switches = ops.max_pool2d(torch.randn_like(x), 2)[1]

    def ours(x, weight):
        values = ops.conv_pool2d(ops.conv2d(x, weight).clamp(-2, 2), weight)[0].clamp(max=1)
        return ops.unpool_conv2d(values, switches, weight)

    def stock(x, weight):
        x = stock_conv(stock_conv(x, weight, None, False).clamp(-2, 2), weight, None, True)
        big = F.max_unpool2d(F.max_pool2d(x, 2).clamp(max=1), switches.to_indices(), 2)
        return stock_conv(big, weight, None, False)

    assert_matches(ours, stock, x, weight)


def test_other_windows_and_dtypes_compose_the_simple_ops():
    x, weight = torch.randn(1, 2, 9, 9, dtype=torch.float64), torch.randn(3, 2, 3, 3).double()
    values, switches = ops.max_pool2d(x, 3)
    expected = F.conv2d(ops.max_unpool2d(values, switches), weight, padding=1)
    torch.testing.assert_close(ops.unpool_conv2d(values, switches, weight), expected)
    single = ops.unpool_conv2d(values.float(), switches, weight.float())
    torch.testing.assert_close(single, expected.float())


@pytest.mark.parametrize("kernel", [3, 7])
@pytest.mark.parametrize("inputs", [3, 32])
def test_flat_areas_and_stripes_tie_as_they_do_in_torch(instruction_set, inputs, kernel):
    weight = torch.randn(32, inputs, kernel, kernel)
    for varied, allowed in ((1, 1), {0}), ((20, 1), {0, 2}), ((1, 20), {0, 1}):
        x = torch.rand(1, inputs, *varied).expand(1, inputs, 20, 20)
        positions = ops.conv_pool2d(x, weight, relu=False)[1].positions()
        assert set(positions[..., 2:-2, 2:-2].unique().tolist()) == allowed


@pytest.mark.parametrize("mode", ["training", "fixed", "no gradient"])
@pytest.mark.parametrize(("inputs", "outputs"), [(3, 20), (20, 3), (9, 11)])
def test_batch_norm_comes_before_the_relu(fused_backend, mode, inputs, outputs):
    x, skip = torch.randn(2, inputs, 7, 10), torch.randn(2, outputs, 7, 10)
    weight, bias = torch.randn(outputs, inputs, 3, 3), torch.randn(outputs)
    norm = torch.nn.BatchNorm2d(outputs).train(mode == "training")
    for tensor in norm.weight.data, norm.bias.data, norm.running_mean:
        tensor.normal_()
    stock, (values, switches) = copy.deepcopy(norm), ops.max_pool2d(x, 2, ceil_mode=True)
    with torch.set_grad_enabled(mode != "no gradient"):
        found = [
            ops.conv2d(x, weight, bias, True, norm=norm),
            ops.conv_pool2d(x, weight, bias, norm=norm)[0],
            ops.conv_pool2d(x, weight, bias, False, norm=norm)[0],
            ops.unpool_conv2d(values, switches, weight, bias, True, skip, norm=norm),
        ]
    sums, big = stock_conv(x, weight, bias, False), ops.max_unpool2d(values, switches)
    wanted = [
        stock(sums).relu(),
        F.max_pool2d(stock(sums).relu(), 2, ceil_mode=True),
        F.max_pool2d(stock(sums), 2, ceil_mode=True),
        stock(stock_conv(big, weight, bias, False, skip)).relu(),
    ]
    torch.testing.assert_close(found, wanted, rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(norm.state_dict(), stock.state_dict())


def test_nan_is_not_hidden_by_relu_or_by_skipping_zeros(instruction_set):
    x, weight = torch.zeros(1, 8, 4, 4), torch.ones(8, 8, 3, 3)
    x[0, 0, 0, 0] = torch.nan
    values, switches = ops.conv_pool2d(x, weight)
    assert values[0, :, 0, 0].isnan().all()
    assert ops.unpool_conv2d(values, switches, weight, relu=True)[0, :, 1, 1].isnan().all()


@pytest.mark.parametrize(
    ("x", "weight", "bias", "message"),
    [
        ((1, 3, 4, 4), (2, 3, 2, 2), None, "square and odd"),
        ((1, 4, 4, 4), (2, 3, 3, 3), None, r"\(N, 3, H, W\)"),
        ((1, 3, 4, 4), (2, 3, 3, 3), torch.ones(3), r"bias must be \(2,\)"),
    ],
)
def test_bad_shapes_are_named(x, weight, bias, message):
    with pytest.raises(ValueError, match=message):
        ops.conv2d(torch.ones(x), torch.ones(weight), bias)
