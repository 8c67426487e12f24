"""A fixed BatchNorm, ReLU and pooling in one pass over a channels_last tensor, and ReLU's gates.

A BatchNorm in training is left to cuDNN, which is faster.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from segtool.ops.arguments import GATES_PER_WORD, Finish
from segtool.ops.cuda.blocks import over_windows
from segtool.ops.cuda.max_pool import best_of_four
from segtool.ops.cuda.rows import over_rows, row_site
from segtool.ops.cuda.switches import store_switches
from segtool.ops.cuda.windows import load_big, store_big, store_small, tap, widen, window_site
from segtool.ops.geometry import halving

_WORD = tl.constexpr(GATES_PER_WORD)
_WORDS_PER_BLOCK = 128


def scale_and_finish(x: Tensor, finish: Finish) -> None:
    assert finish.skip is None and finish.gate is None  # Only a fused convolution has these.
    over_windows(halving(x.shape[2], x.shape[3]), x)(
        _finish, x, finish.scale, finish.shift, finish.out, finish.switches, RELU=finish.relu
    )


def mark_gates(out: Tensor, gates: Tensor) -> None:
    _over_words(_mark_gates, gates, out)


def gate_and_sum(grad: Tensor, gates: Tensor | None, gated: Tensor, sums: Tensor | None) -> None:
    if gates is not None:
        _over_words(_gate, gates, grad, gated)
    if sums is not None:
        torch.sum(grad if gates is None else gated, (0, 2, 3), dtype=sums.dtype, out=sums)


def _over_words(kernel: triton.JITFunction, gates: Tensor, *images: Tensor) -> None:
    """Nothing here depends on rows, so each picture is one."""
    batch, height, width, words = gates.shape
    launch = over_rows((batch, words, 1, height * width), (), _WORDS_PER_BLOCK)
    launch(kernel, gates, *images, VALUES=images[0].shape[1])


@triton.jit
def _finish(
    x: tl.tensor,
    scale: tl.tensor,
    shift: tl.tensor,
    out: tl.tensor,
    switches: tl.tensor,
    size: tl.tuple,
    P: tl.constexpr,
    RELU: tl.constexpr,
) -> None:
    window = window_site(size, P)
    channel, real = window[3], window[3] < P.channels
    four = ()  # type: tl.tuple
    for position in tl.static_range(4):
        pixel = tap(window, position, size, P)
        value = load_big(x, pixel, size, P)
        if scale is not None:
            value *= widen(tl.load(scale + channel, real, other=0))
            value += widen(tl.load(shift + channel, real, other=0))
        if RELU:
            value = tl.where(value < 0, 0, value)
        if switches is None:
            store_big(out, pixel, value, size, P, False)
        four = four + (value,)  # noqa: RUF005  (Triton has no starred expressions.)
    if switches is not None:
        best, chosen = best_of_four(four, window, size, P)
        store_small(out, window, best, size, P, False)
        store_switches(switches, window, chosen, size, P)


@triton.jit
def _words(size: tl.tuple, C: tl.constexpr, BLOCK: tl.constexpr, VALUES: tl.constexpr) -> tl.tuple:
    """Where this program's words are, and the values that their bits stand for."""
    picture, _, x, word, at, inside = row_site(size, C, BLOCK)
    channel = word[:, None] * _WORD + tl.arange(0, _WORD)[None, :]
    values = (picture * size[1] + x)[:, None] * VALUES + channel
    return at, inside, values, inside[:, None] & (channel < VALUES)


@triton.jit
def _mark_gates(
    gates: tl.tensor,
    out: tl.tensor,
    size: tl.tuple,
    C: tl.constexpr,
    BLOCK: tl.constexpr,
    VALUES: tl.constexpr,
) -> None:
    at, inside, values, real = _words(size, C, BLOCK, VALUES)
    bits = (widen(tl.load(out + values, real, other=0)) != 0).to(tl.int32)
    tl.store(gates + at, tl.sum(bits << tl.arange(0, _WORD)[None, :], 1).to(tl.int16), inside)


@triton.jit
def _gate(
    gates: tl.tensor,
    grad: tl.tensor,
    gated: tl.tensor,
    size: tl.tuple,
    C: tl.constexpr,
    BLOCK: tl.constexpr,
    VALUES: tl.constexpr,
) -> None:
    at, inside, values, real = _words(size, C, BLOCK, VALUES)
    bits = tl.load(gates + at, inside).to(tl.int32)[:, None] >> tl.arange(0, _WORD)[None, :]
    value = tl.load(grad + values, real)
    tl.store(gated + values, tl.where(bits & 1 == 1, value, tl.zeros_like(value)), real)
