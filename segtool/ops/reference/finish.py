"""A scale, a shift, ReLU and pooling in one pass, and the gates that ReLU leaves."""

import torch
from torch import Tensor
from torch.nn import functional as F

from segtool.ops.arguments import GATES_PER_WORD, Finish
from segtool.ops.geometry import halving
from segtool.ops.reference.max_pool import max_pool


def scale_and_finish(x: Tensor, finish: Finish) -> None:
    x = x.float()
    x = x if finish.skip is None else x + finish.skip
    x = x if finish.scale is None else x * finish.scale[:, None, None]
    x = x if finish.shift is None else x + finish.shift[:, None, None]
    x = x.relu() if finish.relu else x
    x = x if finish.gate is None else x.masked_fill(finish.gate == 0, 0)
    if finish.switches is None:
        finish.out.copy_(x)
    else:
        best = torch.empty_like(finish.out, dtype=x.dtype)  # It is chosen before it is rounded.
        max_pool(halving(*x.shape[2:]), x, best, finish.switches)
        finish.out.copy_(best)


def mark_gates(out: Tensor, gates: Tensor) -> None:
    bits = F.pad(out.permute(0, 2, 3, 1) != 0, (0, -out.shape[1] % GATES_PER_WORD))
    gates.copy_((bits.unflatten(3, (-1, GATES_PER_WORD)) << _places(gates)).sum(4))


def behind_gates(grad: Tensor, gates: Tensor | None) -> Tensor:
    if gates is None:
        return grad
    bits = gates[..., None] >> _places(gates) & 1
    return grad.where(bits.flatten(-2)[..., : grad.shape[1]].permute(0, 3, 1, 2).bool(), 0)


def gate_and_sum(grad: Tensor, gates: Tensor | None, gated: Tensor, sums: Tensor | None) -> None:
    """The gradient behind a ReLU, if there was one, and its sum per channel."""
    grad = grad if gates is None else gated.copy_(behind_gates(grad, gates))
    if sums is not None:
        sums.copy_(grad.sum((0, 2, 3), dtype=sums.dtype))


def _places(gates: Tensor) -> Tensor:
    return torch.arange(GATES_PER_WORD, dtype=gates.dtype, device=gates.device)
