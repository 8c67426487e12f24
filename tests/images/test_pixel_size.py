import numpy as np
import pytest
from pictures import save, save_tiff
from PIL import Image

from segtool.images.formats.pixel_size import pixel_size
from segtool.images.formats.read import ImageFile

pytestmark = pytest.mark.filterwarnings("ignore:areas come from")
MICRON = "\N{MICRO SIGN}m"


def on_a_map(kind, projection, north):
    keys = 1, 1, 0, 3, 1024, 0, 1, kind, 3072, 0, 1, projection, 3076, 0, 1, 9001
    tags = (33550, 12, 3, (30, 20, 0)), (33922, 12, 6, (0, 0, 0, 5e5, north, 0))
    return {"extratags": [*tags, (34735, 3, len(keys), keys)]}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, None),
        ({"resolution": (300, 300)}, None),
        ({"resolution": (1270, 1270)}, (0.0004, "mm", 1)),
        ({"resolution": (2e4, 1e4), "resolutionunit": 3}, (0.5, MICRON, 0.5)),
        (
            {"imagej": True, "resolution": (4, 4), "metadata": {"unit": "micron"}},
            (1 / 16, MICRON, 1),
        ),
        ({"imagej": True, "resolution": (72, 72), "metadata": {"unit": "inch"}}, None),
        (
            {"ome": True, "metadata": {"PhysicalSizeX": 0.5, "PhysicalSizeY": 3}},
            (1.5, MICRON, 1 / 6),
        ),
        ({"ome": True}, None),
        (on_a_map(1, 32633, 8.4e6), (600, "m", 1.5)),
        (on_a_map(1, 32633, 8.4e6) | {"byteorder": ">"}, (600, "m", 1.5)),
        (on_a_map(1, 3857, 8399738), (150, "m", 1.5)),  # At 60 degrees north.
        (on_a_map(2, 4326, 60), None),
    ],
)
def test_tiff(tmp_path, options, expected):
    path = save_tiff(tmp_path / "a.tif", np.zeros((8, 9), np.uint8), **options)
    size = pixel_size(ImageFile(path))
    assert size == (expected and (pytest.approx(expected[0], rel=1e-3), *expected[1:]))


def test_a_scan_has_one_and_a_photograph_does_not(tmp_path):
    scan, shot = (ImageFile(save(tmp_path / f"{n}.jpg", dpi=(n, n))) for n in (635, 350))
    assert (pixel_size(scan), pixel_size(shot)) == ((pytest.approx(0.0016), "mm", 1), None)
    tags = Image.Exif()
    tags[0x8769] = {0x829D: 5.6}
    assert pixel_size(ImageFile(save(tmp_path / "print.jpg", dpi=(600, 600), exif=tags))) is None
