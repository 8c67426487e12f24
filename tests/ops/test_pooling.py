"""The four pooling ops, against the reference and against torch."""

from unittest.mock import patch

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional as F

from segtool import ops
from segtool.ops import records
from segtool.ops.geometry import DTYPES

LAYOUTS = [torch.contiguous_format, torch.channels_last]
TUNED = [((2, 2), (2, 2), (0, 0)), ((3, 3), (2, 2), (0, 0)), ((3, 3), (2, 2), (1, 1))]


@st.composite
def cases(draw):
    """(x, kernel, stride, padding, ceil_mode). Small whole numbers make ties, and exact sums."""
    if draw(st.booleans()):
        kernel, stride, padding = draw(st.sampled_from(TUNED))
    else:
        kernel = draw(st.tuples(st.integers(1, 5), st.integers(1, 5)))
        stride = draw(st.tuples(st.integers(1, 4), st.integers(1, 4)))
        padding = tuple(draw(st.integers(0, k // 2)) for k in kernel)
    least = [max(1, k - 2 * p) for k, p in zip(kernel, padding, strict=True)]
    height = least[0] + draw(st.integers(0, 9))
    width = least[1] + draw(st.sampled_from([0, 1, 2, 5, 14, 30, 31, 62, 75, 110]))
    channels = draw(st.sampled_from([1, 2, 3, 8, 16, 19, 32]))
    torch.manual_seed(draw(st.integers(0, 99)))
    x = torch.randint(-4, 5, (draw(st.integers(1, 2)), channels, height, width))
    x = x.to(draw(st.sampled_from(DTYPES)), memory_format=draw(st.sampled_from(LAYOUTS)))
    return x, kernel, stride, padding, draw(st.booleans())


def with_grad(function, x, device="cpu"):
    """function(x), and its gradient for a fixed pattern of small whole numbers."""
    x = x.detach().to(device).requires_grad_()
    out = function(x)
    seed = (torch.arange(out.numel()) * 7 % 11 - 5).view(out.shape).to(out)
    return out.detach().cpu(), torch.autograd.grad(out, x, seed)[0].cpu()


def on_reference(function, x):
    with patch.dict(records.BACKENDS, cpu="reference"):
        return with_grad(function, x)


def on_torch(function, x):
    return tuple(t.to(x.dtype) for t in with_grad(function, x.double().contiguous()))


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


@given(case=cases())
def test_max_pool(device, case):
    x, *geometry, ceil_mode = case

    def ours(x):
        return ops.max_pool2d(x, *geometry, ceil_mode)[0]

    result = with_grad(ours, x, device)
    assert_same(result, on_reference(ours, x))
    assert_same(result, on_torch(lambda x: F.max_pool2d(x, *geometry, ceil_mode=ceil_mode), x))


@given(case=cases(), special=st.sampled_from([None, torch.nan, -torch.inf, torch.inf]))
def test_switches_are_torchs_indices_and_the_references_bytes(device, case, special):
    x, *geometry, ceil_mode = case
    if special is not None:
        x[torch.rand(x.shape) < 0.7] = special
    values, switches = ops.max_pool2d(x.to(device), *geometry, ceil_mode)
    expected, indices = F.max_pool2d(
        x.double().contiguous(), *geometry, ceil_mode=ceil_mode, return_indices=True
    )
    assert_same(values.cpu().double(), expected)
    assert_same(switches.to_indices().cpu(), indices)
    with patch.dict(records.BACKENDS, cpu="reference"):
        assert_same(switches.packed.cpu(), ops.max_pool2d(x, *geometry, ceil_mode)[1].packed)
    assert_same(ops.Switches.from_indices(indices, x.shape, *geometry).to_indices(), indices)


@given(case=cases(), layout=st.sampled_from(LAYOUTS))
def test_max_unpool(device, case, layout):
    x, *geometry, ceil_mode = case
    pooled, switches = ops.max_pool2d(x.to(device), *geometry, ceil_mode)
    values = torch.randn(pooled.shape).to(x.dtype, memory_format=layout)

    def ours(values):
        return ops.max_unpool2d(values, switches.to(values.device))

    result = with_grad(ours, values, device)
    assert result[0].shape == x.shape
    assert_same(result, on_reference(ours, values))
    if not switches.geometry.overlapping:
        indices = switches.to_indices().cpu().contiguous()
        stock = torch.ops.aten.max_unpool2d
        assert_same(result, on_torch(lambda v: stock(v, indices, x.shape[2:]), values))


@given(case=cases(), count_padding=st.booleans())
def test_avg_pool(device, case, count_padding):
    x, *geometry = case

    def ours(x):
        return ops.avg_pool2d(x, *geometry, count_padding)

    result = with_grad(ours, x, device)
    assert_same(result, on_reference(ours, x))
    stock = on_torch(lambda x: F.avg_pool2d(x, *geometry, count_padding), x)
    torch.testing.assert_close(result, stock)


@given(case=cases())
def test_upsample(device, case):
    x, _, scale, *_ = case

    def ours(x):
        return ops.upsample_nearest2d(x, scale)

    result = with_grad(ours, x, device)
    assert_same(result, on_reference(ours, x))
    assert_same(result, on_torch(lambda x: F.interpolate(x, scale_factor=scale), x))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_types_add_in_float32_and_round_to_nearest(device, dtype):
    x = torch.randn(1, 16, 12, 40).to(device, dtype)
    assert_same(ops.avg_pool2d(x, 4), ops.avg_pool2d(x.float(), 4).to(dtype))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("kernel", "bits"), [((1, 4), 2), ((16, 16), 8), ((17, 16), 32)])
def test_switch_width_follows_the_window(device, layout, kernel, bits):
    x = torch.randn(1, 4, 18, 64, device=device).contiguous(memory_format=layout)
    values, switches = ops.max_pool2d(x, kernel)
    expected, indices = F.max_pool2d(x, kernel, return_indices=True)
    assert switches.nbytes * 8 == values.numel() * bits
    assert_same(switches.to_indices(), indices)
    restored = F.max_unpool2d(expected, indices, kernel, output_size=(18, 64))
    assert_same(ops.max_unpool2d(values, switches), restored)


@pytest.mark.parametrize("kernel", [2, 3])
@pytest.mark.parametrize(
    ("shape", "layout"), [((2, 9, 9, 531), LAYOUTS[0]), ((2, 261, 13, 11), LAYOUTS[1])]
)
def test_tensors_of_several_blocks_each_way(device, shape, layout, kernel):
    x = torch.randint(-99, 99, shape).float().contiguous(memory_format=layout)

    def chain(x):
        x = ops.max_unpool2d(*ops.max_pool2d(x, kernel, 2, ceil_mode=True))
        return ops.upsample_nearest2d(ops.avg_pool2d(x, kernel, 2, ceil_mode=True), kernel)

    assert_same(with_grad(chain, x, device), on_reference(chain, x))


def test_the_last_of_overlapping_windows_wins_and_alone_gets_the_gradient(device):
    _, switches = ops.max_pool2d(torch.tensor([[[0.0, 9, 0]]], device=device), (1, 2), 1)
    values = torch.tensor([[[5.0, 7]]], device=device, requires_grad=True)
    out = ops.max_unpool2d(values, switches)
    out.sum().backward()
    assert out.tolist() == [[[0, 7, 0]]]
    assert values.grad.tolist() == [[[0, 1]]]


@settings(max_examples=25)
@given(case=cases())
def test_damaged_switches_only_move_values_inside_the_output(device, case):
    x, *geometry = case
    values, switches = ops.max_pool2d(x.to(device), *geometry)
    switches.packed.random_(0, 256)
    out, grad = with_grad(lambda v: ops.max_unpool2d(v, switches), torch.ones_like(values), device)
    assert set(out.unique().tolist()) <= {0, 1}
    assert grad.abs().max() <= 5


@pytest.mark.parametrize("layout", LAYOUTS)
def test_results_do_not_depend_on_the_thread_count(instruction_set, layout):
    x = torch.randn(3, 20, 45, 51).contiguous(memory_format=layout)

    def chain(x):
        x = ops.max_unpool2d(*ops.max_pool2d(x, 3, 2, 1))
        return ops.upsample_nearest2d(ops.avg_pool2d(x, 3, 2), 2)

    torch.set_num_threads(1)
    expected = with_grad(chain, x)
    torch.set_num_threads(5)
    torch.use_deterministic_algorithms(True)
    try:
        assert_same(with_grad(chain, x), expected)
    finally:
        torch.use_deterministic_algorithms(False)
