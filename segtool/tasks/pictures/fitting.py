"""As it stands, the result has the input's channels, type and units."""

import numpy as np

from segtool.config.draft import Draft
from segtool.data.dataset import Dataset
from segtool.data.example import Example
from segtool.errors import SegtoolError
from segtool.images.formats.read import ImageFile
from segtool.images.series import Series
from segtool.images.values.conversion import Channels, Conversion, Pass
from segtool.images.values.levels import overall
from segtool.tasks import value_ranges
from segtool.tasks.parts import Fitting


class PictureFitting(Fitting):
    dimmest: float | None = 1 / 64
    """A frame that fills less of the range than this is from another instrument. A denoiser knows
    its noise by its size, so it stretches a dim frame only as a last resort."""

    @classmethod
    def fit(cls, draft: Draft, dataset: Dataset) -> None:
        cls.fit_input(draft, dataset)
        draft.fit("model", outputs=None)
        if not draft.keeps("channels"):
            draft.fit("model", channels=3 if any(kind.colour for kind in dataset.inputs) else 1)
        if draft.chose("model", "outputs"):
            draft.require("model", outputs=draft.config.model.channels)

    @classmethod
    def fit_input(cls, draft: Draft, dataset: Dataset) -> None:
        """A segmenter that is fine-tuned to give pictures works on them as they are."""
        draft.require("model", shrink=1)
        draft.fit("model", means=[], spreads=[], clamp_input=False)
        if draft.config.model.linear:
            cls.fit_linear_branch(draft)
        value_ranges.fit_input(draft, dataset)

    @classmethod
    def fit_linear_branch(cls, draft: Draft) -> None:
        """A fixed one can only copy its input."""
        draft.fit("model", linear_learns=True, bias=True, latent_step=None)

    def conversion(self, file: ImageFile, series: Series) -> Conversion:
        passes = tuple(Pass(source, source) for source in self.sources(file, series))
        # A network that clamps its input would clip whatever headroom it was given.
        headroom = 0 if self.config.model.clamp_input else value_ranges.HEADROOM
        return Conversion(
            passes=passes, dtype=series.dtype, colour=series.colour, headroom=headroom
        )

    def sources(self, file: ImageFile, series: Series) -> list[Channels]:
        levels, sources = file.levels(series), []
        apart = self.config.input.stains_apart and not series.colour
        together = 1 if apart else self.config.model.channels
        for start, stop in value_ranges.groups(series.channels, together):
            joint = overall(levels[start:stop])
            scale = value_ranges.input_range(self.config, series.dtype, joint, self.dimmest)
            sources.append(Channels(start, stop, scale))
        return sources

    def example(self, file: ImageFile, target: ImageFile | None, plane: int) -> Example:
        conversion = self.conversion(file, file.series_of(plane))
        picture = file.read(plane)
        return Example(picture.filled(), None, shown(file, picture.hidden), conversion)


def shown(file: ImageFile, hidden: np.ndarray | None) -> np.ndarray | None:
    if hidden is not None and hidden.all():
        planes = "has planes that are" if len(file) > 1 else "is"
        raise SegtoolError(f"{file.path}: it {planes} wholly transparent, or without data")
    return None if hidden is None else ~hidden
