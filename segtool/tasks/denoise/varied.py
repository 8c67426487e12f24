"""Noise as cameras and microscopes make it. Each crop gets one of three kinds, and then may be
clipped, compressed as JPEG is, and rounded.

- A field that is white or smooth, in brightness and colour apart, and follows the signal.
- A colour sensor's: one colour to a pixel in linear light, then demosaiced and given a gamma.
- Photon counts, with a detector's smear and uneven gain.
"""

import math

import numpy as np
import torch
from torch import Tensor

from segtool.data.chances import Chances
from segtool.images.noise.spectra import cosines, filtered, gaussian, mixed
from segtool.tasks.denoise.jpeg import choose_jpeg, compressed
from segtool.tasks.parts import Numbers, per_crop

# Shares of the colour crops, and of the grey ones.
_SENSOR, _PHOTONS, _JPEG = (0.35, 0.2), (0.08, 0.5), (0.35, 0.05)
_WHITE, _BANDED, _CLIPPED, _ROUNDED = 0.35, 0.1, 0.85, 0.7
_EVEN = 0.6, 0.25  # Of the white fields and of the others: as strong at any brightness.
_GAMMA = 2.2


def choose_noise(
    channels: int, sigma: np.ndarray, grey: np.ndarray, lossy: np.ndarray, chances: Chances
) -> Numbers:
    """What `with_noise` takes. Only the `lossy` crops may be compressed."""

    def happens(shares: tuple[float, float]) -> np.ndarray:
        return chances.happens(np.where(grey, shares[1], shares[0]))

    sensor = happens(_SENSOR) & (channels == 3)
    photons = happens(_PHOTONS) & ~sensor
    clipped = chances.happens(_CLIPPED)
    white = chances.happens(_WHITE)
    even = chances.happens(np.where(white, *_EVEN))
    # Clipping lifts dark values. That is undone only where plain white noise shows how far: the
    # mean of any other field is kept, as a real one may well have lowered them.
    lifted = clipped & ~(sensor | photons | white & (even | ~grey))
    return {
        **_choose_field(channels, grey, white, even, chances),
        "sensor": per_crop(
            sensor,
            chances.random(),
            np.exp(chances.uniform(-4, -1)),
            chances.uniform(0, 0.9),
            np.where(grey, 1, _GAMMA),
        ),
        "sensor_colours": _choose_colour_matrix(channels, grey, chances),
        "photons": per_crop(
            photons, grey, *(chances.happens(0.5) * chances.uniform(0, 0.4) for _ in range(3))
        ),
        **choose_jpeg(happens(_JPEG) & clipped & lossy, chances),
        "ending": per_crop(sigma, np.where(clipped, 0, np.inf), chances.happens(_ROUNDED), lifted),
    }


def without_unused(chosen: Numbers) -> Numbers:
    """Less the kinds that no crop has, which saves a CPU their work."""
    unused = [kind for kind in ("sensor", "photons", "jpeg") if not chosen[kind][0].any()]
    return {name: numbers for name, numbers in chosen.items() if name not in unused}


def with_noise(x: Tensor, chosen: dict[str, Tensor], chances: Chances) -> tuple[Tensor, Tensor]:
    """The noisy crops and their targets, from `x` in 0..1."""
    (sigma, slack, rounded, lifted), white = chosen["ending"], chances.normal(x).contiguous()
    strength = _strength(x, chosen).mul_(sigma)
    noise = _field(white, chosen).mul_(strength)
    if x.shape[1] == 3 and "sensor" in chosen:
        noise = noise.lerp(_sensor(x, white[:, :1], sigma, chosen), chosen["sensor"][0])
    if "photons" in chosen:
        noise = noise.lerp(_photons(x, noise, white, sigma, chosen, chances), chosen["photons"][0])
    out = (x + noise).clamp_(-slack, 1 + slack)
    if "jpeg" in chosen:
        out = compressed(out, chosen).clamp_(0, 1).where(chosen["jpeg"][0] > 0, out)
    lift = _clipping_lift(x / strength) - _clipping_lift((1 - x) / strength)
    return out.lerp((out * 255).round_() / 255, rounded), x.addcmul(lift, strength * lifted)


def _clipping_lift(room: Tensor) -> Tensor:
    """How far the mean of a unit Gaussian rises when it is cut off that far below its centre."""
    room = room.clamp_(max=5)
    return (room.square() / -2).exp_().div_(math.sqrt(2 * math.pi)) - room * torch.special.ndtr(
        -room
    )


def _choose_field(
    channels: int, grey: np.ndarray, white: np.ndarray, even: np.ndarray, chances: Chances
) -> Numbers:
    chroma = np.arange(channels) > 0
    widths = (~white * chances.uniform(0.2, 1))[:, None] * np.exp(
        chances.uniform(0, 1.1, 1) * chroma
    )
    colourful = np.exp(chances.uniform(-1.5, 0.3) * ~(white & chances.happens(0.7))) * ~grey
    strengths = np.where(
        chroma, colourful[:, None] * np.exp(chances.uniform(-0.2, 0.2, channels)), 1
    )
    balance = np.exp(chances.uniform(-0.25, 0.25, channels) * ~grey[:, None])
    basis = cosines(channels, torch.device("cpu")).numpy()
    matrices = balance[..., None] * basis.T * strengths[:, None]
    matrices /= np.sqrt(np.square(matrices).sum((1, 2), keepdims=True) / channels)
    growing = chances.happens(np.where(grey, 0.9, 0.35))
    power = np.where(growing, chances.uniform(0.25, 0.55), chances.uniform(-0.4, 0.1))
    terms = per_crop(
        np.exp(chances.uniform(-0.08, 0.08)),
        chances.uniform(2, 5),
        chances.happens(0.4) * chances.uniform(0, 1.2),
        chances.happens(0.5) * chances.uniform(0, 0.25),
        chances.happens(_BANDED) * chances.uniform(0, 0.3),
    )
    widths = widths.astype(np.float32)[..., None, None]
    return {
        "field": terms,
        "growth": per_crop(~even * power, chances.uniform(0.005, 0.15)),
        "widths": widths,
        "field_colours": matrices.astype(np.float32),
    }


def _field(white: Tensor, chosen: dict[str, Tensor]) -> Tensor:
    """Of about unit strength."""
    aspect, wider, blotches, grain, bands = chosen["field"]
    down, across = chosen["widths"] * aspect, chosen["widths"] / aspect
    spectrum = (
        gaussian(white, down, across)
        + blotches * gaussian(white, wider * down, wider * across)
        + grain
    )
    field = filtered(white, spectrum)
    field = mixed(field * field.square().mean((2, 3), True).rsqrt(), chosen["field_colours"])
    return field.addcmul_(bands, white[:, :1, :, :1])


def _strength(x: Tensor, chosen: dict[str, Tensor]) -> Tensor:
    power, dark = chosen["growth"]
    lit = x + dark
    return (lit / lit.mean((1, 2, 3), True)).log_().mul_(power).exp_()


def _choose_colour_matrix(channels: int, grey: np.ndarray, chances: Chances) -> np.ndarray:
    """White balance amplifies red and blue, and colour correction their differences. A grey crop
    is one colour of such a camera, as on many microscopes."""
    gains = 1 + chances.uniform(0, 1, channels) * (np.arange(channels) != 1)
    saturation = chances.uniform(0, 1)[:, None, None]
    matrices = ((1 + saturation) * np.eye(channels) - saturation / channels) * gains[:, None]
    matrices[grey] = matrices[grey, chances.below(channels)[grey], None]
    return (matrices / np.sqrt(np.square(matrices).sum(2).mean(1))[:, None, None]).astype(
        np.float32
    )


def _sensor(x: Tensor, white: Tensor, sigma: Tensor, chosen: dict[str, Tensor]) -> Tensor:
    _, sharpness, readout, softness, gamma = chosen["sensor"]
    light = (x + 0.05).div_(1.05).log_().mul_(gamma).exp_()
    usual = light.mean((1, 2, 3), True)
    rows, columns = (torch.arange(n, device=x.device) % 2 for n in x.shape[2:])
    filters = (rows[:, None] + columns) == torch.arange(3, device=x.device)[:, None, None]
    raw = white * filters * ((light + readout) / (usual + readout)).sqrt_()
    own = raw.sum(1, True)
    # Each colour is spread over its neighbours, and borrows detail from the pixel's own.
    around = sum(raw.roll(shift, axis) for shift in (-1, 1) for axis in (2, 3))
    corners = sum(raw.roll((down, across), (2, 3)) for down in (-1, 1) for across in (-1, 1))
    is_green = torch.arange(3, device=x.device)[:, None, None] == 1
    spread = raw + around * (0.5 - 0.25 * is_green) + corners * 0.25 * ~is_green
    detail = own - sum(own.roll(shift, axis) for shift in (-2, 2) for axis in (2, 3)) / 4
    field = spread.addcmul_(detail * ~filters, 0.7 * sharpness)
    field = mixed(filtered(field, gaussian(x, softness, softness)), chosen["sensor_colours"])
    # The gamma's slope at the usual brightness turns `sigma` into linear light.
    scale = sigma * gamma * usual ** (1 - 1 / gamma) * field.square().mean((1, 2, 3), True).rsqrt()
    shot = light.addcmul_(field, scale).clamp_(min=1e-3)
    return shot.log_().div_(gamma).exp_().mul_(1.05).sub_(0.05 + x)


def _photons(
    x: Tensor,
    other: Tensor,
    white: Tensor,
    sigma: Tensor,
    chosen: dict[str, Tensor],
    chances: Chances,
) -> Tensor:
    counted, grey, smear, uneven, readout = chosen["photons"]
    size = (sigma.square() / (x.mean((1, 2, 3), True) + 0.01)).clamp_(min=1e-7)
    noise = chances.poisson(x * counted / size) * size - x
    noise = noise.lerp(noise[:, :1], grey)
    noise = noise.lerp(noise.roll(1, 3), smear)
    return noise.mul_(1 + uneven * white[:, :1].flip(2, 3)).addcmul_(other, readout)
