from typing import NamedTuple

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from segtool.data.crop_buffer import CropBuffer, Layer, turned_steps

CPU = torch.device("cpu")
DEVICE = torch.device("cuda") if torch.cuda.is_available() else CPU
LAYERS = {"x": Layer(4, padding=-7)}


class Picture(NamedTuple):
    size: tuple[int, int]
    number: int = 0


def read(picture, trip, area=np.s_[:, :]):
    height, width = picture.size
    names = np.full((height, width, 2), (picture.number, trip))
    return {"x": np.dstack([*np.mgrid[:height, :width], names]).astype(np.float32)[area]}


def cut(buffer, picture, trip=0, turn=0, corner=(0, 0)):
    turns, corner = np.array([turn]), np.array(corner)[:, None]
    steps = turned_steps(picture.size - corner.T, 6, turns)
    lines = buffer.lines(
        [picture], np.array([trip]), np.where(steps < 0, -1, steps + corner), turns
    )
    rows, columns = torch.from_numpy(lines).to(DEVICE if buffer.holds else CPU).unbind(1)
    return buffer.gather(rows, columns, "x")[0][0].permute(1, 2, 0).cpu().numpy()


@pytest.mark.parametrize("holds", [False, True])
@pytest.mark.parametrize("turn", range(8))
def test_a_crop_is_turned_and_padded_at_its_far_edges(turn, holds):
    buffer, picture = CropBuffer(LAYERS, read, 99, DEVICE if holds else CPU, holds), Picture((4, 7))
    for each in [Picture((2, 2)), picture] * holds:
        buffer.add(each, passes=2)
    wanted = read(picture, 1)["x"][1:, 2:]
    wanted = wanted.swapaxes(0, 1) if turn & 4 else wanted
    wanted = wanted[:: -1 if turn & 1 else 1, :: -1 if turn & 2 else 1]
    margins = [(0, 6 - length) for length in wanted.shape[:2]]
    padded = np.pad(wanted, [*margins, (0, 0)], constant_values=-7)
    assert np.array_equal(cut(buffer, picture, 1, turn, (1, 2)), padded)


@given(st.lists(st.tuples(st.integers(1, 6), st.integers(1, 6)), min_size=1, max_size=30))
def test_it_holds_the_kept_pictures_and_the_latest_ones_whole(sizes):
    buffer, kept = CropBuffer(LAYERS, read, 56, DEVICE, holds=True), Picture((2, 3), -1)
    buffer.add(kept)
    buffer.keep()
    pictures = [*map(Picture, sizes, range(len(sizes)))]
    for picture in pictures:
        buffer.add(picture)
    assert buffer.pictures == pictures[-len(buffer.pictures) :]
    for picture in kept, *buffer.pictures:
        height, width = picture.size
        assert np.array_equal(cut(buffer, picture)[:height, :width], read(picture, 0)["x"])
