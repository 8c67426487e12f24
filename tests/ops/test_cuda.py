"""What can be told from the compiled kernels, and what needs a real GPU."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from pictures import random_model

from segtool import ops
from segtool.data.batches import Batch
from segtool.tasks import task_of
from segtool.training.optimizer import Optimizer

launch = pytest.importorskip("segtool.ops.cuda.launch")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
UNWANTED = "TRITON_INTERPRET", "PYTHONSAFEPATH"
SHRINKING = {"_max_pool", "_gather", "_avg_pool", "_upsample_backward"}
GROWING = {"_scatter", "_avg_pool_backward", "_upsample"}
NORM = {"_moments", "_finish", "_gradient_sums", "_input_gradient"}


def test_every_kernel_compiles_and_moves_the_big_tensor_16_bytes_at_a_time():
    environment = {k: v for k, v in os.environ.items() if k not in UNWANTED}
    script = Path(__file__).with_name("compile_kernels.py")
    compilers = [
        subprocess.Popen([sys.executable, script, sm], env=environment, stdout=subprocess.PIPE)
        for sm in ("80", "90")
    ]
    for compiler in compilers:
        records = [json.loads(line) for line in compiler.communicate()[0].splitlines()]
        assert compiler.returncode == 0
        assert {record["kernel"] for record in records} == SHRINKING | GROWING | NORM
        assert sum(record["case"] == "pictures" for record in records) == 1
        for record in records:
            assert not record["atomics"]
            assert record["wide"] == (record["case"] == "huge")
            if record["case"] == "tuned":
                # A thread moves 128 bytes of the big tensor, and a few of switches.
                widths = record["loads" if record["kernel"] in SHRINKING else "stores"]
                assert widths.count(16) == 8, record
                assert sum(widths) <= 128 + 4, record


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
    monkeypatch.setattr("segtool.ops.cuda.launch._NARROW_OFFSETS", 0)
    launch._launch.cache_clear()
    assert torch.equal(chain(), expected)
    launch._launch.cache_clear()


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
@pytest.mark.parametrize("preset", ["default", "segnet-basic"])
def test_a_training_step_never_waits_for_the_gpu(preset):
    model = random_model(preset).cuda().train()
    optimizer, x = Optimizer(model.parameters(), True), torch.rand(2, 3, 32, 32, device="cuda")
    try:
        for number in range(1, 12):
            with torch.autocast("cuda", torch.bfloat16):
                total = task_of(model.config).loss(model, Batch(x, x, None, None)).objective
            total.backward()
            optimizer.step(number, 1e-3)
            torch.cuda.set_sync_debug_mode("error")  # The first step may: it sets libraries up.
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert total.isfinite()
