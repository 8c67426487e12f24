"""What JPEG does to a picture, with other settings for each crop."""

import io
from functools import cache

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from segtool.data.chances import Chances
from segtool.images.noise.spectra import cosines, mixed
from segtool.images.picture import JPEG_BLOCK
from segtool.tasks.parts import Numbers, per_crop

_SCALES = 0.06, 0.8  # Of the standard tables: qualities 97 to 60.
_HALVED, _CROPPED, _OWN_TABLES = 0.65, 0.25, 0.35  # Shares of the crops.
_YCBCR = np.array([[0.299, 0.587, 0.114], [-0.169, -0.331, 0.5], [0.5, -0.419, -0.081]])


def choose_jpeg(wanted: np.ndarray, chances: Chances) -> Numbers:
    """What `compressed` takes. A camera's own tables are flatter than the standard ones."""
    flatness = chances.happens(_OWN_TABLES) * chances.uniform(0, 0.5)
    tables = 30 * (_standard_tables() / 30) ** (1 - flatness[:, None, None])
    steps = (np.exp(chances.uniform(*np.log(_SCALES)))[:, None, None] * tables).round().clip(1)
    shifts = chances.happens(_CROPPED)[:, None] * chances.below([[JPEG_BLOCK] * 2])
    colours = np.stack([_YCBCR, np.linalg.inv(_YCBCR)])
    return {
        "jpeg": per_crop(wanted, chances.happens(_HALVED)),
        "jpeg_steps": (steps / 255).astype(np.float32)[:, :, None, None],
        "jpeg_shifts": shifts,
        "jpeg_colours": colours.astype(np.float32),
    }


def compressed(x: Tensor, chosen: dict[str, Tensor]) -> Tensor:
    """Channels that are not colours are each treated as brightness."""
    (_, halved), steps, (height, width) = chosen["jpeg"], chosen["jpeg_steps"], x.shape[2:]
    padded = F.pad(
        x - 0.5, (0, -width % (2 * JPEG_BLOCK), 0, -height % (2 * JPEG_BLOCK)), "replicate"
    )
    y = _rolled(padded, chosen["jpeg_shifts"])
    if x.shape[1] == 3:
        luma, chroma = mixed(y, chosen["jpeg_colours"][0]).split([1, 2], 1)
        small = _quantised(F.avg_pool2d(chroma, 2), steps[:, 1:])
        large = F.interpolate(small, scale_factor=2, mode="bilinear")
        parts = _quantised(luma, steps[:, :1]), _quantised(chroma, steps[:, 1:]).lerp(large, halved)
        y = mixed(torch.cat(parts, 1), chosen["jpeg_colours"][1])
    else:
        y = _quantised(y, steps[:, :1])
    return _rolled(y, -chosen["jpeg_shifts"])[..., :height, :width] + 0.5


def _quantised(x: Tensor, steps: Tensor) -> Tensor:
    waves = torch.kron(*[cosines(JPEG_BLOCK, x.device)] * 2)
    blocks = x.unflatten(3, (-1, JPEG_BLOCK)).unflatten(2, (-1, JPEG_BLOCK)).transpose(3, 4)
    terms = (blocks.flatten(4) @ waves.T).div_(steps).round_().mul_(steps)
    return (terms @ waves).view(blocks.shape).transpose(3, 4).reshape(x.shape)


def _rolled(x: Tensor, shifts: Tensor) -> Tensor:
    """A picture that was cropped afterwards has its blocks off the grid."""
    for axis, length in enumerate(x.shape[2:]):
        places = (torch.arange(length, device=x.device) + shifts[:, axis, None]) % length
        x = x.gather(2 + axis, places[:, None].unsqueeze(3 - axis).expand_as(x))
    return x


@cache
def _standard_tables() -> np.ndarray:
    """For brightness and for colour. Quality 50 leaves them unscaled."""
    Image.new("RGB", (1, 1)).save(file := io.BytesIO(), "JPEG", quality=50)
    return np.array([*Image.open(file).quantization.values()])  # type: ignore[attr-defined]
