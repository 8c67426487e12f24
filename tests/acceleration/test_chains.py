"""What is fused, and that it gives stock results."""

import copy

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F
from torchvision import models

from segtool import accelerate
from segtool.acceleration.accelerated import report


def assert_near(ours, theirs, tolerance=1e-4):
    largest = max(float(theirs.detach().abs().max()), 0.01)
    torch.testing.assert_close(ours, theirs, rtol=0, atol=tolerance * largest)


def assert_same(model, x, tolerance=1e-3):
    """In all four modes: results, layout, gradients and running statistics."""
    stock, fast = copy.deepcopy(model), accelerate(model, quiet=True)
    assert list(fast.state_dict()) == list(stock.state_dict())
    for training in True, False:
        results = []
        for each in fast.train(training), stock.train(training):
            with torch.no_grad():
                plain = each(x.clone())
            each.zero_grad()
            out = each((given := x.clone().requires_grad_()) + 0)
            (out * torch.arange(out.numel()).view(out.shape).sin()).sum().backward()
            grads = torch.cat([p.grad.flatten() for p in each.parameters()])
            results.append([plain, out, given.grad, grads, *(b.float() for b in each.buffers())])
        assert results[0][1].is_contiguous() or not results[1][1].is_contiguous()
        for ours, theirs in zip(*results, strict=True):
            assert_near(ours, theirs, tolerance)
    return report(fast)


def summaries(found):
    return [chain.summary for chain in found.chains]


class SegNet(nn.Module):
    def __init__(self, functional, ceil=False, sized=True):
        super().__init__()
        self.functional, self.ceil, self.sized = functional, ceil, sized
        self.first, self.first_norm = nn.Conv2d(3, 12, 3, padding=1), nn.BatchNorm2d(12)
        self.last, self.last_norm = nn.Conv2d(12, 5, 3, padding="same"), nn.BatchNorm2d(5)
        self.relu = nn.ReLU(inplace=True)
        self.pool = nn.MaxPool2d(2, return_indices=True, ceil_mode=ceil)
        self.unpool = nn.MaxUnpool2d(2)

    def forward(self, x):
        relu = F.relu if self.functional else self.relu
        x = relu(self.first_norm(self.first(x)))
        size = x.shape if self.sized else None
        if self.functional:
            x, indices = F.max_pool2d(x, 2, 2, return_indices=True, ceil_mode=self.ceil)
            x = F.max_unpool2d(x, indices, kernel_size=2, output_size=size)
        else:
            x, indices = self.pool(x)
            x = self.unpool(x, indices, size)
        return relu(self.last_norm(self.last(x)))


@pytest.mark.parametrize("functional", [False, True])
@pytest.mark.parametrize(
    ("size", "ceil", "sized"),
    [((8, 12), False, False), ((9, 7), True, True), ((9, 7), False, True), ((9, 8), False, False)],
)
def test_a_segnet_is_two_chains_however_it_is_written(functional, size, ceil, sized):
    found = assert_same(SegNet(functional, ceil, sized), torch.randn(2, 3, *size))
    assert summaries(found) == ["conv + norm + relu + pool", "unpool + conv + norm + relu"]
    assert [chain.ties for chain in found.chains] == [True, False]
    assert not found.left


def test_flat_areas_unpool_to_the_same_places():
    model = SegNet(False).eval()
    model.first = nn.Sequential(nn.Conv2d(3, 16, 3, padding=1), nn.Conv2d(16, 12, 3, padding=1))
    x = torch.full((2, 3, 48, 48), 0.7)
    assert_near(accelerate(model, quiet=True)(x), model(x))


LAYERS = st.sampled_from(
    [
        lambda: nn.Conv2d(6, 6, 3, padding=1),
        lambda: nn.Conv2d(6, 6, 7, padding=3, bias=False),
        lambda: nn.Conv2d(6, 6, 1),
        lambda: nn.Conv2d(6, 6, 3, padding=1, padding_mode="replicate"),
        lambda: nn.Conv2d(6, 6, 3, padding=2, dilation=2, groups=2),
        lambda: nn.BatchNorm2d(6),
        lambda: nn.BatchNorm2d(6, affine=False, momentum=None),
        lambda: nn.BatchNorm2d(6, track_running_stats=False),
        lambda: nn.BatchNorm2d(6, **{"bias": False} if torch.__version__ >= "2.14" else {}),
        lambda: nn.ReLU(),
        lambda: nn.ELU(),
        lambda: nn.MaxPool2d(2),
        lambda: nn.MaxPool2d(2, ceil_mode=True),
        lambda: nn.MaxPool2d((3, 2), 1, 1),
    ]
)


@example([lambda: nn.Conv2d(6, 6, 3, padding=1, padding_mode="replicate")], 33, True)
@example([lambda: nn.Conv2d(6, 6, 3, padding=1, padding_mode="reflect"), nn.ELU], 33, True)
@given(st.lists(LAYERS, max_size=4), st.integers(33, 34), st.booleans())
def test_any_order_of_layers(makers, side, channels_last):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 6, 3, padding=1), *(make() for make in makers))
    layout = torch.channels_last if channels_last else torch.contiguous_format
    x = torch.randn(2, 3, side, 34).contiguous(memory_format=layout)
    stock, fast = copy.deepcopy(model), accelerate(model, quiet=True)
    for training in True, False:
        with torch.set_grad_enabled(training):
            ours, theirs = fast.train(training)(x), stock.train(training)(x)
        assert_near(ours, theirs)
        assert ours.stride() == theirs.stride()


def test_a_seed_drops_the_same_values():
    model, results = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.Dropout()), []
    for each in accelerate(model), model:
        torch.manual_seed(1)
        results.append(each(torch.rand(2, 3, 8, 8)))
    assert_near(*results)


def test_resnet_keeps_its_strided_convolutions_and_says_so(capsys):
    model, x = models.resnet18().eval(), torch.rand(1, 3, 64, 64)
    assert_near(accelerate(model)(x), model(x))
    said = capsys.readouterr().err
    assert "8 x conv-norm, 5 x conv-norm-relu" in said
    assert "Left alone, as it has a stride: conv1, layer2.0.conv1," in said


def test_a_convolution_that_would_get_slower_is_left_alone():
    model = nn.Conv2d(64, 64, 3, padding=1).to(memory_format=torch.channels_last)
    fast = accelerate(model, quiet=True)
    for side, chains in (4, 0), (16, 1), (5, 0):
        assert_near(fast(x := torch.rand(1, 64, side, side)), model(x))
        assert len(report(fast).chains) == chains


def test_a_model_with_nothing_to_gain_runs_as_it_was(capsys):
    model = nn.Sequential(nn.Conv2d(4, 4, 3, groups=4), nn.BatchNorm2d(4), nn.ReLU6()).eval()
    assert torch.equal(accelerate(model)(x := torch.rand(1, 4, 9, 9)), model(x))
    assert capsys.readouterr().err == "Fused nothing.\nLeft alone, as it is grouped: 0.\n"


class Around(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.conv, self.norm, self.body = nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), body

    def forward(self, x):
        return self.body(self, x)


def skip_round_the_pool(self, x):
    x = self.norm(self.conv(x)).relu()
    return x + F.interpolate(F.max_pool2d(x, 2), size=x.shape[2:])


def read_before_the_norm(self, x):
    x = self.conv(x)
    return torch.relu(self.norm(x)) - x


def flatten_by_view(self, x):
    x = F.relu(self.norm(self.conv(x)))
    return x.view(x.size(0), -1)


def change_under_another_name(self, x):
    x = other = self.norm(self.conv(x))
    x += 1
    return other


def use_the_indices(self, x):
    x, indices = F.max_pool2d(F.relu(self.norm(self.conv(x))), 2, return_indices=True)
    return x + indices


def unpool_other_values(self, x):
    x, indices = F.max_pool2d(F.relu(self.norm(self.conv(x))), 2, return_indices=True)
    return F.max_unpool2d(x - 1, indices, 2) * F.max_unpool2d(x, indices, 2, output_size=(11, 11))[
        ..., :10, :10
    ].add(1)


def share_the_layers(self, x):
    return self.norm(self.conv(x)) * self.norm(self.conv(x.flip(3) * 2)) * self.conv.bias.sum()


def one_picture_at_a_time(self, x):
    return self.norm(F.max_pool2d(self.conv(x[0]).relu(), 2)[None])


@pytest.mark.parametrize(
    ("body", "chains"),
    [
        (skip_round_the_pool, ["conv + norm + relu", "pool"]),
        (read_before_the_norm, ["conv", "norm + relu"]),
        (flatten_by_view, ["conv + norm + relu"]),
        (change_under_another_name, ["conv + norm"]),
        (use_the_indices, ["conv + norm + relu"]),
        (unpool_other_values, ["conv + norm + relu + pool", "unpool", "unpool"]),
        (share_the_layers, ["conv + norm"] * 2),
        (one_picture_at_a_time, ["conv + relu + pool"]),
    ],
)
def test_a_chain_stops_where_another_reader_would_see_a_difference(body, chains):
    assert summaries(assert_same(Around(body), torch.randn(2, 3, 10, 10))) == chains
