"""Profiles of models that are not ours: each count is right, or is said to be unknown."""

import copy
from dataclasses import dataclass
from types import SimpleNamespace

import pytest
import torch
from pictures import torchscript
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import parametrizations

from segtool import accelerate, profile_layers


def profile(model, *given, **options):
    return profile_layers(model, *given, seconds=0.01, **options)


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args, **kwargs):
        return self.function(*args, **kwargs)


def rand(*shape):
    return torch.rand(shape, requires_grad=True)


ATTENTION = 2 * 3 * 40 * 50


@pytest.mark.parametrize(
    ("model", "given", "forward", "backward"),
    [
        (
            Calling(F.scaled_dot_product_attention),
            (rand(2, 3, 40, 64), rand(2, 3, 50, 64), rand(2, 3, 50, 64)),
            ATTENTION * 128,
            ATTENTION * 320,
        ),
        (nn.LSTM(30, 64), (rand(9, 2, 30),), 18 * 4 * 64 * 94, 2 * 18 * 4 * 64 * 94),
        (nn.LSTM(30, 64, bidirectional=True), (rand(9, 2, 30),), 18 * 512 * 94, 36 * 512 * 94),
        (nn.GRU(300, 200), (rand(9, 2, 300),), 18 * 600 * 500, 2 * 18 * 600 * 500),
        (nn.Conv2d(8, 8, 3, groups=8), (rand(1, 8, 12, 12),), 100 * 72, 2 * 100 * 72),
        (nn.Conv1d(8, 4, 3, 2, 2, 2), (torch.rand(1, 8, 20),), 10 * 96, 10 * 96),
        (nn.ConvTranspose2d(8, 4, 2, 2), (rand(1, 8, 5, 5),), 25 * 128, 2 * 25 * 128),
        (Calling(torch.matmul), (torch.rand(300, 200), rand(200)), 60000, 60000),
    ],
)
def test_products_count_their_multiplications(model, given, forward, backward):
    row = profile(model, given).layers[0]
    assert row.forward_flops == pytest.approx(2 * forward, rel=0.05)
    assert row.backward_flops == pytest.approx(2 * backward, rel=0.05)


def test_usual_layers_are_all_known():
    model = nn.Sequential(
        nn.ReflectionPad2d(1),
        nn.GroupNorm(2, 4),
        nn.InstanceNorm2d(4),
        nn.PReLU(),
        nn.Upsample(scale_factor=2, mode="bilinear"),
        nn.PixelShuffle(2),
        nn.Dropout2d(),
        nn.AdaptiveAvgPool2d(8),
        nn.Flatten(1, 2),
        nn.TransformerEncoderLayer(8, 2, 16, activation="gelu"),
        nn.LogSoftmax(1),
    )
    assert [op for row in profile(model, rand(2, 4, 6, 6)).layers for op in row.uncounted] == []


@pytest.mark.parametrize("function", [torch.fft.rfft, torch.linalg.inv, torch.sort])
def test_an_op_with_no_formula_has_no_count_and_no_limit(function):
    row = profile(Calling(function), rand(8, 8)).layers[0]
    assert (row.flops, row.bound, row.percent_of_limit) == (None, None, None) and row.uncounted


@dataclass(slots=True)
class Slotted:
    logits: torch.Tensor


class Subclassed(dict):
    pass


@pytest.mark.parametrize(
    "wrap",
    [
        Slotted,
        lambda x: SimpleNamespace(more=[Subclassed(x=x)]),
        lambda x: torch.distributions.Normal(x, 1),
    ],
)
def test_a_result_that_is_an_object_gets_its_backward_pass(wrap):
    row = profile(nn.Sequential(nn.Linear(4, 5), Calling(wrap)), torch.rand(3, 4)).layers[0]
    assert row.backward_ms > 0 and row.backward_flops >= 2 * 3 * 4 * 5


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("vs_torch", [False, True])
@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.Sequential(nn.utils.weight_norm(nn.Conv2d(3, 8, 3)), nn.ReLU()),
        lambda: nn.Sequential(nn.utils.spectral_norm(nn.Conv2d(3, 8, 3))),
        lambda: nn.Sequential(parametrizations.weight_norm(nn.Conv2d(3, 8, 3))),
        lambda: nn.Sequential(nn.LazyConv2d(8, 3), nn.LazyBatchNorm2d()),
        lambda: torchscript("script")(nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU())),
        lambda: nn.Sequential(torchscript("trace")(nn.Conv2d(3, 8, 3), torch.rand(1, 3, 8, 8))),
        lambda: nn.Sequential(nn.Conv2d(3, 8, 3), Calling(lambda x: x.view(len(x), -1))),
    ],
)
def test_unusual_modules_are_counted_and_left_untouched(make, vs_torch):
    result = profile(model := make(), torch.rand(2, 3, 12, 12), vs_torch=vs_torch)
    for side in filter(None, [result, result.torch]):
        assert sum(row.forward_flops for row in side.layers) == pytest.approx(86400, rel=0.1)
        assert sum(row.backward_flops or 0 for row in side.layers) >= 86400
    assert all(p.grad is None for p in model.parameters())


def test_an_accelerated_model_has_a_row_for_each_chain_with_its_stock_rows():
    def block():
        return nn.Sequential(nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU())

    branching = Calling(lambda x: x if x.sum() > 0 else -x)
    model = nn.Sequential(block(), nn.MaxPool2d(2), branching, block(), nn.Conv2d(8, 2, 1))
    for subject in model, accelerate(copy.deepcopy(model), quiet=True):
        result = profile(subject, torch.rand(2, 8, 8, 8), vs_torch=True)
        rows = [(r.name, [s.name for s in result.stock_rows(r)]) for r in result.layers[:3]]
        assert rows == [
            ("0.0", ["0.0", "0.1", "0.2", "1"]),
            ("3.0", ["3.0", "3.1", "3.2"]),
            ("4", ["4"]),
        ]
        assert result.layers[0].kind == "conv + norm + relu + pool"


def test_keyword_inputs_and_a_caller_in_inference_mode():
    model = nn.Bilinear(4, 5, 6)
    with torch.inference_mode():
        result = profile(model, torch.rand(3, 4), {"input2": torch.rand(3, 5)})
    assert result.total.backward_ms > 0 and result.other_input_shapes == [(3, 5)]


def test_a_profile_prints_as_its_table():
    model = nn.Sequential()
    model.add_module("[red]a", nn.Linear(4, 5))
    lines = str(profile(model, torch.rand(3, 4))).splitlines()
    assert lines[0].split()[:3] == ["layer", "output", "params"]
    assert lines[2].split()[:3] == ["[red]a", "5", "25"] and lines[-1].startswith("total")
