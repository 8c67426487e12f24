"""The network's ends, from the pictures and their targets."""

from collections import Counter

import numpy as np

from segtool.config.architecture import MOST_CHANNELS
from segtool.config.draft import Draft
from segtool.data.dataset import Dataset
from segtool.data.example import Example
from segtool.errors import SegtoolError
from segtool.images.formats.read import ImageFile
from segtool.images.series import Series
from segtool.images.values.conversion import Channels, Conversion, Pass
from segtool.images.values.levels import Range
from segtool.tasks import value_ranges
from segtool.tasks.pictures.fitting import PictureFitting, shown


class PairFitting(PictureFitting):
    dimmest = None  # Brightness may be what is learnt, so no picture gets a range of its own.

    @classmethod
    def fit(cls, draft: Draft, dataset: Dataset) -> None:
        cls.fit_input(draft, dataset)
        config = draft.config
        inputs, outputs = map(value_ranges.usual_channels, (dataset.inputs, dataset.targets))
        chosen = config.model.channels if draft.keeps("channels") else inputs
        if inputs == outputs and (chosen == 1 or inputs > MOST_CHANNELS):
            chosen = outputs = 1  # Channel by channel.
        elif max(inputs, outputs) > MOST_CHANNELS:
            raise SegtoolError(
                f"pairs of {inputs} and {outputs} channels: the limit is {MOST_CHANNELS}"
            )
        elif inputs > 1:
            chosen = inputs
        if chosen != outputs:  # Neither can work without comparing the output with the input.
            draft.fit("model", linear=0.0, rounds=1, residual=False)
        ranges = value_ranges.fit_ranges(
            dataset, True, config.output.ranges, config.train.target_bits
        )
        dtypes = Counter(kind.dtype for kind in dataset.targets.elements() if kind.dtype in ranges)
        draft.require("model", channels=chosen, outputs=outputs)
        colour = any(kind.colour and kind.channels == outputs for kind in dataset.targets)
        draft.require("output", dtype=dataset.required(dtypes.most_common(1))[0][0], colour=colour)
        draft.config = draft.config.changed("output", ranges=ranges)
        draft.fit("output", gain=_gain(dataset.sample(cls(draft.config)._moments)))

    def made_up_guide(self, pixels: np.ndarray) -> np.ndarray:
        return pixels.take(range(self.config.model.output_channels), 2, mode="wrap")

    def conversion(self, file: ImageFile, series: Series) -> Conversion:
        output = self.config.output
        dtype = output.dtype or series.dtype
        return self._conversion(file, series, value_ranges.stored_range(output.ranges, dtype))

    def example(self, file: ImageFile, target: ImageFile | None, plane: int) -> Example:
        assert target is not None
        wanted = target.series_of(plane)
        scale = value_ranges.stored_range(self.config.output.ranges, wanted.dtype)
        conversion = self._conversion(file, file.series_of(plane), scale or target.range(wanted))
        if wanted.channels not in (1, conversion.channels):
            raise SegtoolError(
                f"{target.path} has {wanted.channels} channels, not {conversion.channels}"
            )
        picture, truth = file.read(plane), target.read(plane)
        shape, hidden = (*picture.size, conversion.channels), truth.hidden
        if picture.hidden is not None:
            hidden = np.any(picture.hidden, 2)[..., None] | (False if hidden is None else hidden)
        counted = shown(file, None if hidden is None else np.broadcast_to(hidden, shape))
        return Example(
            picture.filled(), np.broadcast_to(truth.filled(), shape), counted, conversion
        )

    def _conversion(self, file: ImageFile, series: Series, scale: Range | None) -> Conversion:
        arch, output, sources = self.config.model, self.config.output, self.sources(file, series)
        # A model from before outputs were recorded writes its input's channels.
        if arch.outputs is None or arch.channels == arch.outputs == 1:
            results = [source._replace(range=scale or source.range) for source in sources]
            colour = series.colour
        elif len(sources) == 1 and scale:
            results, colour = [Channels(0, arch.outputs, scale)], output.colour
        else:
            raise SegtoolError(
                f"{file.path} has {series.channels} channels, and this model takes {arch.channels}"
            )
        return Conversion(
            passes=tuple(map(Pass, sources, results)),
            dtype=output.dtype or series.dtype,
            colour=colour,
            foreign=True,
            headroom=0 if arch.clamp_input else value_ranges.HEADROOM,
            gain=output.gain,
        )

    def _moments(self, file: ImageFile, target: ImageFile | None, plane: int) -> np.ndarray:
        """Sums of x * y and of x * x: about their means, and of the excess that lies beyond."""
        example = self.example(file, target, plane)
        example = example.crop(*[slice(None, None, 1 + max(example.size) // 1024)] * 2)
        assert example.target is not None
        conversion, (source, result) = example.conversion, example.conversion.passes[0]
        sides = (example.input, source), (example.target, result)
        x, y = (conversion.enter(*side).mean(2) for side in sides)
        far_x, far_y = (
            (part.of(pixels).mean(2, float) - part.range.black) / part.range.span - seen
            for (pixels, part), seen in zip(sides, (x, y), strict=True)
        )
        x, y = x - x.mean(), y - y.mean()
        far_x[np.abs(far_x) < 1e-3] = 0
        return np.array([[(x * y).sum(), (x * x).sum()], [(far_x * far_y).sum(), (far_x**2).sum()]])


def _gain(moments: list[np.ndarray]) -> float:
    """What the targets do with values far out of range, such as hot pixels. If the pictures have
    none, it is the slope within the range."""
    within, beyond = sum(moments, np.zeros((2, 2)))
    product, square = beyond if beyond[1] else within
    return round(float(product / square), 3) if square else 0.0
