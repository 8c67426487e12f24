"""Times our convolution kernels against the library's: the evidence for the rule that picks one.

Each figure is the library's time over ours. A star marks where segtool.ops.cpu.conv picks ours.
"""

import torch
from torch.nn import functional as F
from torch.nn.grad import conv2d_weight

from segtool import ops
from segtool.bench.timing import race
from segtool.cli.process import prepare_process
from segtool.ops.arguments import Conv, Finish
from segtool.ops.cpu import conv
from segtool.ops.cpu.native import kernels

SHAPES = [  # Side of the 8 square pictures, inputs, outputs, kernel.
    (128, 3, 64, 3),
    (128, 3, 64, 7),
    (128, 32, 3, 3),
    (64, 8, 8, 3),
    (64, 16, 16, 3),
    (64, 16, 32, 3),
    (64, 64, 64, 3),
    (16, 512, 512, 3),
    (4, 512, 512, 3),
    (64, 64, 64, 5),
    (64, 64, 64, 7),
    (16, 64, 64, 7),
    (32, 128, 128, 7),
    (16, 256, 256, 7),
    (4, 64, 64, 7),
]


def measure(side: int, inputs: int, outputs: int, kernel: int) -> list[str]:
    c, padding = Conv(8, side, side, inputs, outputs, kernel), kernel // 2
    x, out = (
        torch.randn(8, channels, side, side).contiguous(memory_format=torch.channels_last)
        for channels in (inputs, outputs)
    )
    weight = torch.randn(outputs, inputs, kernel, kernel)
    stock_weight, grad = weight.contiguous(memory_format=torch.channels_last), weight.clone()
    values, switches = ops.max_pool2d(x, 2)
    finish, ours = Finish(torch.empty_like(out)), kernels()
    method = conv.dense_method(c, ties=True)
    method = "direct" if method == "library" else method
    larger = method == "winograd" and kernel == 3

    def forward(method: str) -> None:
        getattr(ours, f"{method}_conv")(c, x, weight, finish)

    def filter_grad() -> None:
        if method == "direct":
            ours.direct_filter_grad(c, x, out, grad)
        else:
            conv.dense_filter_grad(c, x, out, grad)

    contenders = {
        "library": lambda: F.conv2d(x, stock_weight, padding=padding),
        "dense": lambda: forward(method),
        "library grad": lambda: conv2d_weight(x, weight.shape, out, padding=padding),
        "dense grad": filter_grad,
        "sparse": lambda: conv.sparse_conv(c, values, switches.packed, weight, finish),
    } | ({"4x4": lambda: forward("winograd4")} if larger else {})
    ms = {name: timing.ms for name, timing in race(contenders, x.device, 0.5).items()}
    cells = (
        (ms["library"] / ms["dense"], conv.dense_method(c) != "library"),
        (larger and ms["library"] / ms["4x4"], conv.dense_method(c) == "winograd4"),
        (ms["library grad"] / ms["dense grad"], conv.filter_grad_method(c) != "library"),
        (ms["library"] / ms["sparse"], conv.is_sparse(c)),
    )
    return [f"{ratio:.1f}{'*' if chosen else ' '}" if ratio else "" for ratio, chosen in cells]


if __name__ == "__main__":
    prepare_process()
    row = "{:>5} {:>7} {:>8} {:>7} {:>7} {:>10} {:>12} {:>7}".format
    print(row("side", "inputs", "outputs", "kernel", "dense", "4x4 tiles", "filter grad", "sparse"))
    for shape in SHAPES:
        print(row(*shape, *measure(*shape)), flush=True)
