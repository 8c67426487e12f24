"""A codec's results are reported as any reconstruction is, with their sizes."""

from typing import ClassVar

from segtool.config.tables import Config
from segtool.data.find import Guide
from segtool.errors import UsageError
from segtool.tasks.head import Options, Scorer
from segtool.tasks.pictures.head import PictureHead


class CodecHead(PictureHead):
    faithful = True
    follow_up = "encode", "--psnr=38"
    refusals: ClassVar = {
        **PictureHead.refusals,
        "denoise": "this model compresses, and takes no noise off: leave out --model",
    }

    def __init__(self, config: Config, options: Options) -> None:
        if options.strength != 1:
            raise UsageError("a codec has no strength: give --psnr or --max-error")
        super().__init__(config, options)

    def scorer(self, guide: Guide, noisy: bool) -> Scorer:
        if noisy:
            raise UsageError("--noise is for denoisers, and this model compresses")
        return super().scorer(guide, noisy)
