"""Attribution, with layers of known cost on an injected clock."""

import pytest
import torch
from pictures import WIDE, random_model
from torch import nn
from torchvision import models

from segtool import profile_layers
from segtool.bench.baseline import compare_profiles, require_no_slower
from segtool.bench.profile import Profile, Row, Times
from segtool.errors import SegtoolError


class FakeClock:
    time = 0.0

    def now(self):
        return FakeClock.time

    start = now

    def milliseconds(self, start, end):
        return end - start


class Spend(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, forward_ms, backward_ms, in_place):
        FakeClock.time += forward_ms
        ctx.ms = backward_ms
        if in_place:
            ctx.mark_dirty(x.relu_())
        return x if in_place else x + 1

    @staticmethod
    def backward(ctx, grad):
        FakeClock.time += ctx.ms
        return grad, None, None, None


class Costly(nn.Module):
    def __init__(self, forward_ms, backward_ms, in_place=False):
        super().__init__()
        self.costs, self.weight = (forward_ms, backward_ms, in_place), nn.Parameter(torch.ones(1))

    def forward(self, x):
        return Spend.apply(x if self.costs[2] else x * self.weight, *self.costs)


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner, self.relu = Costly(4, 40), Costly(8, 80, in_place=True)

    def forward(self, x):
        return self.relu(Spend.apply(self.relu(self.inner(x)) + x, 16, 160, False))


class Idle(nn.Sequential):
    def forward(self, x):
        FakeClock.time += 32
        return super().forward(x)


def profile(model, x, **options):
    return profile_layers(model, x, seconds=0.01, **options)


def test_in_place_layers_repeated_layers_and_skips_get_their_own_time():
    twice = Costly(1, 10)
    result = profile(
        Idle(twice, Residual(), twice, Costly(2, 20)), torch.ones(3), clock=FakeClock()
    )
    assert [(r.name, r.forward_ms, r.backward_ms, r.parameters) for r in result.layers] == [
        ("0", 1, 10, 1),
        ("1.inner", 4, 40, 1),
        ("1.relu", 8, 80, 1),
        ("1.relu #2", 8, 80, 0),
        ("1 (own ops)", 16, 160, 0),
        ("0 #2", 1, 10, 0),
        ("3", 2, 20, 1),
        ("(between layers)", 32, 0, 0),
    ]
    assert (result.total.forward_ms, result.total.backward_ms) == (72, 400)
    assert result.layers[1].share == pytest.approx(44 / 472)


def test_with_no_backward_pass_a_container_still_has_its_own_ops():
    result = profile(Residual(), torch.ones(3), clock=FakeClock(), backward=False)
    assert [(r.name, r.forward_ms) for r in result.layers[-2:]] == [
        ("(own ops)", 16),
        ("(between layers)", 0),
    ]
    assert (result.total.forward_ms, result.total.backward_ms) == (36, 0)


def test_flops_bytes_and_kept_memory_of_stock_layers_and_the_model_is_untouched():
    model = nn.Sequential(
        nn.Conv2d(4, 8, 3, padding=1, bias=False), nn.ReLU(True), nn.BatchNorm2d(8)
    )
    conv, relu, *_ = profile(model, torch.rand(2, 4, 10, 10)).layers
    assert conv.forward_flops == conv.backward_flops == 2 * 200 * 4 * 8 * 9
    assert conv.forward_bytes == 4 * (800 + 1600 + 288)
    assert (conv.kept_bytes, relu.kept_bytes, relu.bound) == (3200, 6400, "memory")
    assert model[2].num_batches_tracked == 0 and model[0].weight.grad is None


def test_a_fused_block_is_one_row_that_counts_the_work_it_really_does():
    model, x = random_model("default", *WIDE), torch.rand(1, 3, 32, 32)
    result = profile(model, x, vs_torch=True)
    rows = {row.name: row for row in result.layers}
    live = int(model.encode(x).latent.count_nonzero())
    assert 0 < live < 128 * 16
    assert rows["decoder.3"].forward_flops == 2 * live * 64 * 9
    assert rows["decoder.3"].backward_flops == 4 * live * 64 * 9
    assert rows["encoder.2"].forward_flops == 2 * 256 * 64 * 64 * 4
    assert [row.kind for row in result.stock_rows(rows["decoder.3"])] == [
        "MaxUnpool2d",
        "Conv2d",
        "ReLU",
    ]


def test_each_round_has_its_own_rows_and_stock_rows():
    result = profile(random_model(), torch.rand(1, 3, 32, 32), vs_torch=True)
    rows = {row.name: row for row in result.layers}
    assert rows["linear.encoder"].forward_flops >= 2 * 16 * 192 * 52
    for use in "", " #3":
        stock = [row.name for row in result.stock_rows(rows[f"encoder.1{use}"])]
        assert stock == [f"encoder.1.{layer}{use}" for layer in ("conv", "relu", "pool")]


@pytest.mark.parametrize(
    ("name", "rows"), [("resnet18", "layer1.0.relu #2"), ("vgg16", "classifier.6")]
)
def test_torchvision_models(name, rows):
    model = getattr(models, name)()
    result = profile(model, torch.rand(2, 3, 32, 32))
    assert rows in [row.name for row in result.layers]
    assert sum(row.parameters for row in result.layers) == sum(
        p.numel() for p in model.parameters()
    )


class Unsteady(Costly):
    """Takes each of `times` in turn."""

    def __init__(self, times):
        super().__init__(0, 0)
        self.times, self.calls = times, 0

    def forward(self, x):
        FakeClock.time += self.times[self.calls % len(self.times)]
        self.calls += 1
        return super().forward(x)


def test_the_gate_sees_a_slowdown_through_any_spread():
    def measure(times):
        return lambda _: profile(Unsteady(times), torch.ones(3), clock=FakeClock()).totals_ms

    require_no_slower(10, 10, measure([10.5]))
    with pytest.raises(SegtoolError, match="20% slower"):
        require_no_slower(10, 10, measure([12]))
    with pytest.raises(SegtoolError, match="slower"):
        require_no_slower(10, 10, measure([1e4, 1e5, 1e7]))


def test_a_gate_in_doubt_measures_longer_and_then_says_so():
    rounds = [[5, 50, 5], [5] * 6, [50] * 99]
    require_no_slower(10, 10, lambda _: rounds.pop(0) * 2)
    assert len(rounds) == 1
    with pytest.raises(SegtoolError, match=r"cannot tell.* 32 samples"):
        require_no_slower(10, 10, lambda _: [5, 50] * 4)


def test_only_changes_beyond_the_noise_count():
    def made(times, device="a"):
        rows = [
            Row(name=n, forward_ms=ms, backward_ms=0, forward_spread_ms=spread)
            for n, (ms, spread) in times.items()
        ]
        total = Times(forward_ms=sum(row.ms for row in rows), backward_ms=0)
        return Profile(hardware={"device": device}, input_shape=(1,), layers=rows, total=total)

    before = made({"steady": (10, 0.1), "noisy": (10, 3), "slower": (10, 0.1), "gone": (0, 0)})
    after = made({"steady": (10.3, 0.1), "noisy": (14, 3), "slower": (12, 0.1)}, "b")
    comparison = compare_profiles(before, after)
    assert [name for name, change in comparison.layers.items() if change.beyond_noise] == ["slower"]
    assert "device was a" in comparison.warnings[0] and "gone" in comparison.warnings[1]
