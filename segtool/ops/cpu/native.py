"""Loading the compiled kernels for this processor."""

import importlib
import os
from functools import cache
from pathlib import Path
from types import ModuleType

from segtool.errors import SegtoolError


def instruction_sets() -> list[str]:
    """What this processor can run, fastest first."""
    return list(_module("baseline").instruction_sets())


def instruction_set() -> str:
    available = instruction_sets()
    name = os.environ.get("SEGTOOL_ISA", "").lower() or available[0]
    if name not in available:
        raise SegtoolError(f"SEGTOOL_ISA is {name!r}; this processor runs {', '.join(available)}")
    return name


@cache
def kernels() -> ModuleType:
    return _module(instruction_set())


def has_vnni() -> bool:
    """`SEGTOOL_VNNI=0` times what a processor without it would run. Results are the same."""
    return _has_vnni(kernels())


@cache
def _has_vnni(module: ModuleType) -> bool:
    return bool(module.has_vnni()) and os.environ.get("SEGTOOL_VNNI") != "0"


def _module(name: str) -> ModuleType:
    try:
        return importlib.import_module(f"segtool.ops.cpu._kernels_{name}")
    except ImportError as error:
        package = Path(__file__).parents[2]
        raise SegtoolError(
            f"segtool's CPU kernels are not built in {package} ({error}). If you have installed "
            "it, start Python outside its source folder. If not, run `pip install .` or "
            "`make install` there, with GCC 12 or Clang 16, or newer"
        ) from error
