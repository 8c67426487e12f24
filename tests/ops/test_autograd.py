"""Every op under autograd's less usual modes: the right derivative, or an error."""

import pytest
import torch
from torch.autograd import forward_ad
from torch.autograd.graph import save_on_cpu, saved_tensors_hooks
from torch.nn import functional as F

from segtool import ops


def pool(x):
    return F.max_pool2d(x, 2, ceil_mode=True, return_indices=True)


def conv(x, weight):
    return F.conv2d(x, weight, weight[:, 0, 0, 0], padding=1)


def norm(x):
    return torch.nn.BatchNorm2d(x.shape[1])


def unpool_conv(x, w):
    return ops.unpool_conv2d(*ops.max_pool2d(x, 2, ceil_mode=True), w, w[:, 0, 0, 0], True, x)


def stock_unpool_conv(x, w):
    return (conv(F.max_unpool2d(*pool(x), 2, output_size=x.shape[2:]), w) + x).relu()


# Ours and the stock model, as functions of an input and a filter.
PAIRS = {
    "conv": (
        lambda x, w: ops.conv2d(x, w, w[:, 0, 0, 0], True),
        lambda x, w: conv(x, w).relu().clone(),
    ),
    "conv_pool": (
        lambda x, w: ops.conv_pool2d(x, w, w[:, 0, 0, 0])[0],
        lambda x, w: pool(conv(x, w).relu())[0],
    ),
    "unpool_conv": (unpool_conv, lambda x, w: stock_unpool_conv(x, w).clone()),
    "relu_pool": (
        lambda x, w: ops.relu_pool2d(conv(x, w))[0],
        lambda x, w: pool(conv(x, w).relu())[0],
    ),
    "max_pool": (
        lambda x, w: ops.max_pool2d(conv(x, w), 2, ceil_mode=True)[0],
        lambda x, w: pool(conv(x, w))[0],
    ),
    "avg_pool": (
        lambda x, w: ops.avg_pool2d(conv(x, w), 2),
        lambda x, w: F.avg_pool2d(conv(x, w), 2),
    ),
    "norm_pool": (
        lambda x, w: ops.batch_norm_relu_pool2d(conv(x, w), norm(x))[0],
        lambda x, w: pool(norm(x)(conv(x, w)).relu())[0],
    ),
    "norm_conv": (
        lambda x, w: ops.conv2d(ops.batch_norm2d(x, norm(x), True), w, w[:, 0, 0, 0]),
        lambda x, w: conv(norm(x)(x).relu(), w),
    ),
}
each_pair = pytest.mark.parametrize("name", PAIRS)


@pytest.fixture
def inputs():
    x = torch.randn(2, 20, 7, 6).contiguous(memory_format=torch.channels_last)
    return x.requires_grad_(), (torch.randn(20, 20, 3, 3) / 10).requires_grad_()


def assert_same(ours, stock):
    for mine, theirs in zip(ours, stock, strict=True):
        assert (mine - theirs).abs().max() <= 1e-4 * theirs.abs().max()


def backwards(tensor):
    """The same values, with the strides in reverse order."""
    order = list(reversed(range(tensor.dim())))
    return tensor.detach().permute(order).contiguous().permute(order)


@each_pair
@pytest.mark.parametrize(
    "hooks",
    [lambda: save_on_cpu(pin_memory=True), lambda: saved_tensors_hooks(backwards, lambda t: t)],
    ids=["save_on_cpu", "any strides"],
)
def test_saved_tensors_may_come_back_in_another_layout(name, inputs, hooks):
    ours, stock = PAIRS[name]
    with hooks():
        out = ours(*inputs)
    assert_same(*(torch.autograd.grad(y.square().sum(), inputs) for y in (out, stock(*inputs))))


@each_pair
def test_a_result_may_be_changed_in_place(name, inputs):
    def gradients(function):
        out = function(*inputs).sub_(0.5)
        keep = torch.arange(out.numel()).view(out.shape) % 3 > 0
        return torch.autograd.grad(out.mul_(keep).square().sum(), inputs)

    assert_same(*map(gradients, PAIRS[name]))


@each_pair
def test_second_derivatives_are_right_or_refused(name, inputs):
    def penalty_gradients(function):
        # The sum's own gradient needs none, which is when a dropped derivative goes unnoticed.
        out = function(*inputs)
        first = torch.autograd.grad(out.sum() + out.square().sum(), inputs, create_graph=True)
        return torch.autograd.grad(sum(grad.square().sum() for grad in first), inputs)

    if name.startswith("norm"):
        with pytest.raises(NotImplementedError, match="no second derivative"):
            torch.autograd.grad(PAIRS[name][0](*inputs).sum(), inputs[1], create_graph=True)
    else:
        assert_same(*map(penalty_gradients, PAIRS[name]))


@each_pair
def test_forward_mode_is_refused(name, inputs):
    ours, (x, weight) = PAIRS[name][0], (tensor.detach() for tensor in inputs)
    with pytest.raises(RuntimeError, match=r"forward.mode|setup_context"):
        torch.func.jvp(lambda x: ours(x, weight), (x,), (x,))
    out = ours(*inputs)
    with forward_ad.dual_level():
        with pytest.raises(NotImplementedError, match=r"forward.mode"):
            ours(forward_ad.make_dual(x, x), weight)
        with pytest.raises(NotImplementedError, match="forward-mode"):
            out.backward(forward_ad.make_dual(torch.ones_like(out), torch.ones_like(out)))
