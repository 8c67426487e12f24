"""Makes varied pictures to train a codec on, from photographs that were never JPEGs or are shrunk.

python benchmarks/codec_pictures.py PHOTOS OUT COPIES
"""

import io
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter

_LARGEST_SIDE = 576


def cropped(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    width, height = (min(length, _LARGEST_SIDE) for length in image.size)
    left, top = rng.integers([image.width - width + 1, image.height - height + 1]).tolist()
    return image.crop((left, top, left + width, top + height))


def varied(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """At another scale, and with the grain, sharpening and soft colour that cameras give."""
    scale = max(rng.uniform(0.35, 1.1) if rng.random() < 0.8 else 1, 128 / min(image.size))
    size = round(image.width * scale), round(image.height * scale)
    image = cropped(image.resize(size, Image.Resampling(rng.choice([1, 3, 4]))), rng)
    if rng.random() < 0.35:
        image = image.filter(
            ImageFilter.UnsharpMask(rng.uniform(0.6, 1.6), rng.integers(30, 130).item(), 0)
        )
    x = np.asarray(image, np.float32)
    x = (x - x.mean()) * rng.uniform(0.85, 1.3) + x.mean()
    if rng.random() < 0.4:
        x += rng.normal(0, rng.uniform(0.3, 3), (*x.shape[:2], rng.choice([1, 3])))
    if rng.random() < 0.4:
        luma = x @ np.array([0.299, 0.587, 0.114], np.float32)
        for channel in range(3):
            colour = Image.fromarray(x[..., channel] - luma).reduce(2)
            way = Image.Resampling.BILINEAR
            x[..., channel] = luma + colour.resize(
                image.size, way, (0, 0, image.width / 2, image.height / 2)
            )
    image = Image.fromarray(x.round().clip(0, 255).astype(np.uint8))
    if rng.random() < 0.15:
        quality, subsampling = rng.integers(75, 98).item(), rng.choice([0, 2]).item()
        image.save(stream := io.BytesIO(), "JPEG", quality=quality, subsampling=subsampling)
        image = Image.open(stream)
    return image.convert("L") if rng.random() < 0.1 else image


def counted(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """As a microscope would count its light, in 8 or 16 bits."""
    light = (np.asarray(cropped(image, rng).convert("L")) / 255) ** rng.uniform(1, 4)
    deep, photons = rng.random() < 0.5, 10 ** rng.uniform(0.8, 3.3)
    gain = (4000 if deep else 240) / photons
    x = rng.poisson(light * photons) * gain
    x += rng.normal(size=x.shape) * (0.4 * np.sqrt(gain * x) + rng.uniform(0.3, 6 if deep else 1))
    kind = np.uint16 if deep else np.uint8
    return Image.fromarray(
        (x + (100 if deep else 2)).round().clip(0, np.iinfo(kind).max).astype(kind)
    )


def main(photos: Path, out: Path, copies: int) -> None:
    rng = np.random.default_rng(0)
    out.mkdir(parents=True, exist_ok=True)
    for path in sorted(p for p in photos.rglob("*") if p.suffix in (".png", ".webp")):
        image = Image.open(path).convert("RGB")
        made = [cropped(image, rng), *(varied(image, rng) for _ in range(copies))]
        made += [counted(image, rng)] * (rng.random() < 0.35)
        for number, each in enumerate(made):
            each.save(out / f"{path.parent.name}-{path.stem}-{number}.png", compress_level=1)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
