"""How the CPU kernels share their work, which shows without the cores to run it on."""

from pathlib import Path

import pytest
import torch

from segtool import ops
from segtool.ops.cpu.native import kernels


def census(threads, side, channels):
    torch.set_num_threads(threads)
    x, weight = torch.randn(8, channels, side, side), torch.randn(channels, channels, 3, 3)
    kernels().take_census()
    out = ops.conv2d(x, weight.requires_grad_())
    forward = kernels().take_census()
    out.sum().backward()
    return forward, kernels().take_census()


def test_a_deep_layer_with_few_pixels_has_work_for_many_threads():
    for taken in census(16, 4, 256):
        assert taken["tasks"] >= taken["threads"] == 16
        assert taken["scratch_bytes"] < 20e6


def test_a_tiny_layer_wakes_no_thread():
    assert [taken["shared_seconds"] for taken in census(16, 4, 8)] == [0, 0]


@pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="lists threads as Linux does")
def test_layers_that_take_fewer_threads_do_not_end_the_others():
    def alive():
        for side in 32, 16, 32:
            census(8, side, 8)
        return {path.name for path in Path("/proc/self/task").iterdir()}

    assert alive() >= alive()
