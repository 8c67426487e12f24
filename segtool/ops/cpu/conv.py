"""Launchers for the fused convolutions, and the rule that picks a method for each shape.

Images are float32, dense and channels_last. Filters are contiguous. A `transposed` filter is read
as the input gradient needs it: flipped, with inputs and outputs swapped.
"""

from typing import Literal, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.grad import conv2d_weight

from segtool.ops.cpu.batch_norm import scale_and_finish
from segtool.ops.cpu.native import address, image, kernels
from segtool.ops.cpu.pooling import gather, scatter
from segtool.ops.geometry import as_channels_last, halving

Method = Literal["direct", "few_outputs", "winograd", "winograd4", "library"]
FEW = 4


class Conv(NamedTuple):
    """`Conv` in kernels.h, less the threads. Height and width are the unpooled ones."""

    batch: int
    height: int
    width: int
    inputs: int
    outputs: int
    kernel: int
    transposed: int = 0

    def reversed(self) -> "Conv":
        """The convolution that takes this one's output gradient to its input gradient."""
        return Conv(*self[:3], self.outputs, self.inputs, self.kernel, 1 - self.transposed)

    @property
    def pixels(self) -> int:
        return self.batch * self.height * self.width

    @property
    def plan(self) -> tuple[int, ...]:
        return torch.get_num_threads(), *self


class Finish(NamedTuple):
    """What becomes of the sums: `Finish` in kernels.h."""

    out: Tensor
    bias: Tensor | None = None
    skip: Tensor | None = None
    relu: bool = False
    switches: Tensor | None = None

    @property
    def plan(self) -> tuple[int, ...]:
        before = address(self.bias), address(self.skip)
        return *before, int(self.relu), self.out.data_ptr(), address(self.switches)


def dense_method(c: Conv, ties: bool = False, pool: bool = False) -> Method:
    """The rule behind these three functions is measured by benchmarks/conv_methods.py.

    With `ties`, equal patches must give equal results, as a switch depends on them.
    """
    if c.kernel > 7:
        return "library"
    if c.inputs <= FEW:
        return "direct"
    if c.kernel == 3 and (c.outputs > FEW or pool):
        # Transforming the filter takes enough tiles to pay for, and their overhang is wasted.
        tiles = c.batch * -(-c.height // 4) * -(-c.width // 4)
        large = tiles >= 48 and 12 * tiles <= c.pixels
        return "winograd4" if large and not ties else "winograd"
    if c.outputs <= FEW and not pool:
        return "few_outputs"
    wide = c.outputs >= 24 and c.inputs <= 64 and c.width >= 48
    return "direct" if c.kernel == 7 and wide else "library"


def filter_grad_method(c: Conv) -> Method:
    method = dense_method(c)
    return "library" if method == "direct" and c.inputs > FEW else method


def is_sparse(c: Conv) -> bool:
    return c.kernel in (3, 5, 7)


def dense_multiplies(c: Conv, method: Method) -> int:
    per_16_pixels = {"winograd": 64, "winograd4": 36}.get(method, 16 * c.kernel**2)
    return c.pixels * c.inputs * c.outputs * per_16_pixels // 16


def sparse_multiplies(c: Conv, values: Tensor, skips_zeros: bool = True) -> int:
    if not is_sparse(c):
        return dense_multiplies(c, dense_method(c))
    skips_zeros &= c.kernel > 3 or c.outputs > FEW
    count = int(values.count_nonzero()) if skips_zeros else values.numel()
    return count * c.outputs * c.kernel**2


def dense_conv(c: Conv, x: Tensor, weight: Tensor, finish: Finish, ties: bool = False) -> None:
    method = dense_method(c, ties, finish.switches is not None)
    if method != "library":
        kernel = getattr(kernels(), f"{method}_conv")
        kernel(c.plan, x.data_ptr(), weight.data_ptr(), finish.plan)
        return
    convolve = F.conv_transpose2d if c.transposed else F.conv2d
    sums = as_channels_last(convolve(x, weight, padding=c.kernel // 2))
    if finish.skip is not None:
        sums += finish.skip
    scale_and_finish(sums, None, finish.bias, finish.relu, finish.out, finish.switches)


def dense_filter_grad(c: Conv, x: Tensor, grad: Tensor, grad_weight: Tensor) -> None:
    method = filter_grad_method(c)
    if method == "few_outputs" or (method == "library" and c.transposed):
        dense_filter_grad(c.reversed(), grad, x, grad_weight)
    elif method == "library":
        padding = c.kernel // 2
        grad_weight.copy_(conv2d_weight(x, grad_weight.shape, grad, padding=padding))
    else:
        kernel = getattr(kernels(), f"{method}_filter_grad")
        kernel(c.plan, x.data_ptr(), grad.data_ptr(), grad_weight.data_ptr())


def sparse_conv(c: Conv, values: Tensor, switches: Tensor, weight: Tensor, finish: Finish) -> None:
    if is_sparse(c):
        kernels().sparse_conv(c.plan, *map(address, (values, switches, weight)), finish.plan)
    else:
        dense_conv(c, _unpooled(c, values, switches), weight, finish)


def sparse_conv_backward(
    c: Conv,
    values: Tensor,
    switches: Tensor,
    weight: Tensor,
    grad: Tensor,
    grad_values: Tensor | None,
    grad_weight: Tensor | None,
    rectified: bool,
) -> None:
    if is_sparse(c):
        tensors = map(address, (values, switches, weight, grad, grad_values, grad_weight))
        kernels().sparse_conv_backward(c.plan, *tensors, rectified)
        return
    big = _unpooled(c, values, switches)
    if grad_weight is not None:
        dense_filter_grad(c, big, grad, grad_weight)
    if grad_values is not None:
        dense_conv(c.reversed(), grad, weight, Finish(big))
        gather(halving(c.height, c.width), big, grad_values, switches, False)


def mark_gates(out: Tensor, gates: Tensor) -> None:
    kernels().mark_gates(image(out), out.data_ptr(), gates.data_ptr())


def gate_and_sum(grad: Tensor, gates: Tensor | None, gated: Tensor, sums: Tensor) -> None:
    """The gradient behind a ReLU, if there was one, and its sum per channel."""
    kernels().gate_and_sum(image(grad), *map(address, (grad, gates, gated, sums)))


def _unpooled(c: Conv, values: Tensor, switches: Tensor) -> Tensor:
    g = halving(c.height, c.width)
    big = g.new_big(values)
    scatter(g, values, big, switches, True)
    return big
