"""The codec's odds. Stored codes depend on every bit of this arithmetic.

Bits after the binary point: 4 in a sheet and in a mean, 11 in a unit and in a weight, 9 in a
feature or an activation, and 8 in a logarithm. Sums of products wrap around at 32 bits.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from segtool.ops.arguments import Layers, Sites

_NEAR = 16


def odds(groups: Sequence[Sites], layers: Layers, out: Tensor) -> None:
    def product(weights: Tensor, x: Tensor) -> Tensor:
        return (weights.double() @ x.double()).long().int()  # Below 2^53, so exact.

    def rectified(sums: Tensor) -> Tensor:
        return ((sums >> 10) + 1 >> 1).clamp(0, 32767)

    (features, size, shift), weights = _seen(groups), _matrices(layers)
    first = product(weights[0], features)
    last = product(weights[2], rectified(product(weights[1], rectified(first)))) >> 11
    ratio = ((first[0] >> 11) + last[0] + 1).clamp(-32767, 32767)
    mean, limit = (ratio * (size >> 2) >> 12) + 1 >> 1, (1 << 26) >> shift
    out[0] = mean.clamp(-limit, limit) << shift
    out[1], out[2] = _unit_log2(size, shift) + last[1], last[2]
    out[3] = 8 * (out[1] + 1312 >> 6).clamp(0, 104) + (out[2] + 1792 >> 9).clamp(0, 6)


def odds_backward(groups: Sequence[Sites], layers: Layers, grad: Tensor, *grads: Tensor) -> None:
    """As if nothing were rounded or clamped."""
    features, size, shift = _seen(groups)
    x, (first, second, last) = features / 512, (w / 2048 for w in _matrices(layers))
    outer = (first @ x).relu()
    inner = (second @ outer).relu()
    grad = torch.stack([grad[0] * ((size << shift) / 1024), 2 * grad[1], grad[2]])
    inner_grad = last.T @ grad * (inner > 0)
    outer_grad = second.T @ inner_grad * (outer > 0)
    outer_grad[0] += grad[0]
    for out, a, b in zip(grads, (outer_grad, inner_grad, grad), (x, outer, inner), strict=True):
        out.copy_((a @ b.T).view_as(out))


def _matrices(layers: Layers) -> list[Tensor]:
    return [w.view(rows, -1) for w, rows in zip(layers[:3], (*layers[3:], 3), strict=True)]


def _seen(groups: Sequence[Sites]) -> list[Tensor]:
    return [torch.cat(parts, -1) for parts in zip(*map(_features, groups), strict=True)]


def _features(s: Sites) -> tuple[Tensor, Tensor, Tensor]:
    """(features, sites), and the unit that they are measured in, as a size and a shift."""

    def steps(count: int, pitch: int) -> Tensor:
        return torch.arange(count, device=s.sheet.device) * pitch

    lines = steps(s.images, s.image_pitch)[:, None] + steps(s.rows, s.row_pitch)
    at = (lines[..., None] + steps(s.columns, 1)).flatten() + s.start
    around = s.offsets[:, None] + at
    values, misses, base = s.sheet[around], s.sheet[around + s.to_misses], s.sheet[at + s.to_base]
    top = s.tops[:, None].expand(-1, s.rows * s.columns).flatten()
    total = (5 * misses[:_NEAR].sum(0) + misses.sum(0)).int()
    total = (total.clamp(max=1 << 30) + s.floor).clamp(min=256)
    shift = ((_log2(total >> 7) >> 8) - 9).clamp(min=0)
    size = total >> shift
    inverse, limit = (1 << 30) // size, size - 1

    def scaled(v: Tensor) -> Tensor:
        return (v >> shift).clamp(-limit, limit) * inverse >> 15

    def level(v: Tensor) -> Tensor:
        return (_log2(v.clamp(0, 4080) + 16) >> 1) - 1024

    def room(v: Tensor) -> Tensor:
        return (scaled(v).clamp(-1024, 4096) >> 2) - 512

    sizes = ((misses >> shift).minimum(limit >> 1) * inverse >> 14) - 512
    one, depth, zero = (torch.full_like(base, n) for n in (512, s.depth * 256 - 256, 0))
    others = [one, _unit_log2(size, shift).clamp(max=1280) >> 1, level(base), room(base)]
    others += [level(top), room(top - base), depth, zero]
    pairs = torch.stack([scaled(values), sizes], 1).flatten(0, 1)
    return torch.cat([pairs, torch.stack(others)]), size, shift


def _unit_log2(size: Tensor, shift: Tensor) -> Tensor:
    return _log2(size) + (shift - 11) * 256


def _log2(v: Tensor) -> Tensor:
    """Straight between powers of two. A float holds these numbers exactly."""
    return (v.float().view(torch.int32) >> 15) - (127 << 8)
