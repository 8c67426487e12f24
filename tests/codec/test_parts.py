import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pictures import cells

from segtool.codec import wavelet
from segtool.codec.distribution import TABLES, bits, table_of
from segtool.codec.ranks import ranked
from segtool.codec.stream import LARGEST, Stream


@given(st.integers(1, 12), st.integers(1, 12))
def test_the_wavelet_comes_back_at_any_size_in_floats_and_in_integers(height, width):
    x = torch.rand(1, 2, height, width) * 10_000
    low, bands = wavelet.split(x)
    assert [band.shape[2:] for band in bands] == wavelet.band_sizes((height, width))
    torch.testing.assert_close(wavelet.join(low, bands), x, atol=0.05, rtol=0)
    whole = wavelet.join(low.round().long(), [band.round().long() for band in bands])
    assert (whole - x).abs().max() < 12


def written(values, odds, *bounds):
    (stream := Stream()).values(values, odds, *bounds)
    stream.check()
    return stream.finish()


@given(st.integers(0, 99), st.sampled_from([1, 3, 15, 16, 255, 1 << 22, None]))
def test_any_value_survives_any_odds(seed, top):
    rng = np.random.default_rng(seed)
    wild = (rng.choice([-1, 1], (3, 200)) * 2 ** rng.uniform(0, 22, (3, 200))).astype(np.int32)
    table = rng.integers(TABLES // 8, size=200) * 8 + rng.integers(7, size=200)
    odds = np.stack([wild[0] * 16, *wild[:2], table]).astype(np.int32)
    values, bounds = np.append(wild[1, 2:], [LARGEST, -LARGEST]).astype(np.int32), ()
    if top:
        values, bounds = rng.integers(top + 1, size=200, dtype=np.int32) - wild[2], (wild[2], top)
    stream = Stream(written(values, odds, *bounds))
    np.testing.assert_array_equal(stream.values(None, odds, *bounds), values)
    stream.check()


@pytest.mark.parametrize(
    ("spread", "mean"), [(0.25, 0.25), (1, -0.5), (4, -3), (64, 900), (4096, 9e4)]
)
@pytest.mark.parametrize("bounded", [False, True])
def test_the_coder_takes_the_bits_that_training_counts(spread, mean, bounded):
    values = np.random.default_rng(0).logistic(mean, 0.8 * spread, 20_000).round().astype(np.int32)
    values = values.clip(0 if bounded else -LARGEST)
    odds = np.array([[mean * 16], [0], [0], [table_of(spread, 0)]], np.int32).repeat(len(values), 1)
    taken = 8 * len(written(values, odds, *((0 * values, LARGEST) if bounded else ())))
    x, ones = torch.from_numpy(values), torch.ones(len(values))
    counted = bits(x - mean * ones, ones * np.log2(spread), 0 * ones, (x == 0) * ones * bounded)
    assert taken == pytest.approx(float(counted.sum()), rel=0.005)


def test_other_odds_are_noticed():
    values = np.arange(-50, 50, dtype=np.int32)
    odds = np.array([[0], [0], [0], [table_of(30, 0)]], np.int32).repeat(100, 1)
    stream = Stream(written(values, odds))
    odds[3, 40] += 8
    with pytest.raises(ValueError, match=r"does not decode|not valid"):
        stream.values(None, odds)
        stream.check()


def test_dark_levels_are_merged_only_where_they_are_noise():
    rng, light = np.random.default_rng(0), cells(0, 128) > 0.2
    signal = light * rng.integers(2, 60, light.shape)
    noisy, drawn = rng.integers(2, size=light.shape), np.indices(light.shape)[0] // 64
    found = [
        ranked((signal + dark * ~light).astype(np.uint8)[..., None], False)
        for dark in (noisy, drawn)
    ]
    assert [each.darks for each in found] == [[1], [0]]
