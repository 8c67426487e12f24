"""The launcher for the optimiser's step. Tensors are float32 and contiguous."""

from torch import Tensor

from segtool.ops.arguments import Moments, Rates
from segtool.ops.cpu.native import kernels


def soap_step(
    parameters: list[Tensor], grads: list[Tensor], moments: list[Moments], rates: Rates
) -> None:
    kernels().soap_step(parameters, grads, moments, rates)
