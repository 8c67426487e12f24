"""Whose measured noise is worth learning from.

The built-in model has met real kinds of noise, and a simulation is a simpler one. That helps only
where the built-in model leaves in part of what was measured.
"""

from statistics import fmean, median

from segtool.tasks.self_denoise.fitting import Denoise, Measurements

# Of the measured sigma: the most that the built-in model may remove. Independent noise is simulated
# best. In a compressed file, the measurement misses most of the damage.
_INDEPENDENT, _CORRELATED, _COMPRESSED = 1.3, 1.0, 0.55
# Where it typically removes less than this, what was measured is the texture of clean pictures.
_CLEAN, _JUDGED = 0.3, 15
_GRAIN = 2 / 255  # The weakest noise in bytes that is worth removing.


class Trust:
    def __init__(self, planes: list[Measurements], ready_made: Denoise) -> None:
        self.ready_made, sample = ready_made, planes[:_JUDGED]
        self._looks_clean = median(self._removed(each, 0) for each in sample) < _CLEAN
        self.simulated = fmean(self.simulates(each, 0) for each in sample)
        """The share of a sample of the planes."""

    def simulates(self, measured: Measurements, number: int) -> bool:
        """Otherwise the model is to keep giving the built-in one's result for that picture."""
        noise, removed = measured.noise(number), self._removed(measured, number)
        if noise.sigma < _GRAIN:  # The built-in model cannot judge what it takes for grain.
            return not measured.in_bytes
        if noise.independent:
            return removed < _INDEPENDENT
        return not self._looks_clean and removed < (
            _COMPRESSED if measured.is_lossy else _CORRELATED
        )

    def _removed(self, measured: Measurements, number: int) -> float:
        return measured.removed(number, self.ready_made) / (measured.noise(number).typical + 1e-9)
