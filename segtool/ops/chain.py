"""A whole encoder-decoder of fused convolutions as one autograd node.

On a small batch, a node for each layer takes as long as the kernels do. And as no caller sees what
lies between the layers, a ReLU's gates and a skip's gradient go into the kernels themselves.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from segtool.ops.arguments import Conv, Finish
from segtool.ops.derived import current_store, fixed_weights
from segtool.ops.fused_conv import launch_backward
from segtool.ops.geometry import as_channels_last, halving, new_image
from segtool.ops.records import backend_of


class Link(NamedTuple):
    """An `unpool` undoes the last `pool` that is still open, and a `skip` adds that one's input."""

    weight: Tensor
    bias: Tensor | None
    relu: bool
    ties: bool
    pool: bool
    unpool: bool
    skip: bool


def conv_chain(x: Tensor, links: list[Link], plus: Tensor | None, dtype: torch.dtype) -> Tensor:
    """The links must fit `x`, `plus` and each other, and the last must have no ReLU or pool.

    What lies between them is of that `dtype`, and the result is of `x`'s.
    """
    if plus is not None and links[-1].skip:
        return plus + conv_chain(x, links, None, dtype)
    return _Chain.apply(links, x, plus, dtype, *(tensor for link in links for tensor in link[:2]))


class _Chain(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, links: list[Link], x: Tensor, plus: Tensor | None, dtype: torch.dtype, *__: Any
    ) -> Tensor:
        launch, x, result = backend_of(x), as_channels_last(x), x.dtype
        bridges: list[tuple[Tensor, Tensor]] = []
        saved: list[Tensor | None] = []
        ctx.links, ctx.convs, ctx.store = links, [], current_store()
        for link in links:
            source, switches = bridges.pop() if link.unpool else (x, None)
            skip = source if link.skip else None
            if plus is not None and link is links[-1]:
                skip = as_channels_last(plus)
            batch, _, height, width = source.shape
            outputs, inputs, kernel, _ = link.weight.shape
            c = Conv(batch, height, width, inputs, outputs, kernel, False, dtype)
            if link.pool:
                g = halving(height, width)
                out = new_image(x, outputs, g.out_height, g.out_width, 1, dtype)
                bridges.append((x, switches := g.new_switches(out)))
            else:
                out = new_image(
                    x, outputs, height, width, 1, result if link is links[-1] else dtype
                )
            finish = Finish(out, skip, None, link.bias, link.relu, switches if link.pool else None)
            if link.unpool:
                launch.sparse_conv(c, x, switches, link.weight, finish)
            else:
                launch.dense_conv(c, x, link.weight, finish, link.ties)
            ctx.convs.append(c)
            saved += x, switches
            x = out
        ctx.save_for_backward(*saved)
        return x

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, whole: Tensor) -> tuple[Tensor | None, ...]:
        launch, links, saved = backend_of(whole), ctx.links, ctx.saved_tensors
        grad: Any = as_channels_last(whole)
        skipped: list[Tensor | None] = []
        grads: list[Tensor | None] = []
        for i in reversed(range(len(links))):
            link, x, switches = links[i], as_channels_last(saved[2 * i]), saved[2 * i + 1]
            grad_weight, grad_bias = torch.empty_like(link.weight), None
            if link.bias is not None:
                launch.gate_and_sum(grad, None, grad, grad_bias := torch.empty_like(link.bias))
            if link.unpool:
                skipped.append(grad if link.skip else None)
            skip = skipped.pop() if link.pool else None
            gate = x if i and links[i - 1].relu else None
            wants_x = i > 0 or ctx.needs_input_grad[1]
            finish = Finish(torch.empty_like(x), skip, gate=gate) if wants_x else None
            unpool, pool = (switches, None) if link.unpool else (None, switches)
            with fixed_weights(ctx.store):  # A GPU's backward pass has a thread of its own.
                c = ctx.convs[i]
                launch_backward(c, x, link.weight, unpool, pool, grad, finish, grad_weight)
            grad = finish and finish.out
            grads += grad_bias, grad_weight
        return None, grad, whole if ctx.needs_input_grad[2] else None, None, *reversed(grads)
