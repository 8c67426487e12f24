import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from segtool.data.crop_buffer import CropBuffer, Piece, turned_steps
from segtool.data.example import turned

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def piece(height, width, number=0):
    x = np.dstack([*np.mgrid[:height, :width], np.full((height, width), number)])
    return Piece({"x": x.astype(np.float32)}, number)


def cut(buffer, number, lengths, side, turn=0):
    turns = np.array([turn])
    lines = buffer.lines(np.array([number]), turned_steps(np.array([lengths]), side, turns), turns)
    found = buffer.gather(*torch.from_numpy(lines).to(DEVICE).unbind(1))["x"]
    return found[0].permute(1, 2, 0).cpu().numpy()


@pytest.mark.parametrize("turn", range(8))
def test_a_crop_is_turned_as_on_the_host_and_padded_at_its_far_edges(turn):
    buffer = CropBuffer(piece(1, 1), 99, {"x": -7}, DEVICE, [piece(2, 2)])
    buffer.add(second := piece(3, 5, 1))
    wanted, found = turned(second.layers["x"], turn), cut(buffer, 1, (3, 5), 6, turn)
    margins = [(0, 6 - length) for length in wanted.shape[:2]]
    assert np.array_equal(found, np.pad(wanted, [*margins, (0, 0)], constant_values=-7))


@given(st.lists(st.tuples(st.integers(1, 6), st.integers(1, 6)), min_size=1, max_size=30))
def test_it_holds_the_fixed_pieces_and_the_latest_ones_whole(sizes):
    buffer = CropBuffer(piece(1, 1), 50, {}, DEVICE, [piece(2, 3, -1)], most=6)
    for number, size in enumerate(sizes):
        buffer.add(piece(*size, number))
        assert number % 3 or buffer.held.facts[-1] == number
    fixed, *numbers = buffer.held.facts
    assert fixed == -1 and numbers == [*range(len(sizes))][-len(numbers) :]
    assert len(numbers) <= 6 and buffer.pick(99, np.random.default_rng(0)).min() > 0
    for place, (number, size) in enumerate(zip(buffer.held.facts, buffer.held.sizes, strict=True)):
        found = cut(buffer, place, size, 6)[: size[0], : size[1]]
        assert np.array_equal(found, piece(*size, number).layers["x"])
