"""A codec as a module whose layers can be timed: it encodes each picture, and decodes it again."""

import copy

import torch
from torch import Tensor, nn

from segtool.codec.plane import PlaneCoder
from segtool.config.aim import Aim
from segtool.images.picture import Picture, as_values
from segtool.images.series import Series
from segtool.images.values.levels import BYTE
from segtool.model.network import Network

PSNR = 36


class RoundTrip(nn.Module):
    def __init__(self, network: Network, precision: str) -> None:
        super().__init__()
        self.encode = PlaneCoder(network.eval(), precision)
        self.decode = PlaneCoder(copy.deepcopy(network), precision)

    def forward(self, x: Tensor) -> Tensor:
        series = Series(height=x.shape[2], width=x.shape[3], channels=3, dtype="uint8", colour=True)
        results = []
        for one in (x * 255).round().byte().split(1):
            coded = self.encode.encode(Picture(as_values(one)), series, BYTE, Aim(PSNR))
            results.append(torch.from_numpy(self.decode.decode(coded.data, series).pixels))
        return torch.stack(results).permute(0, 3, 1, 2)
