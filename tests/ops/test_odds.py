"""The odds must be the same bits everywhere."""

import pytest
import torch

from segtool.ops.arguments import Sites
from segtool.ops.cpu import native
from segtool.ops.odds import FEATURES, NEIGHBOURS, SLACK, integer_layers, odds, with_gradient
from segtool.ops.records import launchers


def sites(largest, images, rows, columns):
    half = images * 900
    sizes = (2 ** (torch.rand(half) * largest) - 1) * (torch.rand(half) < 0.7)
    values, misses = (
        (sizes * torch.randn(half).sign()).int(),
        sizes.roll(1).clamp(max=1 << 23).int(),
    )
    sheet = torch.cat([values, misses, torch.zeros(SLACK, dtype=torch.int32)])
    offsets = torch.randint(-100, 100, (NEIGHBOURS,), dtype=torch.int32)
    return Sites(
        sheet, 100, images, rows, columns, 900, 70, offsets, half, 9, values[:images].abs(), 256, 2
    )


def weights(size, widths):
    shapes = (widths[0], FEATURES), widths[::-1], (3, widths[1])
    return [(size * torch.randn(shape)).requires_grad_() for shape in shapes]


@pytest.mark.parametrize("widths", [(16, 16), (48, 32), (128, 128)])
@pytest.mark.parametrize(("largest", "size"), [(3, 0.05), (12, 0.05), (28, 0.05), (28, 20)])
def test_every_processor_gives_the_references_bits(
    instruction_set, monkeypatch, widths, largest, size
):
    """The largest weights make sums wrap around."""
    groups = [sites(largest, *shape) for shape in ((2, 9, 61), (1, 1, 1), (2, 0, 4), (3, 2, 16))]
    (layers,) = integer_layers(weights(size, widths))
    launchers("reference").odds(groups, layers, right := torch.empty(4, 1195, dtype=torch.int32))
    for threads, vnni in (1, False), (3, native.has_vnni()):
        torch.set_num_threads(threads)
        monkeypatch.setattr("segtool.ops.cpu.odds.has_vnni", lambda vnni=vnni: vnni)
        assert torch.equal(odds(groups, layers), right)


@pytest.mark.parametrize("widths", [(16, 16), (48, 32)])
def test_the_gradient_foretells_how_the_integers_change(fused_backend, widths):
    groups, given = [sites(8, 4, 9, 61), sites(8, 1, 3, 5)], weights(0.04, widths)
    seed = torch.rand(3, 2211)

    def value(given):
        (layers,) = integer_layers(given)
        return (with_gradient(odds(groups, layers), groups, layers, *given) * seed).sum()

    for i, grad in enumerate(torch.autograd.grad(value(given), given)):
        step = 0.004 * grad.sign() * (torch.rand_like(grad) < 0.3)
        up, down = (
            value([w + way * step if j == i else w for j, w in enumerate(given)]) for way in (1, -1)
        )
        assert (up - down).item() / 2 == pytest.approx((grad * step).sum().item(), rel=0.05)
