"""How likely each value at a site is, given its neighbours: a small network that runs in integers,
so that every machine gets the same bits. `reference/odds.py` has the arithmetic."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from segtool.ops.arguments import Layers, Sites
from segtool.ops.records import OPS, Backend, Launchers, Op, Sample, backend_of, fuses, launchers

NEIGHBOURS = 48
FEATURES = 2 * NEIGHBOURS + 8
SLACK = 16
"""Values at the end of a sheet that a vector may run into."""
_GAIN = 2  # Each weight counts double, and so learns twice as fast as a SegNet's beside it.


def odds(groups: Sequence[Sites], layers: Layers) -> Tensor:
    """(4, sites): the mean, the logarithm of the spread and the shape, in fixed point, and the
    number of the nearest table to those two."""
    out = groups[0].sheet.new_empty(4, sum(s.images * s.rows * s.columns for s in groups))
    _launchers(groups).odds(groups, layers, out)
    return out


def with_gradient(
    whole: Tensor, groups: Sequence[Sites], layers: Layers, *weights: Tensor
) -> Tensor:
    """The first three rows of `odds` as real numbers, which depend on the weights that the
    layers were rounded from. What the sites see must not change until the gradient is taken."""
    real: Tensor = _Real.apply(whole, groups, layers, *weights)
    return real


def integer_layers(weights: Sequence[Tensor]) -> list[Layers]:
    """From networks of three layers each. Their widths are multiples of 16, up to 128."""
    scaled = (
        torch.cat([w.detach().flatten() for w in weights]).float().nan_to_num_().mul_(2048 * _GAIN)
    )
    whole = scaled.round_().clamp_(-32767, 32767).short().split([w.numel() for w in weights])
    starts = range(0, len(weights), 3)
    return [
        Layers(whole[i], whole[i + 1], whole[i + 2], len(weights[i]), len(weights[i + 1]))
        for i in starts
    ]


class _Real(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, whole: Tensor, groups: Sequence[Sites], layers: Layers, *weights: Tensor
    ) -> Tensor:
        ctx.given, ctx.shapes = (groups, layers), [w.shape for w in weights]
        real = whole[:3].float()
        torch._foreach_mul_(real.unbind(), [2.0**-4, 2.0**-8, 2.0**-9])
        return real

    @staticmethod
    def backward(ctx: Any, *given: Tensor) -> Any:
        grads = [given[0].new_empty(shape) for shape in ctx.shapes]
        _launchers(ctx.given[0]).odds_backward(*ctx.given, (given[0] * _GAIN).contiguous(), *grads)
        return None, None, None, *grads


def _launchers(groups: Sequence[Sites]) -> Launchers:
    return backend_of(sheet) if fuses("odds", sheet := groups[0].sheet) else launchers("reference")


def _samples(x: Tensor) -> Iterator[Sample]:
    def run(launch: Launchers | None, x: Tensor) -> Tensor:
        sheet = (x.detach().flatten().repeat(4).abs() * 100).int()
        steps = torch.arange(NEIGHBOURS, dtype=torch.int32, device=x.device)
        groups = [Sites(sheet, 0, 1, 2, x.numel() // 2, 0, 7, steps, 5, 3, sheet[:1], 256, 1)]
        out = odds(groups, layers)
        if launch:
            launch.odds(groups, layers, out)
        return out.float()

    shapes = (16, FEATURES), (16, 16), (3, 16)
    (layers,) = integer_layers(
        [x.new_ones(shape).cumsum(1).cumsum(0).sin() / 9 for shape in shapes]
    )
    yield Sample("odds", x, partial(run, None), partial(run, launchers("reference")))


OPS["odds"] = Op(("odds", "odds_backward"), _samples, {"cpu": Backend((torch.int32,))})
