"""The lossless pyramid. Each level keeps every second pixel, and the rest are coded as what they
add to the mean of those around them."""

import torch
from torch import Tensor

from segtool.codec.context import FRACTION, Context, Pass, Pyramid, slopes_of
from segtool.ops.arguments import Sites

_PYRAMID = Pyramid(((1, 1), (0, 1), (1, 0)), 0, 7, 8, 0, floor=600, has_bases=True)


class ExactLevel:
    def __init__(self, picture: Tensor, tops: Tensor, follows: Tensor, depth: int) -> None:
        """Of an int32 (N, C, H, W) picture, only every second row and column need be known yet.
        `tops` are each channel's greatest value, and `follows` is 1 for those that have much the
        same detail as the first. Both are (N, C)."""
        self._picture, self.tops, self._follows = picture, tops, follows[..., None, None]
        low = picture[..., ::2, ::2].contiguous()
        slopes = slopes_of(low - self._follows * low[:, :1] << FRACTION - 1)
        self.context = Context(_PYRAMID, slopes, tops << FRACTION, depth)
        self._low = torch.cat([low := torch.cat([low, low[..., -1:]], 3), low[:, :, -1:]], 2)
        self._first_detail: dict[int, Tensor] = {}

    def open(self, p: Pass) -> tuple[Sites, Tensor, Tensor]:
        """The pass's sites, a view of its pixels, and the base that their values add to."""
        band = self._band(p.channel, p.band)
        if p.phase == 0:
            self._base = self._between(p.channel, p.band)
            if p.channel:
                if p.band not in self._first_detail:
                    self._first_detail[p.band] = self._band(0, p.band) - self._between(0, p.band)
                self._base += self._follows[:, p.channel] * self._first_detail[p.band]
            self.context.expect(self._base << FRACTION, p.channel, p.band)
        pixels = p.of(band)
        return self.context.sites(p, (pixels.shape[1], pixels.shape[2])), pixels, p.of(self._base)

    def _band(self, channel: int, band: int) -> Tensor:
        row, column = _PYRAMID.places[band]
        return self._picture[:, channel, row::2, column::2]

    def _between(self, channel: int, band: int) -> Tensor:
        (row, column), (_, height, width) = _PYRAMID.places[band], self._band(channel, band).shape
        low = self._low[:, channel]
        sums = low[:, :height] + low[:, row : row + height]
        return sums[..., :width] + sums[..., column : column + width] + 2 >> 2
