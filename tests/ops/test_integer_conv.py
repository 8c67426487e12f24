"""Convolutions with integer products, against stock layers in float64."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from segtool import ops
from segtool.ops.arguments import Conv
from segtool.ops.cpu import conv
from segtool.ops.cpu.native import kernels
from segtool.ops.narrowing import integer_products

ERRORS = {3: 3e-3, 7: 6e-3}  # Root mean square, as a share of the result's.


@pytest.fixture(autouse=True)
def narrow(instruction_set):
    with integer_products():
        yield


@st.composite
def cases(draw):
    torch.manual_seed(draw(st.integers(0, 99)))
    torch.set_num_threads(draw(st.sampled_from([1, 2, 3, 7])))
    inputs, outputs = (draw(st.sampled_from(n)) for n in ([16, 19, 32, 50, 130], [8, 16, 23, 70]))
    batch, *size = draw(st.sampled_from([(1, 28, 28), (2, 21, 19), (1, 1, 770), (90, 3, 3)]))
    kernel = draw(st.sampled_from([3, 3, 7]))
    assert conv.is_integer(Conv(batch, *size, inputs, outputs, kernel))
    weight = torch.randn(outputs, inputs, kernel, kernel)
    return torch.randn(batch, inputs, *size), weight, torch.randn(outputs)


def exact(x, weight, bias=None):
    return F.conv2d(
        x.double(), weight.double(), bias if bias is None else bias.double(), padding="same"
    )


def assert_near(found, wanted, kernel):
    scale = ERRORS[kernel] * wanted.square().mean().sqrt()
    assert (found - wanted).square().mean().sqrt() < scale
    assert (found - wanted).abs().max() < 20 * scale


@given(cases(), st.sampled_from(["plain", "pool", "unpool", "gradient"]))
def test_every_use(case, use):
    x, weight, bias = case
    if use == "plain":
        found, wanted = ops.conv2d(x, weight, bias, True), exact(*case).relu()
    elif use == "pool":
        found = ops.conv_pool2d(x, weight, bias, False)[0]
        wanted = F.max_pool2d(exact(*case), 2, ceil_mode=True)
    elif use == "unpool":
        pooled, skip = ops.max_pool2d(x, 2, ceil_mode=True), torch.randn_like(exact(*case).float())
        found = ops.unpool_conv2d(*pooled, weight, bias, skip=skip)
        wanted = exact(ops.max_unpool2d(*pooled), weight, bias) + skip
    else:
        source, back = (
            torch.zeros_like(exact(*case).float(), requires_grad=True),
            weight.transpose(0, 1),
        )
        found, wanted = (
            torch.autograd.grad(f(source, back), source, x)[0] for f in (ops.conv2d, exact)
        )
    assert_near(found, wanted, weight.shape[2])


@pytest.mark.parametrize("outputs", [1, 2, 3, 4])
@pytest.mark.parametrize("size", [(1, 1), (7, 5), (35, 531)])
def test_a_pictures_channels_from_unpooled_ones(outputs, size):
    pooled = ops.max_pool2d(torch.randn(2, 32, *size), 2, ceil_mode=True)
    weight = torch.randn(outputs, 32, 3, 3)
    found, wanted = ops.unpool_conv2d(*pooled, weight), exact(ops.max_unpool2d(*pooled), weight)
    assert 0 < (found - wanted).abs().max() < 2e-3 * wanted.abs().max()


@pytest.mark.parametrize("kernel", [3, 7])
def test_nothing_saturates_and_faint_areas_keep_their_precision(kernel):
    weight, x = torch.ones(8, 512, kernel, kernel), torch.ones(1, 512, 16, 64)
    x[..., :32] *= 1e12
    x[..., 32:] *= 1e-9
    torch.testing.assert_close(
        ops.conv2d(x, weight)[..., 40:].double(), exact(x, weight)[..., 40:], rtol=0.02, atol=0
    )
    assert_near(ops.conv2d(x, weight), exact(x, weight), kernel)


@pytest.mark.parametrize("kernel", [3, 7])
def test_flat_areas_and_stripes_keep_their_ties(kernel):
    weight = torch.randn(24, 40, kernel, kernel)
    out = ops.conv2d(torch.randn(1, 40, 32, 1).expand(-1, -1, -1, 40), weight)[..., 8:-8]
    assert torch.equal(out, out[..., :1].expand_as(out))
    out = ops.conv2d(torch.randn(1, 40, 1, 1).expand(-1, -1, 32, 40), weight)[..., 8:-8, 8:-8]
    assert torch.equal(out, out[..., :1, :1].expand_as(out))
    assert not ops.conv2d(torch.zeros(1, 40, 32, 32), weight).any()


@pytest.mark.parametrize("value", [torch.nan, torch.inf, 1e30])
def test_what_cannot_be_rounded_shows_as_not_finite_and_stays_near(value):
    x = torch.randn(1, 16, 32, 32)
    x[0, 3, 9, 9] = value
    out = ops.conv2d(x, torch.randn(16, 16, 3, 3))
    assert not out[..., 8:11, 8:11].isfinite().any() and out[..., 12:, :].isfinite().all()


def test_a_result_that_is_too_large_for_the_cache():
    x, weight = torch.randn(1, 16, 512, 514), torch.randn(32, 16, 3, 3)
    assert_near(ops.conv2d(x, weight), F.conv2d(x, weight, padding=1), 3)
    first = ops.conv2d(x[:, :3], weight[:, :3])
    assert_near(first, F.conv2d(x[:, :3], weight[:, :3], padding=1), 3)


def test_vnni_changes_no_bit(monkeypatch):
    x, weight, results = torch.randn(1, 50, 30, 30), torch.randn(40, 50, 3, 3), []
    for vnni in False, kernels().has_vnni():
        monkeypatch.setattr(conv, "has_vnni", lambda vnni=vnni: vnni)
        results.append(ops.conv2d(x, weight))
    assert torch.equal(*results)
