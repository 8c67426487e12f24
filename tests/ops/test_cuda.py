"""What can be told from the compiled kernels, and what needs a real GPU."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from segtool import ops

blocks = pytest.importorskip("segtool.ops.cuda.blocks")
SHARED_KB = {75: 64, 80: 163, 86: 99, 89: 99, 90: 227, 120: 99}
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
UNWANTED = "TRITON_INTERPRET", "PYTHONSAFEPATH"
SHRINKING = {"_max_pool", "_gather", "_avg_pool", "_upsample_backward"}
GROWING = {"_scatter", "_avg_pool_backward", "_upsample"}
OTHERS = {"_finish", "_mark_gates", "_gate", "_bilinear", "_bilinear_backward", "_similarity"}


def compiled(script, commands):
    """The records that a script prints for each list of arguments."""
    environment = {k: v for k, v in os.environ.items() if k not in UNWANTED}

    def records(arguments):
        command = sys.executable, Path(__file__).with_name(script), *map(str, arguments)
        return [*map(json.loads, subprocess.check_output(command, env=environment).splitlines())]

    with ThreadPoolExecutor(os.cpu_count()) as threads:
        return [*threads.map(records, commands)]


def test_convolutions_fit_each_card_and_use_its_tensor_cores():
    """Triton has none on sm_75, so there they are compiled but left to cuDNN."""
    layers = ["infer forward 128>256", "forward 64>64 7x7 pool", "infer forward unpool 32>3 "]
    layers += ["train filter 32>64", "train input unpool 16>32"]
    commands = [(sm, kb, *layers[-1 if sm == 75 else 0 :]) for sm, kb in SHARED_KB.items()]
    for (sm, kb, *asked), records in zip(
        commands, compiled("compile_convs.py", commands), strict=True
    ):
        assert len(records) == len(asked)
        for record in records:
            assert record["shared"] <= kb << 10 and not record["atomics"]
            assert (record["wgmma"] > 0, record["mma"] > 0) == (sm == 90, sm not in (75, 90))
            assert record["async"] + record["wide_loads"] >= 5
            assert sm != 90 or not record["spilt"], record


def test_every_kernel_compiles_and_moves_the_big_tensor_16_bytes_at_a_time():
    for records in compiled("compile_kernels.py", [[80], [90]]):
        assert {record["kernel"] for record in records} == SHRINKING | GROWING | OTHERS
        assert sum(record["case"] == "pictures" for record in records) == 1
        for record in records:
            assert not record["atomics"]
            assert record["wide"] == (record["case"] == "huge")
            if record["case"] == "tuned":
                # A thread moves 64 bytes of the big tensor, and a few of switches.
                widths = record["loads" if record["kernel"] in SHRINKING else "stores"]
                assert widths.count(16) == 4, record
                assert sum(widths) <= 64 + 2, record


@pytest.mark.skipif(torch.cuda.is_available(), reason="the GPU has a real tensor of that size")
@pytest.mark.parametrize("device", ["interpreter"], indirect=True)
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_64_bit_offsets_under_the_interpreter(device, layout, monkeypatch):
    x = torch.randn(2, 5, 7, 9).contiguous(memory_format=layout)

    def chain():
        y = ops.max_unpool2d(
            *ops.max_pool2d(ops.max_unpool2d(*ops.max_pool2d(x, 3, 2)), 2, 2, 0, True)
        )
        return ops.upsample_nearest2d(ops.avg_pool2d(y, 2), 2)

    expected = chain()
    monkeypatch.setattr("segtool.ops.cuda.launch.NARROW_OFFSETS", 0)
    blocks._launch.cache_clear()
    assert torch.equal(chain(), expected)
    blocks._launch.cache_clear()


@needs_gpu
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_a_tensor_above_2_to_the_31_elements(layout):
    if torch.cuda.mem_get_info()[0] < 16e9:
        pytest.skip("needs 16 GB of GPU memory")
    x = torch.empty(33, 64, 1024, 1024, dtype=torch.bfloat16, device="cuda", memory_format=layout)
    assert x.normal_().numel() > 2**31
    for op in (
        lambda x: ops.max_unpool2d(*ops.max_pool2d(x, 2)),
        lambda x: ops.max_unpool2d(*ops.max_pool2d(x, 3, 2, 1)),
        lambda x: ops.upsample_nearest2d(ops.avg_pool2d(x, 2), 2),
    ):
        assert torch.equal(op(x)[-1:].cpu(), op(x[-1:].cpu()))


@needs_gpu
def test_kernels_run_on_the_current_stream():
    x = torch.zeros(8, 64, 256, 256, device="cuda")
    ops.max_pool2d(x, 2)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)
        values = ops.max_pool2d(x.fill_(1), 2)[0]
    torch.cuda.synchronize()
    assert values.min() == 1


@needs_gpu
def test_a_convolution_above_2_to_the_31_elements():
    if torch.cuda.mem_get_info()[0] < 16e9:
        pytest.skip("needs 16 GB of GPU memory")
    x = torch.zeros(65, 1024, 1024, 32, dtype=torch.float16, device="cuda").permute(0, 3, 1, 2)
    x[-1].random_(-1, 2)
    weight = torch.randint(-1, 2, (32, 32, 3, 3), device="cuda").float().requires_grad_()
    found = []
    for given in x, x[-1:]:
        with torch.autocast("cuda", torch.float16):
            out = ops.unpool_conv2d(*ops.conv_pool2d(given, weight), weight)
        found.append([out[-1].clone(), *torch.autograd.grad(out, weight, given)])
        del out
    assert x.numel() > 2**31
    (out, grad), (last, its_grad) = found
    assert torch.equal(out, last) and (grad - its_grad).norm() < 1e-4 * its_grad.norm()
