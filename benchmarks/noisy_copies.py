"""Writes 8-bit PNG copies with Gaussian noise, clipped and rounded as a real file's is.

python benchmarks/noisy_copies.py CLEAN_FOLDER NOISY_FOLDER SIGMA
"""

import sys
from pathlib import Path

import numpy as np

from segtool.data.find import find_images
from segtool.images.formats.read import ImageFile
from segtool.images.formats.write import write_picture
from segtool.images.picture import Picture

if __name__ == "__main__":
    clean, noisy, sigma = Path(sys.argv[1]), Path(sys.argv[2]), float(sys.argv[3])
    rng = np.random.default_rng(0)
    for path in find_images(clean, print):
        file = ImageFile(path)
        scale = file.range(file.series[0])
        clean_pixels = (file.read().pixels - float(scale.black)) * (255 / scale.span)
        pixels = rng.normal(clean_pixels, sigma).round().clip(0, 255)
        name = path.relative_to(clean).with_suffix(".png")
        write_picture(noisy / name, Picture(pixels.astype(np.uint8)))
