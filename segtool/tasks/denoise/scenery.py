"""Making clean crops look like more kinds of picture: grey, dim, soft, or a stain on black."""

import numpy as np
import torch
from torch import Tensor

from segtool.data.chances import Chances
from segtool.images.noise.spectra import filtered, gaussian, mixed
from segtool.tasks.parts import Numbers, per_crop

_GREY, _PALE, _TINTED = 0.35, 0.2, 0.3  # These and the next are shares of the crops.
_NEGATIVE, _CURVED, _DIMMED, _LIFTED, _SOFT = 0.15, 0.5, 0.5, 0.3, 0.65
_STAINED = 0.6  # Of the grey ones. They are all soft, as a microscope's optics are.


def choose_scenery(channels: int, grey: np.ndarray, chances: Chances) -> tuple[Numbers, np.ndarray]:
    """What `restaged` takes, and which crops are grey after it."""
    grey = grey | chances.happens(_GREY)
    paleness = np.maximum(grey, chances.happens(_PALE) * chances.uniform(0, 0.6))[:, None, None]
    shifts = chances.happens(_TINTED) * chances.below(channels)
    turned = np.stack([np.roll(np.eye(channels), shift, 0) for shift in shifts])
    stained = grey & chances.happens(_STAINED)
    terms = per_crop(
        chances.happens(_NEGATIVE),
        np.exp(chances.happens(_CURVED) * chances.uniform(-0.3, 0.9)),
        np.exp(chances.happens(_DIMMED) * chances.uniform(-1.3, 0.2)),
        (stained | chances.happens(_SOFT)) * chances.uniform(0.4, 2),
        stained * chances.uniform(0.5, 1.2),
        np.where(stained, chances.uniform(0.5, 2), 1),
        (stained | chances.happens(_LIFTED)) * chances.uniform(0, 0.3) ** 2,
    )
    colours = (turned + paleness * (1 / channels - turned)).astype(np.float32)
    return {"colours": colours, "scenery": terms}, grey


def restaged(x: Tensor, chosen: dict[str, Tensor]) -> Tensor:
    """From 0 to 1."""
    negative, gamma, gain, blur, cut, stretch, lift = chosen["scenery"]
    x = mixed(x.clamp(0, 1), chosen["colours"])
    x = x.lerp(1 - x, negative).clamp_(min=1e-6).log_().mul_(gamma).exp_().mul_(gain)
    x = filtered(x, gaussian(x, blur, blur))
    x = (x - cut * x.mean((2, 3), True)).relu_()
    return torch.addcmul(lift, x, stretch).clamp_(0, 1)
