"""The check that each CUDA kernel meets before it is trusted, here on Triton's interpreter."""

import pytest
import torch
from conftest import HALVES

from segtool import ops
from segtool.errors import SegtoolError
from segtool.ops import pauses
from segtool.ops.geometry import halving
from segtool.ops.records import launchers
from segtool.ops.similarity import similarity

first_use = pytest.importorskip("segtool.ops.cuda.first_use")
reference = launchers("reference")
TARGET = "cuda" if torch.cuda.is_available() else "interpreter"


@pytest.fixture(autouse=True)
def checked_on_the_cpu(monkeypatch):
    monkeypatch.setattr(first_use, "CHECKED_DEVICES", {"cpu", "cuda"})


@pytest.mark.parametrize("device", [TARGET], indirect=True)
@pytest.mark.parametrize(
    ("dtype", "layout"),
    [(torch.float32, torch.contiguous_format), (torch.bfloat16, torch.channels_last)],
)
def test_every_right_kernel_passes(device, dtype, layout, monkeypatch):
    monkeypatch.setattr(first_use, "_passed", set())
    compare, met = first_use._compare, set()
    monkeypatch.setattr(first_use, "_compare", lambda f, *a: (met.add(f.__name__), compare(f, *a)))
    weight = torch.randn(11, 11, 3, 3, device=device).requires_grad_()
    x = torch.randn(1, 11, 37, 43, dtype=dtype, device=device).to(memory_format=layout)
    state, norm = torch.get_rng_state(), torch.nn.BatchNorm2d(11, device=device)
    y = ops.max_unpool2d(*ops.max_pool2d(x.requires_grad_(), 3, 2, 1))
    y = ops.upsample_nearest2d(ops.avg_pool2d(y, 3, 2, 1), 2)
    y = ops.batch_norm_relu_pool2d(ops.batch_norm2d(y, norm), norm)[0]
    y = ops.upsample_bilinear2d(ops.relu_pool2d(y)[0], 3, (13, 17))
    similarity(y.detach().float(), y.detach().float(), (7, 5))
    with torch.autocast(device, HALVES[-1]):
        y = ops.conv2d(y if dtype in HALVES else y.float(), weight, weight[0, :, 0, 0], True)
        y = ops.unpool_conv2d(*ops.conv_pool2d(y, weight), weight, skip=y, rectified=True)
    y.sum().backward()
    assert len(met) == 17 and torch.equal(state, torch.get_rng_state())


def test_a_wrong_kernel_is_stopped_every_time_and_never_sees_real_data():
    sizes = []

    def avg_pool(g, big, small, count_padding):
        sizes.append(big.shape[2:])
        reference.avg_pool(g, big, small, not count_padding)

    launch = first_use.checked(avg_pool, reference.avg_pool, pools=True)
    g = halving(99, 99)._replace(ph=1, pw=1)
    x, before = torch.ones(1, 4, 99, 99), pauses.paused_seconds()
    for _ in range(2):
        with pytest.raises(SegtoolError, match="avg_pool kernel gives a wrong result on cpu"):
            launch(g, x, g.new_small(x), True)
    assert sizes == [(5, 5)] * 2 and pauses.paused_seconds() > before


def test_a_pause_within_a_pause_counts_once(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(pauses.time, "perf_counter", lambda: now[0])
    start = pauses.working_seconds()
    with pauses.pause():
        now[0] += 1
        with pauses.pause():
            now[0] += 2
    now[0] += 4
    assert pauses.working_seconds() - start == pytest.approx(4)
