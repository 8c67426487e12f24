"""Makes pictures of nuclei as other microscopes and denser samples would show them.

python benchmarks/nuclei_pictures.py SOURCE OUT COPIES

Both have the folders images and masks. Each picture gives a varied one, and that many plain copies.
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage
from skimage.segmentation import clear_border

Pair = tuple[np.ndarray, np.ndarray]
_DIAMETERS, _SIDE = (8, 85), 320


def texture(shape: tuple[int, ...], size: float, rng: np.random.Generator) -> np.ndarray:
    """Smooth noise of unit strength, in lumps of about that size."""
    coarse = rng.normal(size=[int(length / size) + 3 for length in shape]).astype(np.float32)
    return np.asarray(Image.fromarray(coarse).resize(shape[::-1], Image.Resampling.BICUBIC))


def diameter_of(labels: np.ndarray) -> float:
    areas = np.bincount(labels.ravel())[1:]
    return float(np.sqrt(4 / np.pi * np.median(areas[areas > 0])))


def crowded(light: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> Pair:
    """With copies of its nuclei pressed against the others."""
    ground, whole = np.median(light[labels == 0]), clear_border(labels)
    pieces, smallest = [], diameter_of(labels) ** 2 / 3
    for number, box in enumerate(ndimage.find_objects(whole), 1):
        if box and min(side.start for side in box) >= 4:
            box = tuple(slice(side.start - 4, side.stop + 4) for side in box)
            if (own := labels[box] == number).sum() > smallest and (
                labels[box] > 0
            ).sum() == own.sum():
                fade = np.clip(1.3 - ndimage.distance_transform_edt(~own) / 3, 0, 1)
                pieces.append(((light[box] - ground) * fade, own))
    light, labels, adds = light.copy(), labels.copy(), rng.choice([0, 0.5, 1])
    places = np.argwhere(labels > 0)[::20].tolist()
    for _ in range(int(labels.size / smallest * rng.uniform(0.1, 3)) * bool(pieces)):
        turns = rng.integers(4)
        glow, own = (np.rot90(a, turns) for a in pieces[rng.integers(len(pieces))])
        corner = places[rng.integers(len(places))] - rng.uniform(-0.1, 1.1, 2) * own.shape
        box = tuple(slice(int(at), int(at) + n) for at, n in zip(corner, own.shape, strict=True))
        if corner.min() < 0 or labels[box].shape != own.shape:
            continue
        if 0 < (labels[box][own] > 0).mean() < 0.1:
            glow, under = glow * np.exp(rng.normal(0, 0.2)), light[box] - ground
            light[box] = (
                ground + np.maximum(glow, under) + adds * np.minimum(glow, under).clip(0) / 2
            )
            labels[box][own & (labels[box] == 0)] = labels.max() + 1
            places += (np.argwhere(own)[::20] + corner).tolist()
    return light, labels


def resized(light: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> Pair:
    """A part that has nuclei, at another magnification."""
    scale = np.clip(np.exp(rng.uniform(*np.log(_DIAMETERS))) / diameter_of(labels), 0.35, 3.5)
    scales = scale * np.exp(rng.normal(0, 0.1, 2))
    spans = np.minimum(labels.shape, _SIDE / scales).astype(int)
    corner = (rng.choice(np.argwhere(labels > 0)) - spans // 2).clip(0, labels.shape - spans)
    box = tuple(slice(at, at + span) for at, span in zip(corner, spans, strict=True))
    size = (spans * scales).round().astype(int)[::-1].tolist()
    light = np.asarray(Image.fromarray(light[box]).resize(size, Image.Resampling.BICUBIC))
    labels = np.asarray(Image.fromarray(labels[box]).resize(size, Image.Resampling.NEAREST))
    return light, ndimage.median_filter(labels, 2 * int(scale / 1.4) + 1)


def restained(light: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """With chromatin, nucleoli, stained cytoplasm, haze, blur and photon noise, each by chance."""
    inside, size = labels > 0, diameter_of(labels)
    ground = np.quantile(light, 0.05)
    light = (light - ground).clip(0) / max(np.quantile(light[inside], 0.7) - ground, 1)
    soft = ndimage.gaussian_filter(inside.astype(np.float32), 0.8)
    if rng.random() < 0.5:
        grain = texture(light.shape, max(size * rng.uniform(0.04, 0.15), 1.2), rng)
        light *= np.exp(soft * grain * rng.uniform(0.05, 0.3))
    for strength in rng.uniform(0.3, 1.5), -rng.uniform(0.3, 0.8):
        if rng.random() < 0.3:
            spots = texture(light.shape, max(size * rng.uniform(0.08, 0.2), 1.5), rng)
            light *= 1 + strength * soft * (2 * (spots - rng.uniform(0.7, 1.4))).clip(0, 1)
    if rng.random() < 0.4:
        gains = np.exp(rng.normal(0, 0.35, labels.max() + 1)).astype(np.float32)
        nearest = ndimage.distance_transform_edt(
            ~inside, return_distances=False, return_indices=True
        )
        light *= gains[labels[*nearest]]
    if rng.random() < 0.45:
        around = ndimage.gaussian_filter(soft, size * rng.uniform(0.3, 0.9))
        cells = (around * (6 + 2 * texture(light.shape, size / 2, rng)) - rng.random()).clip(0, 1)
        fibres = np.exp(texture(light.shape, rng.uniform(1.5, 6), rng) * rng.uniform(0, 0.5))
        light += cells * fibres * rng.uniform(0.04, 0.25) * (1 - soft / 2)
    if rng.random() < 0.5:
        light += ndimage.gaussian_filter(light, size / 2) * rng.uniform(0, 1.5)
        light += (texture(light.shape, size * rng.uniform(2, 8), rng) + 2) * rng.uniform(0, 0.08)
    if rng.random() < 0.35:
        light = ndimage.gaussian_filter(light, size * rng.uniform(0.02, 0.07))
    if rng.random() < 0.65:
        photons = 10 ** rng.uniform(np.log10(max(800 / size**2, 1)), 2.5)
        noise = rng.poisson(light.clip(0) * photons) / photons - light
        noise += rng.normal(0, rng.uniform(0, 1) / photons**0.75, light.shape)
        light = light + ndimage.gaussian_filter(noise, rng.choice([0, 0, 0.5, 0.8]))
    white = (
        np.quantile(light[inside], rng.uniform(0.4, 0.9)) if rng.random() < 0.12 else light.max()
    )
    return (255 * (light + 0.05) / (white + 0.05)).clip(0, 255).round().astype(np.uint8)


def main(source: Path, out: Path, copies: int) -> None:
    rng = np.random.default_rng(copies - 1)
    for path in sorted((source / "images").iterdir()):
        pixels, labels = (np.array(Image.open(source / k / path.name)) for k in ("images", "masks"))
        made, plain = (
            [(pixels, labels)] * copies,
            (pixels.astype(np.float32), labels.astype(np.int32)),
        )
        light, own = crowded(*plain, rng) if rng.random() < 0.4 else plain
        light, own = resized(light, own, rng)
        if own.any():
            made.append((restained(light, own, rng), own.astype(np.uint16)))
        for number, pair in enumerate(made):
            for kind, array in zip(("images", "masks"), pair, strict=True):
                (out / kind).mkdir(parents=True, exist_ok=True)
                Image.fromarray(array).save(out / kind / f"{path.stem}-{number}.png")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
