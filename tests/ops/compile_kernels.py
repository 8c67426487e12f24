"""Compiles what the real launchers ask for, for GPUs that need not be here.

A program of its own, as Triton cannot compile while TRITON_INTERPRET is set. It prints one JSON
record per kernel, with the width of its widest global load and store.
"""

import json
import re
import sys
from pathlib import Path

import pytest
import torch
from stub_driver import install
from triton import knobs
from triton.runtime.cache import _base32

from segtool.errors import SegtoolError
from segtool.ops import records
from segtool.ops.arguments import Finish
from segtool.ops.geometry import Geometry, halving, new_image, pooling

cuda = records.launchers("cuda")


def widths(ptx, instruction):
    """Bytes moved by each such instruction."""
    found = re.findall(rf"\b{instruction}\.global\S*?(?:\.v(\d))?\.[bfus](\d+)\s", ptx)
    return [int(lanes or 1) * int(bits) // 8 for lanes, bits in found]


def launcher(source, metadata):
    """Records a kernel when it is compiled, and checks what each launch hands it."""
    [ptx] = Path(knobs.cache.dir).glob(f"{_base32(metadata.hash)}/*.ptx")
    ptx, names = ptx.read_text(), source.fn.arg_names
    plan = source.constants[names.index("P"),] if "P" in names else None
    record = {
        "kernel": source.name,
        "case": CASE,
        "wide": bool(plan and plan.wide),
        "loads": widths(ptx, "ld"),
        "stores": widths(ptx, "st"),
        "atomics": bool(re.search(r"\b(atom|red)\.", ptx)),
    }
    print(json.dumps(record))

    def start(*arguments):
        given = dict(zip(names, arguments[9:], strict=True))
        assert given.get("P") == plan
        for i, size in enumerate(given["size"]):
            place = names.index("size"), i
            assert place not in source.constants
            assert size % 16 == 0 or not source.attrs.get(place)

    return start


def tensors(g: Geometry, batch, channels, dtype):
    like = torch.empty(batch, channels, 1, 1, dtype=dtype, device="meta")
    big = new_image(like, channels, g.height, g.width, g.channels_last)
    return big, g.new_small(big), g.new_switches(big)


def launch_pooling(g, batch, channels, dtype):
    big, small, switches = tensors(g, batch, channels, dtype)
    cuda.max_pool(g, big, small, switches)
    for last_wins in {True, not g.overlapping}:
        cuda.scatter(g, small, big, switches, last_wins)
        cuda.gather(g, big, small, switches, last_wins)
    cuda.avg_pool(g, big, small, False)
    cuda.avg_pool_backward(g, small, big, False)
    cuda.upsample(g, small, big)
    cuda.upsample_backward(g, big, small)


def launch_finishing(dtype):
    big, small, switches = tensors(halving(512, 512), 16, 64, dtype)
    terms = torch.empty(2, 64, device="meta")
    gates = torch.empty(16, 512, 512, 4, dtype=torch.int16, device="meta")
    cuda.scale_and_finish(big, Finish(small, relu=True, switches=switches))
    cuda.scale_and_finish(big, Finish(big, None, *terms, True))
    cuda.mark_gates(big, gates)
    cuda.gate_and_sum(big, gates, big, None)
    cuda.bilinear(small, 2, Finish(big, big, *terms, True))
    cuda.bilinear_backward(big, 2, small)
    cuda.similarity(big.float(), big.float(), (7, 7), 1.0, small.float())


install(int(sys.argv[1]), launcher)
for channels_last in 0, 1:
    CASE = "tuned"
    for dtype in torch.float32, torch.bfloat16:
        launch_pooling(halving(512, 512, channels_last), 16, 64, dtype)
    CASE = "huge"
    launch_pooling(halving(8191, 8191, channels_last), 1, 40, torch.float16)
    CASE = "general"
    window = (3, 3, 2, 2, 1, 1) if channels_last else (17, 16, 1, 3, 0, 2)
    dtype = torch.bfloat16 if channels_last else torch.float64
    launch_pooling(pooling("", (45, 60), window, True, channels_last), 1, 3, dtype)
CASE = "one pixel"  # Triton turns an argument that is 1 into a constant.
launch_pooling(halving(1, 1, 0), 1, 1, torch.float32)
CASE = "finishing"
launch_finishing(torch.bfloat16)
CASE = "pictures"
for size in (512, 768), (481, 321), (1, 1), (16, 1), (3000, 4000), (33, 16):
    big, small, switches = tensors(g := halving(*size), 1, 48, torch.float32)
    cuda.max_pool(g, big, small, switches)

install(int(sys.argv[1]), lambda *_: Path("/no/cc").read_bytes())
with pytest.raises(SegtoolError, match="needs a C compiler"):
    cuda.max_pool(g, *tensors(g, 1, 40, torch.float32))
