"""Each fused convolution of the presets on a GPU, beside cuDNN's bare convolution of that shape."""

import multiprocessing
import os
import sys
from functools import partial
from pathlib import Path

import torch
from torch.nn import functional as F
from torch.nn.grad import conv2d_input, conv2d_weight

from segtool.ops.derived import fixed_weights

sys.path.append(str(Path(__file__).parents[1] / "tests" / "ops"))
from preset_layers import layers

REPEATS = 10


def microseconds(run):
    with fixed_weights({}), torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.synchronize()
        run()
        (graph := torch.cuda.CUDAGraph()).capture_begin()
        for _ in range(REPEATS):
            run()
        graph.capture_end()
        start, end = torch.cuda.Event(True), torch.cuda.Event(True)
        graph.replay(), start.record(), graph.replay(), end.record(), end.synchronize()
    return 1000 * start.elapsed_time(end) / REPEATS


def cudnn(layer):
    c = layer.conv()
    shapes = [(c.batch, channels, c.height, c.width) for channels in (c.inputs, c.outputs)]
    x, out, weight = (
        torch.randn(shape, device="cuda", dtype=c.dtype).to(memory_format=torch.channels_last)
        for shape in [*shapes, (c.outputs, c.inputs, c.kernel, c.kernel)]
    )
    ways = {
        "forward": partial(F.conv2d, x, weight),
        "input": partial(conv2d_input, x.shape, weight, out),
        "filter": partial(conv2d_weight, x, weight.shape, out),
    }
    return partial(ways[layer.way], padding=c.kernel // 2)


def compile_kernels(layer):
    layer.launcher("cuda")()


if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(min(12, os.cpu_count())) as pool:
        pool.map(compile_kernels, layers(), 1)
    print(f"{'':44}{'side':>6}{'us':>7}{'cuDNN':>7}")
    for layer in layers():
        times = map(microseconds, (layer.launcher("cuda"), cudnn(layer)))
        print(f"{layer!s:44}{layer.conv().height:6}" + "".join(f"{t:7.0f}" for t in times))
