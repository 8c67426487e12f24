"""How much a codec may lose."""

import math
from typing import NamedTuple

from segtool.errors import UsageError

_LOWEST, _HIGHEST = 10, 100


class Aim(NamedTuple):
    """With neither, nothing."""

    psnr: float | None = None
    max_error: float | None = None

    def check(self) -> None:
        if None not in self:
            raise UsageError("give --psnr or --max-error, not both")
        if self.psnr is not None and not _LOWEST <= self.psnr < _HIGHEST:
            raise UsageError(
                f"--psnr must be from {_LOWEST} to under {_HIGHEST} dB, not {self.psnr:g}"
            )
        if self.max_error is not None and not 0 <= self.max_error < math.inf:
            raise UsageError(f"--max-error must be a number from 0 up, not {self.max_error:g}")
