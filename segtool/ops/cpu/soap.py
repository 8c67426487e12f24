"""The launcher for the optimiser's step. Tensors are float32 and contiguous."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from segtool.ops.cpu.native import kernels

_PIECE = 1 << 16  # With no bases, a parameter can be shared among threads.


def soap_step(
    parameters: list[Tensor], grads: list[Tensor], moments: Sequence[Any], rates: Sequence[float]
) -> None:
    rows = []  # `Parameter` in kernels.h.
    for value, grad, (mean, square, bases, covariances) in zip(
        parameters, grads, moments, strict=True
    ):
        count, starts = value.numel(), [t.data_ptr() for t in (value, grad, mean, square)]
        if bases:
            matrices = (t.data_ptr() for t in (*bases, *covariances))
            rows.append([count, *starts, *(basis.shape[0] for basis in bases), *matrices])
            continue
        for at in range(0, count, _PIECE):
            rows.append([min(_PIECE, count - at), *(start + 4 * at for start in starts), *[0] * 9])
    table = np.array(sorted(rows, key=lambda row: -row[0]), np.int64)
    kernels().soap_step(torch.get_num_threads(), table.ctypes.data, len(table), *rates)
