"""How a file's channels and values meet a denoiser."""

from segtool.config.draft import Draft
from segtool.config.tables import Config
from segtool.data.dataset import Dataset
from segtool.images.formats.read import ImageFile
from segtool.images.series import Series
from segtool.images.values.conversion import Conversion, Pass
from segtool.images.values.grain import DIM_BYTES, Grain
from segtool.tasks.pictures.fitting import PictureFitting
from segtool.tasks.value_ranges import fixed_range


class DenoiserFitting(PictureFitting):
    @classmethod
    def fit(cls, draft: Draft, dataset: Dataset) -> None:
        super().fit(draft, dataset)
        draft.fit("input", stretches_counts=True)
        if not draft.fine_tuning:
            draft.fit("input", stains_apart=not draft.chose("model", "channels"))
        if draft.config.noise.kind == "varied" and draft.chose("noise", "sigma"):
            draft.fit("noise", kind="gaussian")  # Unless a kind is named too.

    @classmethod
    def inherit(cls, draft: Draft, earlier: Config) -> None:
        draft.fit("input", stains_apart=earlier.input.stains_apart)

    def conversion(self, file: ImageFile, series: Series) -> Conversion:
        usual = super().conversion(file, series)
        if not self.config.input.stretches_counts:
            return usual
        if series.dtype == "uint8" and file.holds_few_counts(series):
            sources = [source._replace(range=DIM_BYTES) for source, _ in usual.passes]
        elif fixed_range(self.config, series.dtype):
            return usual
        else:
            sources, grain = [], file.grain(series)
            for source, _ in usual.passes:
                joint = Grain.overall(grain[source.start : source.stop])
                sources.append(source._replace(range=joint.narrowed(source.range)))
        if (passes := tuple(Pass(source, source) for source in sources)) == usual.passes:
            return usual
        # Whole areas now lie above white, where the network has learnt nothing.
        return usual.model_copy(update={"passes": passes, "headroom": 0})
