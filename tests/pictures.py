"""Small pictures and models for tests."""

import sys
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image

from segtool.config.file import load_config
from segtool.images.formats.read import ImageFile
from segtool.images.formats.write import write_image
from segtool.model.network import Network

ROOT = Path(__file__).parent.parent
SAMPLES, FIXTURES = ROOT / "sample_images", ROOT / "tests" / "fixtures"
# A SegNet with no linear branch, whatever the preset.
PLAIN = "model.linear=0", "model.rounds=1", "model.bias=true", "train.synthetic=0"
WIDE = *PLAIN, "model.encoder=[[64], [64], [128]]", "model.decoder=[[64], [64], []]"
SHALLOW = "model.encoder=[[8], [8]]", "model.decoder=[[8], []]", "train.crop=16", "train.batch=4"
NEEDS_LINKS = pytest.mark.skipif(sys.platform == "win32", reason="few users may make a link")
TINY = *PLAIN, *SHALLOW
ROUNDED = str(ROOT / "tests" / "rounded.toml")
SMALL_CODEC = (
    "model.odds=[16, 16]",
    "model.encoder=[[16, 16]]",
    "model.decoder=[[16]]",
    "train.crop=32",
    "train.batch=2",
)
TINY_OPTIONS = [word for setting in TINY for word in ("--set", setting)]


@cache
def _cat():
    return np.asarray(Image.open(SAMPLES / "chelsea.png"))


def photo(height=40, width=48, place=0):
    """A piece of a real photograph."""
    top, left = 20 + 29 * place % 120, 60 + 53 * place % 200
    return _cat()[top : top + height, left : left + width].copy()


def save(path, pixels=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(photo() if pixels is None else pixels).save(path, **options)
    return path


def save_tiff(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    tifffile.imwrite(path, pixels, **options)
    return path


def read(path):
    return ImageFile(path).read()


def copy(source, path, quality=None):
    """Through segtool's reader and writer."""
    file = ImageFile(source)
    write_image(path, file.described(), map(file.read, range(len(file))), quality)
    return path


def as_tensor(pixels):
    return torch.from_numpy(pixels / np.float32(255))[None].permute(0, 3, 1, 2)


def cells(seed, side=96):
    """Soft spots on black, from 0 to 1."""
    rng, (y, x) = np.random.default_rng(seed), np.ogrid[:side, :side]
    spots = rng.uniform([0, 0, 2], [side, side, 6], (side // 5, 3))
    return sum(np.exp(-((y - a) ** 2 + (x - b) ** 2) / 2 / r**2) for a, b, r in spots).clip(0, 1)


def discs(seed, side=96, radius=7, count=14):
    """Light from 0 to 1, and its numbered objects. Some touch."""
    rng, (y, x), centres = np.random.default_rng(seed), np.ogrid[:side, :side], []
    for centre in rng.uniform(radius, side - radius, (40 * count, 2)):
        if len(centres) < count and all(np.hypot(*centre - c) > 1.8 * radius for c in centres):
            centres.append(centre)
    distances = np.array([np.hypot(y - a, x - b) / radius for a, b in centres])
    labels = (distances.argmin(0) + 1) * (distances.min(0) < 1)
    light = (1 - 0.4 * distances.min(0) ** 2) / (1 + np.exp(14 * (distances.min(0).clip(0, 3) - 1)))
    return light + rng.normal(0, 0.02, light.shape), labels.astype(np.uint16)


def rms(values, truth):
    return np.sqrt(np.mean(np.square(values.astype(float) - truth)))


def identity_model(*overrides):
    """Nothing but the skip from its input to its output."""
    model = random_model(
        "denoise", "model.encoder=[[8]]", "model.decoder=[[]]", "model.residual=false", *overrides
    )
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.zero_()
    return model


def photo_folder(folder, count=4):
    for i in range(count):
        save(folder / f"{i}.png", photo(place=i))
    return folder


def mask_folder(photos):
    """Beside them, with the brighter parts of each as a class."""
    for path in photos.iterdir():
        red = np.array(Image.open(path))[..., 0]
        save(photos.parent / "masks" / f"{path.stem}.png", 255 * np.uint8(red > np.median(red)))
    return photos.parent / "masks"


def random_model(preset="default", *overrides):
    """With weights large enough that every layer shapes the output."""
    torch.manual_seed(0)
    model = Network(load_config(preset, overrides))
    with torch.no_grad():
        for block in model.blocks():
            torch.nn.init.kaiming_normal_(block.conv.weight)
            if block.conv.bias is not None:
                block.conv.bias.normal_(0, 0.02)
            if block.norm is not None:
                block.norm.running_mean.normal_(0, 0.1)
                block.norm.running_var.uniform_(0.5, 2)
        block.conv.weight *= 0.3
    return model.eval()


def correlated_noise(shape, seed=0):
    """Of unit strength, with a correlation of a half between neighbours."""
    white = np.random.default_rng(seed).standard_normal((shape[0] + 1, shape[1] + 1))
    return (white[1:, 1:] + white[:-1, 1:] + white[1:, :-1] + white[:-1, :-1]) / 2


def torchscript(name):
    if not hasattr(torch.jit, name):
        pytest.skip("torch 2.16 has no TorchScript")
    return getattr(torch.jit, name)
