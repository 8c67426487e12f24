"""What the ops promise beyond their values: layouts, torch's machinery, and refusals."""

import subprocess
import sys
from unittest.mock import patch

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

from segtool import ops
from segtool.errors import SegtoolError
from segtool.ops import records
from segtool.ops.cpu import native
from segtool.ops.geometry import pooling

LAYOUTS = [torch.contiguous_format, torch.channels_last]
OPS = {
    "max_pool": lambda x: ops.max_pool2d(x, 3, 2, 1, True)[0],
    "max_unpool": lambda x: ops.max_unpool2d(*ops.max_pool2d(x, 2, ceil_mode=True)),
    "overlapping_unpool": lambda x: ops.max_unpool2d(*ops.max_pool2d(x, 3, 1)),
    "avg_pool": lambda x: ops.avg_pool2d(x, (3, 2), 2, 1, True, False),
    "upsample": lambda x: ops.upsample_nearest2d(x, (2, 3)),
}
each_op = pytest.mark.parametrize("op", OPS.values(), ids=OPS)


@each_op
def test_first_and_second_gradients(op):
    x = torch.randn(1, 2, 5, 6, dtype=torch.float64, requires_grad=True)
    assert gradcheck(op, x)
    assert gradgradcheck(op, x)


@each_op
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_and_dtype_are_kept_even_under_autocast(device, op, layout):
    x = torch.randn(2, 3, 8, 9, device=device).contiguous(memory_format=layout)
    with torch.autocast(device, torch.bfloat16):
        out = op(x[..., 1:, 1:])
    assert out.dtype == torch.float32
    assert out.is_contiguous(memory_format=layout)
    assert torch.equal(out, op(x[..., 1:, 1:].contiguous()))


@each_op
def test_unbatched_strided_and_empty_inputs(device, op):
    x = torch.randn(3, 12, 10, device=device).transpose(1, 2)[:, ::2]
    assert torch.equal(op(x), op(x.contiguous()[None])[0])
    assert op(x[None][:0]).shape == (0, *op(x).shape)


@pytest.mark.parametrize("channels_last", [0, 1])
def test_opcheck(channels_last):
    g = pooling("", (7, 6), (3, 3, 2, 2, 1, 1), True, channels_last)
    big = g.dense(torch.randn(2, 3, 7, 6)).requires_grad_()
    small, packed = torch.ops.segtool.max_pool(big.detach(), list(g))
    small.requires_grad_()
    blocks = [channels_last, 8, 8, 4, 4, 2, 2, 2, 2, 0, 0]
    for name, arguments in {
        "max_pool": (big, list(g)),
        "scatter": (small, list(g), packed, True),
        "gather": (big, list(g), packed, False),
        "avg_pool": (big, list(g), True),
        "avg_pool_backward": (small, list(g), False),
        "upsample": (small, blocks),
        "upsample_backward": (torch.randn(1, 2, 8, 8, requires_grad=True), blocks),
    }.items():
        results = torch.library.opcheck(getattr(torch.ops.segtool, name).default, arguments)
        assert set(results.values()) == {"SUCCESS"}


def test_opcheck_of_the_fused_ops():
    inner, size = torch.ops.segtool, [7, 6]
    x, weight, bias = torch.randn(2, 5, *size), torch.randn(5, 5, 3, 3), torch.randn(5)
    types = torch.float32, None
    small, packed = inner._conv(x, weight, None, size, True, True, None, None, bias, True, *types)
    sized = size, torch.float32
    gates, big_gates, stats = inner._gates(small), inner._gates(x.relu()), torch.rand(4, 5)
    for name, *arguments in [
        ("_conv", x, weight, None, size, True, True, None, bias, bias, True, *types),
        ("_conv", small, weight, packed, size, False, False, x, None, None, False, *types),
        ("_bilinear", small.clone().requires_grad_(), 2, size),
        ("_bilinear_backward", x.clone().requires_grad_(), 2, [4, 3]),
        ("_bilinear_finish", small, 2, size, x, bias, bias, True),
        ("_gates", small),
        ("_conv_backward", small, x, weight, gates, None, packed, *sized, False, True, True, True),
        (
            "_conv_backward",
            x,
            small,
            weight,
            big_gates,
            packed,
            None,
            *sized,
            True,
            False,
            True,
            False,
        ),
        ("_conv_backward", x, x, weight, None, None, None, *sized, False, True, False, False),
        ("_moments", x),
        ("_finish", x, bias, bias, True, True),
        ("_finish", x, None, None, False, False),
        ("_batch_norm_backward", x, stats, small, packed, True),
        ("_batch_norm_backward", x, stats, x, None, False),
    ]:
        results = torch.library.opcheck(getattr(inner, name).default, tuple(arguments))
        assert set(results.values()) == {"SUCCESS"}


def test_torch_compile_takes_them_in_one_graph_at_any_size():
    def chain(x):
        return sum(op(x).square().sum() for op in OPS.values())

    compiled = torch.compile(chain, fullgraph=True, backend="aot_eager")
    for size in (9, 8), (12, 13):
        x = torch.randn(2, 3, *size, requires_grad=True)
        torch.testing.assert_close(*(torch.autograd.grad(f(x), x) for f in (compiled, chain)))


def test_backward_keeps_only_switches_a_32nd_the_size_of_indices():
    saved = []
    x = torch.randn(2, 8, 16, 16, requires_grad=True)
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        values, switches = ops.max_pool2d(x, 2)
        ops.upsample_nearest2d(ops.avg_pool2d(ops.max_unpool2d(values, switches), 2), 2)
    assert {tensor.data_ptr() for tensor in saved} == {switches.packed.data_ptr()}
    assert switches.nbytes * 32 == switches.to_indices().nbytes


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_outputs_large_enough_to_bypass_the_cache(instruction_set, layout, dtype):
    x = torch.randn(4, 64, 130, 128).to(dtype, memory_format=layout)
    for op in OPS["max_unpool"], lambda x: ops.max_unpool2d(*ops.max_pool2d(x, 3, 2, 1)):
        assert torch.equal(op(x), torch.cat([op(one) for one in x.split(1)]))


X = torch.zeros(1, 2, 4, 4)
VALUES, SWITCHES = ops.max_pool2d(X, 2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.max_pool2d(X, 0), "max_pool2d: kernel_size must be at least 1, got 0"),
        (lambda: ops.avg_pool2d(X, 2, (1, -1)), "avg_pool2d: stride must be at least 1"),
        (lambda: ops.max_pool2d(X, 2, 2, 2), "padding must be at most half"),
        (lambda: ops.max_pool2d(X, 5), "at least 1x1"),
        (lambda: ops.max_pool2d(X, 2, 2**40), r"at most 2\*\*24"),
        (lambda: ops.max_pool2d(X[0, 0], 2), r"\(N, C, H, W\) or \(C, H, W\), got \(4, 4\)"),
        (lambda: ops.avg_pool2d(X.long(), 2), "dtype must be .* got torch.int64"),
        (lambda: ops.upsample_nearest2d(X, 1.5), "scale must be an int"),
        (lambda: ops.max_unpool2d(X, SWITCHES), "switches' shape"),
        (lambda: ops.max_unpool2d(VALUES, SWITCHES.to("meta")), "switches' device"),
        (lambda: ops.max_unpool2d(VALUES, SWITCHES.to_indices()), "from_indices"),
        (lambda: ops.Switches.from_indices(VALUES.long(), (4, 4), 2), "its own window"),
        (lambda: ops.Switches.from_indices(VALUES.long(), (9, 9), 2), "indices are"),
        (lambda: torch.ops.segtool.max_pool(VALUES, list(SWITCHES.geometry)), "do not fit"),
        (
            lambda: ops.max_unpool2d(
                VALUES, ops.Switches(SWITCHES.packed[:, :1], SWITCHES.geometry, SWITCHES.shape)
            ),
            "do not fit",
        ),
    ],
)
def test_a_bad_argument_is_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_an_instruction_set_that_is_not_here_is_refused(monkeypatch):
    monkeypatch.setenv("SEGTOOL_ISA", "mmx")
    with pytest.raises(SegtoolError, match=r"this processor runs .*baseline"):
        native.instruction_set()


def test_missing_kernels_say_how_to_build_them():
    with (
        patch.dict(sys.modules, {"segtool.ops.cpu._kernels_baseline": None}),
        pytest.raises(SegtoolError, match="pip install"),
    ):
        native.instruction_set()


def test_without_triton_the_cpu_works_and_cuda_says_what_to_install():
    program = (
        "import sys; sys.modules['triton'] = None; import segtool, torch;"
        "print(segtool.build_model()(torch.rand(1, 3, 5, 5)).shape[-1]);"
        f"import {records.__name__} as r; r.launchers('cuda').max_pool"
    )
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.stdout == "5\n"
    assert "pip install triton" in result.stderr
