"""The Python that starts a CUDA kernel, timed on a driver that does nothing. Needs no GPU."""

import sys
from pathlib import Path
from timeit import repeat

import torch

from segtool import ops
from segtool.ops import records
from segtool.ops.geometry import halving

sys.path.append(str(Path(__file__).parents[1] / "tests" / "ops"))
from stub_driver import install

install(80, lambda source, metadata: lambda *arguments: None)
records.BACKENDS["cpu"], cuda = "cuda", records.launchers("cuda")
x = torch.empty(2, 32, 16, 16, memory_format=torch.channels_last)
g = halving(16, 16)
values, switches = g.new_small(x), g.new_switches(x)
for name, call in {
    "the launch": lambda: cuda.max_pool(g, x, values, switches),
    "ops.max_pool2d, with its checks and allocations": lambda: ops.max_pool2d(x, 2),
}.items():
    call()
    print(f"{1e3 * sorted(repeat(call, number=1000, repeat=9))[4]:5.1f} us  {name}")
