"""The range coder's launchers."""

from collections.abc import Sequence

from torch import Tensor

from segtool.ops.cpu.native import kernels


def write_runs(
    state: Tensor, words: Tensor, symbols: Tensor, tables: Sequence[Tensor], starts: Tensor
) -> None:
    kernels().write_runs(state, words, symbols, tables, starts)


def read_runs(
    state: Tensor, words: Tensor, symbols: Tensor, tables: Sequence[Tensor], starts: Tensor
) -> bool:
    return bool(kernels().read_runs(state, words, words.numel(), symbols, tables, starts))


def write_evenly(state: Tensor, words: Tensor, symbols: Tensor, sizes: Tensor) -> None:
    kernels().write_evenly(state, words, symbols, sizes, symbols.numel())


def read_evenly(state: Tensor, words: Tensor, symbols: Tensor, sizes: Tensor) -> bool:
    return bool(kernels().read_evenly(state, words, words.numel(), symbols, sizes, symbols.numel()))


def seal(state: Tensor, words: Tensor) -> None:
    kernels().seal(state, words)
