"""A file's own values to a device and back. Scaling and rounding happen there."""

import numpy as np
import torch
from torch import Tensor

from segtool.devices import CPU
from segtool.images.picture import largest_float
from segtool.images.values.conversion import Channels, Conversion, Pass

_LARGEST_PINNED = 1 << 26  # Bytes. Torch never gives pinned memory back.


def sent(values: np.ndarray, device: torch.device) -> Tensor:
    """In their own type, without waiting for a GPU. On the CPU it may share their memory."""
    if device.type != "cuda" or values.nbytes > _LARGEST_PINNED:
        return torch.from_numpy(np.require(values, values.dtype.str[1:], ["C", "W"])).to(device)
    staged = torch.empty(values.shape, dtype=getattr(torch, values.dtype.name), pin_memory=True)
    staged.numpy()[...] = values
    return staged.to(device, non_blocking=True)


def sent_picture(values: np.ndarray, device: torch.device = CPU) -> Tensor:
    """(H, W, channels) as a channels_last batch of one."""
    return sent(values, device)[None].permute(0, 3, 1, 2)


def received(values: Tensor) -> np.ndarray:
    """To be copied from at once, as torch keeps pinned memory for good."""
    if not values.is_cuda:
        return values.cpu().numpy()
    return torch.empty(values.shape, dtype=values.dtype, pin_memory=True).copy_(values).numpy()


def as_floats(values: Tensor) -> Tensor:
    """A copy, in the float that holds every value of their type."""
    return values.to(_working(values.dtype), copy=True)


def entered(
    conversion: Conversion, pixels: np.ndarray, source: Channels, device: torch.device = CPU
) -> Tensor:
    """`Conversion.enter`, on the device and as a batch of one."""
    floats = as_floats(sent_picture(source.of(pixels), device))
    return conversion.scaled(floats, pixels, source.range).float()


def adapted(x: Tensor, channels: int) -> Tensor:
    """Between grey and colour: one channel is repeated to make several, or is their mean."""
    return x.mean(1, keepdim=True) if channels < x.shape[1] else x.expand(-1, channels, -1, -1)


def left(conversion: Conversion, output: Tensor, pixels: np.ndarray, trip: Pass) -> np.ndarray:
    """The network's output for those (H, W, channels) `pixels`, in the result's units and type."""
    source, result = trip
    count, dtype = result.stop - result.start, getattr(torch, conversion.dtype)
    values = adapted(output, count).to(_working(dtype)) * result.range.span
    if result.range.black:
        values += result.range.black
    if conversion.can_exceed(pixels, source.range):
        excess = as_floats(sent_picture(source.of(pixels), output.device))
        excess -= excess.clamp(*conversion.limits(source.range))
        excess *= conversion.gain * result.range.span / source.range.span
        values += excess if excess.shape[1] == count else excess.mean(1, keepdim=True)
    if not dtype.is_floating_point:
        kind = np.dtype(conversion.dtype)
        values.clamp_(float(np.iinfo(kind).min), largest_float(kind)).round_()
    return received(values.to(dtype)[0].permute(1, 2, 0))


def _working(dtype: torch.dtype) -> torch.dtype:
    return torch.float32 if dtype.itemsize <= 2 or dtype == torch.float32 else torch.float64
