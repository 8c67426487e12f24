"""How many floating-point operations one call of a torch op does, where that is known."""

import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from segtool.ops.records import OPS
from segtool.stopwatch import tensors_in

aten = torch.ops.aten
# Besides those that torch tags as pointwise or as reductions, these pass over their tensors once.
_ONE_PASS = re.compile(
    r"""_*(native_|cudnn_|fused_|adaptive_|unsafe_|safe_|new_)?(
        (batch|layer|group|rms)_norm|weight_norm_interface|(log_)?softmax|dropout|bernoulli
        |(max|avg)_(un)?pool\dd|upsample_\w+|(constant|reflection|replication)_pad\w+
        |pixel_(un)?shuffle|channel_shuffle|im2col|col2im|unfold|grid_sampler_\dd
        |copy|to_copy|cat|stack|flip|roll|repeat|tri[lu]|slice|select|view|lift_fresh|as_strided
        |index|gather|scatter|masked_\w+|embedding|nonzero|cum(sum|prod)|local_scalar_dense
        |zeros?|ones|full|fill|arange|linspace|eye|scalar_tensor|rand[n]?|randint|normal|uniform
        |glu|prelu|rrelu|hard(swish|sigmoid|tanh)|leaky_relu|elu|gelu|silu|mish|softplus|log_sigmoid
        |threshold|(nll|mse|huber|smooth_l1)_loss(2d)?|binary_cross_entropy
    )(_\w*)?""",
    re.VERBOSE,
)


def flops_of(op: Any, args: tuple[Any, ...], result: Any) -> int | None:
    from torch.utils.flop_counter import flop_registry  # Slow to import.

    name = op.name().partition(".")[0]
    if multiplies := _MULTIPLIES.get(name.partition("::")[2]):
        return 2 * multiplies(*args)
    if formula := flop_registry.get(_ALIKE.get(op.overloadpacket, op.overloadpacket)):
        return int(formula(*args, out_val=result))
    home, _, short = name.partition("::")
    tagged = any(tag.name in ("pointwise", "reduction") for tag in op.tags)
    if tagged or home == "segtool" or (home == "aten" and _ONE_PASS.fullmatch(short)):
        sources = [] if reads_by_index(op) else tensors_in(args)
        return max((t.numel() for t in sources + tensors_in(result)), default=0)
    return None


def reads_by_index(op: Any) -> bool:
    """Whether it reads only as much of its first tensor as it writes."""
    return op.overloadpacket in (aten.embedding, aten.index, aten.index_select, aten.gather)


def _lstm(x: Tensor, from_input: Tensor, from_state: Tensor, *_: Any) -> int:
    return x.shape[:-1].numel() * (from_input.numel() + from_state.numel())


def _convolution_backward(grad: Tensor, x: Tensor, weight: Tensor, *rest: Any) -> int:
    transposed, wanted = rest[4], rest[-1]
    return (x if transposed else grad)[:, 0].numel() * weight.numel() * sum(wanted[:2])


# What torch's own counter lacks. It also forgets a convolution's groups in the backward pass.
_MULTIPLIES: dict[str, Callable[..., int]] = {
    **{name: count for op in OPS.values() for name, count in op.multiplies.items()},
    **dict.fromkeys(["mv", "dot"], lambda a, _: a.numel()),
    "addmv": lambda _, a, *rest: a.numel(),
    "convolution_backward": _convolution_backward,
    "mkldnn_rnn_layer": _lstm,
    "mkldnn_rnn_layer_backward": lambda *args: 2 * _lstm(*args),
}
_ALIKE = {
    aten._scaled_dot_product_flash_attention_for_cpu: aten._scaled_dot_product_flash_attention,
    aten._scaled_dot_product_flash_attention_for_cpu_backward: (
        aten._scaled_dot_product_flash_attention_backward
    ),
    aten.addbmm: aten.baddbmm,
}
