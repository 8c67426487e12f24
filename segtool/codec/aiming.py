"""Finding the step at which a picture just reaches a PSNR, in few attempts."""

import math
from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

from torch import Tensor

from segtool.codec.lossy import rounded

Result = TypeVar("Result")

_FEWEST, _MOST = 0.25, 32768.0  # Steps in a range. More would overflow the integers.
_LEAST_SPARE, _AIMED_SPARE, _MOST_SPARE = 0.002, 0.09, 0.19  # dB above the target.
_ATTEMPTS = 12


class Trial(NamedTuple, Generic[Result]):
    steps: float
    error: float
    result: Result


def aimed(
    attempt: Callable[[float], Trial[Result]], allowed: float, sample: Tensor, unit: float
) -> Trial[Result] | None:
    """The coarsest attempt whose mean squared error is `allowed`. None if there is none.

    `sample` has some of the picture's coefficients, and its values are multiples of `unit`.
    """

    def expected(steps: float) -> float:
        whole = rounded(x := sample * steps)
        share = max(int(whole.count_nonzero()) / len(whole), 0.001)
        error = float(x.sub_(whole).square_().mean()) / steps**2
        # As measured: the fewer values are left, the more of them the encoder drops.
        usual_gain = 0.12 - 0.035 / share**0.7
        return _decibels(allowed, error + min(unit**2 / 12, error)) + usual_gain

    low, high, gain, best = _FEWEST, _MOST, 0.0, None
    for number in range(_ATTEMPTS):
        steps = _solved(expected, _AIMED_SPARE - gain, low, high)
        if number > 2 and best:  # The sample is no guide to this picture.
            steps = math.sqrt(low * high)
        trial = attempt(steps)
        spare = _decibels(allowed, trial.error)
        gain = spare - expected(steps)
        if spare < _LEAST_SPARE:
            low = steps * (1 if best or number < 3 else 1.1 ** (number - 2))
        else:
            high, best = steps, trial
        if _LEAST_SPARE <= spare <= _MOST_SPARE or high < low * 1.001:
            break
    return best


def _decibels(allowed: float, error: float) -> float:
    return 10 * math.log10(allowed / max(error, 1e-30 * allowed))


def _solved(rising: Callable[[float], float], value: float, low: float, high: float) -> float:
    while high > low * 1.0005:
        middle = math.sqrt(low * high)
        low, high = (low, middle) if rising(middle) > value else (middle, high)
    return high
