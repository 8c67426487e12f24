"""A file's own values to a device and back. Scaling and rounding happen there."""

import numpy as np
import torch
from torch import Tensor

from segtool.errors import SegtoolError
from segtool.images.picture import largest_float
from segtool.images.values.conversion import Channels, Conversion, Pass


def sent(values: np.ndarray, device: torch.device) -> Tensor:
    """In their own type, without waiting for a GPU. On the CPU it may share their memory."""
    if device.type != "cuda":
        return torch.from_numpy(np.require(values, values.dtype.name, ["C", "W"])).to(device)
    staged = torch.empty(values.shape, dtype=getattr(torch, values.dtype.name), pin_memory=True)
    staged.numpy()[...] = values
    return staged.to(device, non_blocking=True)


def received(values: Tensor) -> np.ndarray:
    """To be copied from at once, as torch keeps pinned memory for good."""
    if not values.is_cuda:
        return values.cpu().numpy()
    return torch.empty(values.shape, dtype=values.dtype, pin_memory=True).copy_(values).numpy()


def as_floats(values: Tensor) -> Tensor:
    """A copy, in the float that holds every value of their type."""
    return values.to(_working(values.dtype), copy=True)


def entered(conversion: Conversion, pixels: Tensor, source: Channels) -> Tensor:
    """`Conversion.enter`, as a channels_last batch of one."""
    x, (black, _) = as_floats(pixels[..., source.start : source.stop]), source.range
    if conversion.can_exceed(pixels.dtype == torch.uint8, source.range):
        x.clamp_(*conversion.limits(source.range))
    x = (x.sub_(black) if black else x).div_(source.range.span)
    return x.float()[None].permute(0, 3, 1, 2)


def left(conversion: Conversion, output: Tensor, pixels: Tensor, trip: Pass) -> Tensor:
    """The network's output for those (H, W, channels) `pixels`, in the result's units and type."""
    (source, result), y = trip, output[0].permute(1, 2, 0)
    count, dtype = result.stop - result.start, getattr(torch, conversion.dtype)
    y = y.mean(2, keepdim=True) if y.shape[2] > count else y
    values = y.to(_working(dtype)) * result.range.span
    if values.max().isnan():
        raise SegtoolError("the model gives NaN for this picture: its weights are not usable")
    if result.range.black:
        values += result.range.black
    if conversion.can_exceed(pixels.dtype == torch.uint8, source.range):
        excess = as_floats(pixels[..., source.start : source.stop])
        excess -= excess.clamp(*conversion.limits(source.range))
        excess *= conversion.gain * result.range.span / source.range.span
        values += excess if excess.shape[2] == count else excess.mean(2, keepdim=True)
    if not dtype.is_floating_point:
        kind = np.dtype(conversion.dtype)
        values.clamp_(float(np.iinfo(kind).min), largest_float(kind)).round_()
    return values.to(dtype)


def _working(dtype: torch.dtype) -> torch.dtype:
    return torch.float32 if dtype.itemsize <= 2 or dtype == torch.float32 else torch.float64
