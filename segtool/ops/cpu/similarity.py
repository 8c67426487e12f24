"""The launcher for SSIM. Tensors are float32, dense and channels_last."""

from torch import Tensor

from segtool.ops.cpu.native import kernels


def similarity(x: Tensor, y: Tensor, window: tuple[int, int], level: float, out: Tensor) -> None:
    kernels().similarity(x, y, *window, level, out)
