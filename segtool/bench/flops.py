"""How many floating-point operations one call of a torch op does, where that is known."""

import math
import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from segtool.ops.conv_costs import backward_multiplies, forward_multiplies
from segtool.stopwatch import tensors_in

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
    name = op.name().partition(".")[0]
    if multiplies := _MULTIPLIES.get(name.removeprefix("aten::")):
        return 2 * multiplies(*args)
    if name.startswith("aten::_scaled_dot_product"):
        return 2 * _attention(name, *args)
    home, _, short = name.partition("::")
    tagged = any(tag.name in ("pointwise", "reduction") for tag in op.tags)
    if tagged or home == "segtool" or (home == "aten" and _ONE_PASS.fullmatch(short)):
        sources = [] if reads_by_index(op) else tensors_in(args)
        return max((t.numel() for t in sources + tensors_in(result)), default=0)
    return None


def reads_by_index(op: Any) -> bool:
    """Whether it reads only as much of its first tensor as it writes."""
    aten = torch.ops.aten
    return op.overloadpacket in (aten.embedding, aten.index, aten.index_select, aten.gather)


def _product(a: Tensor, b: Tensor, *_: Any) -> int:
    return a.numel() * (b.shape[-1] if b.dim() > 1 else 1)


def _added_product(_: Tensor, a: Tensor, b: Tensor, *__: Any) -> int:
    return _product(a, b)


def _convolution(x: Tensor, weight: Tensor, _: Any, *rest: Any) -> int:
    strides, paddings, dilations, transposed = rest[:4]
    places = x.shape[2:]
    if not transposed:
        terms = (list(each) * (len(places) // len(each)) for each in (strides, paddings, dilations))
        axes = zip(places, weight.shape[2:], *terms, strict=True)
        places = torch.Size((n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, s, p, d in axes)
    return len(x) * math.prod(places) * weight.numel()


def _convolution_backward(grad: Tensor, x: Tensor, weight: Tensor, *rest: Any) -> int:
    return _convolution(x, weight, *rest) * sum(rest[-1][:2])


def _attention(name: str, *args: Any) -> int:
    """Backward works out the scores again. A causal mask, which saves up to half, is ignored."""
    backward = name.endswith("backward")
    query, key, value = args[backward : backward + 3]
    pairs, width, out = query.shape[:-1].numel() * key.shape[-2], key.shape[-1], value.shape[-1]
    return pairs * (3 * width + 2 * out if backward else width + out)


def _lstm(x: Tensor, from_input: Tensor, from_state: Tensor, *_: Any) -> int:
    return x.shape[:-1].numel() * (from_input.numel() + from_state.numel())


_MULTIPLIES: dict[str, Callable[..., int]] = {
    "segtool::_conv": forward_multiplies,
    "segtool::_conv_backward": backward_multiplies,
    "segtool::_gates": lambda out: 0,
    **dict.fromkeys(["mm", "bmm", "mv", "dot"], _product),
    **dict.fromkeys(["addmm", "baddbmm", "addbmm", "addmv"], _added_product),
    **dict.fromkeys(["convolution", "_convolution"], _convolution),
    "convolution_backward": _convolution_backward,
    "mkldnn_rnn_layer": _lstm,
    "mkldnn_rnn_layer_backward": lambda *args: 2 * _lstm(*args),
}
