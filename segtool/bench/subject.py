"""The model to measure, and the pixels to feed it."""

import math
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from segtool.devices import require_memory
from segtool.images.formats.read import ImageFile
from segtool.model import costs
from segtool.model.network import Network, build_model
from segtool.storage.model_file import load

Shape = tuple[int, int, int, int]


def choose_network(config: str | None, model: Path | None) -> Network:
    if model:
        return load(model)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)  # Sparse layers' times depend on the weights.
        return build_model(config or "default")


def make_input(model: nn.Module, shape: Shape, image: Path | None, device: torch.device) -> Tensor:
    """Crops of `image`, or noise with a photograph's spectrum. Our layers skip ReLU's zeros, so
    their time depends on the picture."""
    batch, _, height, width = shape
    needed = 16 * math.prod(shape)
    if isinstance(model, Network):
        needed += 2 * costs.memory(model.config.model, batch, height, width, training=True)
    require_memory(device, needed, f"a batch of {batch} at {width}x{height}")
    x = _spectral_noise(shape) if image is None else _crops(image, shape)
    layout = torch.channels_last if isinstance(model, Network) else torch.contiguous_format
    return x.to(device).contiguous(memory_format=layout)


def _crops(image: Path, shape: Shape) -> Tensor:
    batch, channels, height, width = shape
    file = ImageFile(image)
    scale, picture = file.range(file.series[0]), file.read()
    values = (
        picture.filled()[..., np.arange(channels) % picture.channels] - np.float64(scale.black)
    ) / scale.span
    room = [(0, max(0, need - have)) for need, have in zip(shape[2:], picture.size, strict=True)]
    pixels = np.pad(values.clip(0, 1).astype(np.float32), [*room, (0, 0)], "symmetric")
    rng, crops = np.random.default_rng(0), []
    for _ in range(batch):
        top, left = rng.integers([pixels.shape[0] - height + 1, pixels.shape[1] - width + 1])
        crops.append(pixels[top : top + height, left : left + width])
    return torch.from_numpy(np.stack(crops)).permute(0, 3, 1, 2)


def _spectral_noise(shape: Shape) -> Tensor:
    white = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    white = white.mean(1, keepdim=True) + 0.2 * white
    frequency = torch.fft.fftfreq(shape[2])[:, None].hypot(torch.fft.rfftfreq(shape[3]))
    pink = torch.fft.irfft2(torch.fft.rfft2(white) / frequency.clamp(min=0.01), shape[2:])
    return (0.5 + 0.2 * pink / pink.square().mean().sqrt()).clamp(0, 1)
