"""The tensor-core convolutions against stock layers in float64, on a GPU or the interpreter.

Whole numbers keep every sum exact, so results, switches and each gradient must be equal.
"""

import pytest
import torch
from conftest import HALVES, TRITON
from torch.nn import functional as F

from segtool import ops
from segtool.ops.derived import fixed_weights

conv = pytest.importorskip("segtool.ops.cuda.conv")
pytestmark = pytest.mark.parametrize("device", TRITON, indirect=True)
# Inputs, outputs and kernel: each kind of tile, and widths that fill no byte of switches.
SHAPES = [(3, 32, 3), (32, 3, 3), (16, 4, 3), (4, 16, 3), (5, 7, 5), (1, 3, 1), (3, 40, 7)]
SHAPES += [(32, 32, 3), (64, 70, 3), (23, 130, 1)]


@pytest.fixture(autouse=True)
def whatever_the_width(monkeypatch):
    monkeypatch.setattr("segtool.ops.conv._beats_cudnn", lambda *_: True)


def whole(*shape, device, most=2):
    return torch.randint(-most, most + 1, shape, device=device).float()


def assert_equal(ours, stock, dtype, *inputs):
    """The products are of half types, and what goes in and comes out is float32 where it can be."""
    leaves = [t.clone().requires_grad_() for t in inputs]
    with torch.autocast(inputs[0].device.type, dtype):
        out = ours(*leaves)
    exact = [t.double().cpu().requires_grad_() for t in inputs]
    right = stock(*exact)
    assert torch.equal(out.cpu(), right.to(out.dtype))
    seed = whole(*out.shape, device=out.device, most=1)
    grads = torch.autograd.grad(out, leaves, seed.to(out.dtype))
    for found, wanted in zip(grads, torch.autograd.grad(right, exact, seed.cpu()), strict=True):
        assert wanted.any() and torch.equal(found.cpu(), wanted.float())


def layer(inputs, outputs, kernel, device, size=(11, 19)):
    weight = whole(outputs, inputs, kernel, kernel, device=device, most=1)
    weight[0, 0, kernel // 2, kernel // 2] = 1
    return whole(2, inputs, *size, device=device), weight, whole(outputs, device=device)


def stock_conv(x, weight, bias):
    return F.conv2d(x, weight, bias, padding="same")


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
class TestWholeNumbers:
    def test_conv(self, device, dtype, shape):
        def ours(*given):
            return ops.conv2d(*given, relu=True, dtype=torch.float32)

        assert_equal(ours, lambda *t: stock_conv(*t).relu(), dtype, *layer(*shape, device))

    def test_conv_pool(self, device, dtype, shape):
        relu, found = shape[0] != 16, []

        def ours(*given):
            values, switches = ops.conv_pool2d(*given, relu)
            found.append(switches)
            return values

        def stock(*given):
            sums = stock_conv(*given).relu() if relu else stock_conv(*given)
            values, indices = F.max_pool2d(sums, 2, ceil_mode=True, return_indices=True)
            assert torch.equal(found[0].to_indices().cpu(), indices)
            again = ops.Switches.from_positions(found[0].positions(), found[0].geometry)
            assert torch.equal(found[0].packed, again.packed)  # No stray bits.
            return values

        assert_equal(ours, stock, dtype, *layer(*shape, device))

    def test_unpool_conv(self, device, dtype, shape):
        x, weight, bias = layer(*shape, device)
        values, switches = ops.max_pool2d(x, 2, ceil_mode=True)
        skip = whole(2, shape[1], *x.shape[2:], device=device)

        def ours(values, weight, bias, skip):
            return ops.unpool_conv2d(values.relu(), switches, weight, bias, True, skip, True)

        def stock(values, weight, bias, skip):
            indices = switches.to_indices().cpu()
            big = F.max_unpool2d(values.relu(), indices, 2, output_size=x.shape[2:])
            return (stock_conv(big, weight, bias) + skip).relu()

        values = whole(*values.shape, device=device)
        assert_equal(ours, stock, dtype, values, weight, bias, skip)


def round_trip(x, weight, bias):
    back = weight.transpose(0, 1)
    return ops.unpool_conv2d(*ops.conv_pool2d(x, weight, bias), back, dtype=torch.float32)


def stock_round_trip(x, weight, bias):
    pooled = F.max_pool2d(
        stock_conv(x, weight, bias).relu(), 2, ceil_mode=True, return_indices=True
    )
    big = F.max_unpool2d(*pooled, 2, output_size=x.shape[2:])
    return stock_conv(big, weight.transpose(0, 1), None)


@pytest.mark.parametrize("size", [(1, 1), (2, 67), (35, 3), (33, 66)])
def test_any_size(device, size):
    assert_equal(round_trip, stock_round_trip, torch.float16, *layer(3, 8, 3, device, size))


@pytest.fixture
def fresh_launches():
    launches = conv._launch, conv.filter_grad.__globals__["_launches"]
    [each.cache_clear() for each in launches]
    yield
    [each.cache_clear() for each in launches]


def test_64_bit_offsets(device, fresh_launches, monkeypatch):
    monkeypatch.setattr("segtool.ops.cuda.launch.NARROW_OFFSETS", 0)
    assert_equal(round_trip, stock_round_trip, torch.float16, *layer(3, 8, 3, device))


def test_the_tiles_of_a_card_with_little_shared_memory(device, fresh_launches, monkeypatch):
    for module in "conv", "filter_grad":
        monkeypatch.setattr(f"segtool.ops.cuda.{module}.card", lambda device: (1 << 16, 2))
    given = layer(64, 160, 3, device, (5, 7))
    assert_equal(lambda *t: ops.conv2d(*t, dtype=torch.float32), stock_conv, torch.float16, *given)


def test_a_fixed_batch_norm_comes_after_the_skip_and_before_the_pool(device):
    x, weight, bias = layer(8, 8, 3, device)
    norm = torch.nn.BatchNorm2d(8, 2.0**-30, device=device).eval()
    norm.weight.data, norm.bias.data = whole(8, device=device), whole(8, device=device)
    assert norm.weight.min() < 0
    with torch.no_grad():
        with torch.autocast(device, torch.float16):
            values, switches = ops.conv_pool2d(x, weight, bias, norm=norm)
            out = ops.unpool_conv2d(values, switches, weight, bias, True, x, norm=norm)
        pooled = F.max_pool2d(norm(stock_conv(x, weight, bias)).relu(), 2, ceil_mode=True)
        big = ops.max_unpool2d(values.float(), switches)
        wanted = [pooled.half(), norm(stock_conv(big, weight, bias) + x).relu()]
    torch.testing.assert_close([values, out], wanted, rtol=0, atol=0.05)


@pytest.mark.parametrize("value", [torch.nan, 1e6])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_nan_and_overflow_are_not_hidden_by_relu_or_pooling(device, value):
    x, weight = torch.zeros(1, 8, 9, 9, device=device), torch.ones(8, 8, 3, 3, device=device)
    x[0, 0, 0, 0] = value
    with torch.autocast(device, torch.float16):
        values, switches = ops.conv_pool2d(x, weight)
        out = ops.unpool_conv2d(values, switches, weight, relu=True)
    assert not values[0, :, 0, 0].isfinite().any() and not out[0, :, 1, 1].isfinite().any()
    assert out[..., 8, 8].isfinite().all()


def test_a_filter_is_packed_once_only_while_weights_are_fixed(device):
    x, weight, _ = layer(3, 8, 3, device)
    with torch.autocast(device, torch.float16), torch.no_grad():
        with fixed_weights({}):
            before = ops.conv2d(x, weight)
            assert torch.equal(ops.conv2d(x, weight.neg_()), before)
        assert torch.equal(ops.conv2d(x, weight), -before)
