"""A scale, a shift, ReLU and pooling in one pass, and the gates that ReLU leaves."""

from torch import Tensor

from segtool.ops.arguments import Finish
from segtool.ops.cpu.native import kernels


def scale_and_finish(x: Tensor, finish: Finish) -> None:
    kernels().scale_and_finish(x, finish)


def mark_gates(out: Tensor, gates: Tensor) -> None:
    kernels().mark_gates(out, gates)


def gate_and_sum(grad: Tensor, gates: Tensor | None, gated: Tensor, sums: Tensor | None) -> None:
    kernels().gate_and_sum(grad, gates, gated, sums)
