"""One set of op tests runs on every target: each instruction set, and CUDA or its interpreter."""

import os
from contextlib import contextmanager
from importlib.util import find_spec

import pytest
import torch

from segtool.ops import registry
from segtool.ops.cpu import native

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # Read when the kernels are first imported.

INSTRUCTION_SETS = native.instruction_sets()
TRITON = ["cuda" if torch.cuda.is_available() else "interpreter"] if find_spec("triton") else []


@contextmanager
def running_on(target):
    with pytest.MonkeyPatch.context() as patch:
        if target in INSTRUCTION_SETS:
            patch.setenv("SEGTOOL_ISA", target)
        elif target == "interpreter":
            patch.setitem(registry.BACKENDS, "cpu", "cuda")
            # The interpreter's time goes by the number of programs, so it gets larger blocks.
            patch.setattr("segtool.ops.cuda.launch._BLOCK_BYTES", 1 << 16)
        native.kernels.cache_clear()
        yield "cuda" if target == "cuda" else "cpu"
    native.kernels.cache_clear()


@pytest.fixture(params=INSTRUCTION_SETS + TRITON)
def device(request):
    with running_on(request.param) as name:
        yield name


@pytest.fixture(params=INSTRUCTION_SETS)
def instruction_set(request):
    with running_on(request.param):
        yield request.param
