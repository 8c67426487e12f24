import numpy as np
import pytest
import torch

from segtool.config.fitted import DType
from segtool.images.values.conversion import Channels, Conversion, Pass
from segtool.images.values.levels import Range
from segtool.images.values.tensors import entered, left

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


@pytest.mark.parametrize("dtype", DType.__args__)
def test_every_type_enters_as_in_training_and_comes_back_as_it_was(dtype):
    """With values beyond the headroom, in memory that is read-only and runs backwards."""
    pixels = np.random.default_rng(0).integers(0, 128, (5, 7, 3)).astype(dtype)[::-1]
    pixels.flags.writeable, source = False, Channels(1, 3, Range(16, 48))
    passes = tuple(Pass(each, each) for each in (Channels(0, 1, Range(0, 1)), source))
    conversion = Conversion(passes=passes, dtype=dtype, colour=False, headroom=1)
    x = entered(conversion, pixels, source, DEVICE)
    assert np.array_equal(x[0].permute(1, 2, 0).cpu(), conversion.enter(pixels, source))
    back = left(conversion, x, pixels, passes[1])
    assert x.max() == 2 and back.dtype == dtype and np.array_equal(back, pixels[..., 1:])


@pytest.mark.parametrize("dtype", [name for name in DType.__args__ if "int" in name])
def test_integers_saturate(dtype):
    trip = Pass(*[Channels(0, 1, Range(0, 1))] * 2)
    conversion = Conversion(passes=(trip,), dtype=dtype, colour=False, headroom=0)
    output = torch.tensor([-1e30, 2.5, 1e30], device=DEVICE).view(1, 1, 1, 3)
    found = left(conversion, output, np.zeros((1, 3, 1), dtype), trip)
    low, middle, high = found.ravel().tolist()
    assert (low, middle) == (np.iinfo(dtype).min, 2) and 0 <= np.iinfo(dtype).max - high <= 2048
