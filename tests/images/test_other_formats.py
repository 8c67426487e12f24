import io

import numpy as np
import pytest
from pictures import photo
from PIL import Image

from segtool.images.other_formats import lossless_sizes, lossy_sizes
from segtool.images.picture import Picture


@pytest.mark.parametrize("quality", [20, 55, 85])
@pytest.mark.parametrize("format", ["JPEG", "WebP"])
def test_a_size_is_that_of_a_real_file_at_that_psnr(format, quality):
    pixels = photo(120, 130)[..., 1]
    Image.fromarray(pixels).save(stream := io.BytesIO(), format, quality=quality, optimize=True)
    size, error = stream.tell(), np.asarray(Image.open(stream).convert("L"), float) - pixels
    psnr = 10 * np.log10(255**2 / np.square(error).mean())
    assert lossy_sizes(Picture(pixels[..., None]), False, psnr)[format] == pytest.approx(
        size, rel=0.04
    )


def test_what_a_format_cannot_do_has_no_size():
    assert lossy_sizes(Picture(photo()), True, 55)["WebP"] is None
    assert not any(lossy_sizes(Picture(photo().astype(np.uint16)), True, 30).values())
    sizes = lossless_sizes(Picture(photo().astype(np.float32)), False)
    assert sizes["PNG"] is None and sizes["JPEG XL"]
