"""One step of Adam for many parameters at once, each in bases of its own."""

import torch
from torch import Tensor

from segtool.ops.arguments import Moments, Rates
from segtool.ops.records import OPS, SINGLE, Backend, Op, backend_of, fuses, launchers


def soap_step(parameters: list[Tensor], moments: list[Moments], rates: Rates) -> None:
    """Changes the parameters and the moments in place."""
    grads = [p.grad.contiguous() for p in parameters if p.grad is not None]
    if len(grads) != len(moments):
        raise ValueError("soap_step: every parameter needs a gradient and moments")
    fused = fuses("soap", *parameters) and all(p.is_contiguous() for p in parameters)
    launch = backend_of(parameters[0]) if fused else launchers("reference")
    launch.soap_step(parameters, grads, moments, rates)
    torch.autograd.graph.increment_version(parameters)


OPS["soap"] = Op(
    ("soap_step",), backends=dict.fromkeys(("cpu", "cuda"), Backend(SINGLE)), checked=False
)
