import numpy as np
import pytest
from pictures import photo

from segtool.images.picture import Picture
from segtool.images.sheet import comparison
from segtool.images.values.levels import Range


@pytest.mark.parametrize("step", [1, 300])
def test_the_difference_is_signed_and_fills_its_panel_whatever_its_size(step):
    before = photo().astype(np.uint16) + 1000
    after = before.copy()
    after[:10] += step
    after[-10:] -= step
    caption, shown = comparison(Picture(before), Picture(after), (Range(0, 4095),) * 2)[2]
    assert f"white +{step}, black -{step}" in caption
    assert shown[[0, 20, -1], 0, 0] == pytest.approx([1, 0.5, 0])


def test_no_difference_is_grey_and_says_so():
    caption, shown = comparison(Picture(photo()), Picture(photo()), (Range(0, 255),) * 2)[2]
    assert caption.endswith("none") and (shown == 0.5).all()
