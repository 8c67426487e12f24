import pytest
import torch

from segtool import nn


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("MaxPool2d", {"kernel_size": 3, "stride": 2, "padding": 1, "ceil_mode": True}),
        ("AvgPool2d", {"kernel_size": (2, 3), "padding": 1, "count_include_pad": False}),
        ("UpsamplingNearest2d", {"scale_factor": 2}),
        ("UpsamplingNearest2d", {"scale_factor": (1, 3)}),
        ("UpsamplingNearest2d", {"size": (14, 27)}),
    ],
)
def test_drop_in_layers(name, options):
    x = torch.randn(2, 3, 7, 9)
    torch.testing.assert_close(*(getattr(home, name)(**options)(x) for home in (nn, torch.nn)))


def test_unpooling_takes_switches_or_torchs_indices():
    x = torch.randn(2, 3, 7, 9)
    values, switches = nn.MaxPool2d(2, return_indices=True)(x)
    indices = torch.nn.MaxPool2d(2, return_indices=True)(x)[1]
    expected = torch.nn.MaxUnpool2d(2)(values, indices, x.shape)
    for arguments in (switches,), (switches, x.shape), (indices, x.shape), (indices, (7, 9)):
        assert torch.equal(nn.MaxUnpool2d(2)(values, *arguments), expected)
    even = torch.nn.MaxPool2d(2, return_indices=True)(x[..., :6, :8])
    assert torch.equal(nn.MaxUnpool2d(2)(*even), expected[..., :6, :8])
    with pytest.raises(ValueError, match="output_size"):
        nn.MaxUnpool2d(2)(values, switches, (6, 8))


@pytest.mark.parametrize(
    "layer",
    [
        nn.MaxPool2d(2, dilation=2),
        nn.AvgPool2d(2, divisor_override=1),
        nn.UpsamplingNearest2d(scale_factor=1.5),
    ],
)
def test_options_that_we_lack_are_refused_and_not_ignored(layer):
    with pytest.raises(ValueError, match=type(layer).__name__):
        layer(torch.ones(1, 1, 4, 4))


def test_fused_layers_load_stock_weights_and_give_stock_results():
    def stock(ours):
        stock = torch.nn.Conv2d(ours.in_channels, ours.out_channels, 3, padding=1)
        ours.load_state_dict(stock.state_dict())
        return stock

    x, pool = torch.randn(2, 3, 7, 9), torch.nn.MaxPool2d(2, ceil_mode=True, return_indices=True)
    plain, down, up = nn.ConvReLU2d(3, 8), nn.ConvReLUPool2d(8, 8), nn.UnpoolConv2d(8, 4, relu=True)
    grow, norm = nn.UpsampleConv2d(4, 2), nn.BatchNormReLUPool2d(2)
    y = stock(down)(stock(plain)(x).relu()).relu()
    y = stock(up)(torch.nn.MaxUnpool2d(2)(*pool(y), (7, 9))).relu()
    y = stock(grow)(torch.nn.UpsamplingNearest2d(scale_factor=2)(y))
    expected = pool(torch.nn.BatchNorm2d(2)(y).relu())[0]
    torch.testing.assert_close(norm(grow(up(*down(plain(x)))))[0], expected)
