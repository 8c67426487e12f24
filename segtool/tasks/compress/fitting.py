"""A codec takes any channels, three at a time, each picture in its own range."""

import numpy as np

from segtool.codec.context import GROUP
from segtool.codec.lossy import MENDER_INPUTS, MENDER_OUTPUTS, colour_axes
from segtool.codec.ranks import ranked
from segtool.config.draft import Draft
from segtool.data.dataset import Dataset
from segtool.errors import SegtoolError
from segtool.images.formats.read import ImageFile
from segtool.images.series import Series
from segtool.images.values.conversion import Channels, Conversion, Pass
from segtool.tasks.compress.sampler import CodecExample, Group
from segtool.tasks.parts import Fitting


class CodecFitting(Fitting):
    @classmethod
    def fit(cls, draft: Draft, dataset: Dataset) -> None:
        # A switch that tips the other way on another machine would change the picture visibly.
        if any("unpool" in block.steps for block in draft.config.model.blocks):
            raise SegtoolError("a codec cannot unpool: set model.smooth=true")
        draft.require("model", channels=MENDER_INPUTS, outputs=MENDER_OUTPUTS, shrink=1)

    def conversion(self, file: ImageFile, series: Series) -> Conversion:
        starts, scale = range(0, series.channels, GROUP), file.range(series)
        groups = (Channels(start, min(start + GROUP, series.channels), scale) for start in starts)
        passes = tuple(Pass(group, group) for group in groups)
        return Conversion(passes=passes, dtype=series.dtype, colour=series.colour, headroom=1)

    def example(self, file: ImageFile, target: ImageFile | None, plane: int) -> CodecExample:
        conversion, picture = self.conversion(file, file.series_of(plane)), file.read(plane)
        filled, ranks, groups = picture.filled(), [], []
        for source, _ in conversion.passes:
            found = ranked(source.of(picture.pixels), conversion.colour and not source.start)
            axes = colour_axes(source.of(filled).clip(*conversion.limits(source.range)))
            groups.append(Group(axes, found.tops, found.follows))
            ranks.append(found.merged.astype(np.min_scalar_type(max(found.tops))))
        merged = np.concatenate(ranks).transpose(1, 2, 0).copy()
        return CodecExample(filled, merged, None, conversion, groups)
