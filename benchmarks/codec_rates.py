"""A codec's bits per pixel beside AVIF's, with each picture at the PSNR that AVIF gave it.

python benchmarks/codec_rates.py PICTURES [MODEL]
"""

import io
import sys
from pathlib import Path

import numpy as np
from PIL import Image

import segtool
from segtool.images.formats.read import ImageFile
from segtool.images.values.metrics import psnr
from segtool.inference.compression import Compressor, FileCoding
from segtool.tasks.head import Options

AVIF = {"subsampling": "4:4:4", "speed": 6, "advanced": {"tune": "psnr"}, "max_threads": 1}


def as_avif(path: Path, quality: int) -> tuple[float, float]:
    pixels = np.array(Image.open(path).convert("RGB"))
    Image.fromarray(pixels).save(stream := io.BytesIO(), "AVIF", quality=quality, **AVIF)
    bits = 8 * stream.tell() / pixels[..., 0].size
    return bits, psnr(np.square((np.array(Image.open(stream), float) - pixels) / 255).mean())


def main(folder: Path, model: str = "builtin:compact") -> None:
    network, paths = segtool.load(model), sorted(folder.iterdir())

    def ours(path: Path, target: float | None) -> float:
        coding = FileCoding(Compressor(network, Options(psnr=target), "auto"), ImageFile(path))
        list(coding.planes())
        return coding.bits_per_pixel

    for quality in 35, 50, 65, 82:
        theirs, targets = np.transpose([as_avif(path, quality) for path in paths])
        bits = np.mean([*map(ours, paths, targets.tolist())])
        print(f"{targets.mean():.1f} dB  AVIF {theirs.mean():.3f}  segtool {bits:.3f}")
    print(f"exact  segtool {np.mean([ours(path, None) for path in paths]):.2f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
