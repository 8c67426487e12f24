"""A segmenter's range. It never follows from how full a frame is, and training covers the usual
changes of gain and offset. A file that is beyond those gets a warning."""

from statistics import fmean

from segtool.config.tables import Config
from segtool.errors import remark
from segtool.images.formats.read import ImageFile
from segtool.images.series import Series
from segtool.images.values.levels import Levels, Range, enclosing
from segtool.tasks.value_ranges import HEADROOM, fixed_range, of_channel, stored_range

MOST_GAIN, MOST_OFFSET = 2.0, 0.25
"""That training tries. The offset is a share of the range."""
_FAINTEST = 1.5  # In standard deviations of the training pictures.
_STRUCTURED = 3  # Noise reaches as far on one side of its median as on the other.


def range_for(config: Config, file: ImageFile, series: Series, channel: int | None) -> Range:
    ranges, levels = config.input.ranges, of_channel(file.levels(series), channel)
    scale = fixed_range(config, series.dtype) or stored_range(ranges, series.dtype)
    if scale is None:
        known = (Range(*ends) for dtype, ends in ranges.items() if dtype != "uint8")
        fitting = (each for each in known if not _how_beyond(config, levels, each))
        scale = next(fitting, None) or enclosing(levels, series.dtype)
        remark(
            f"the model has not met {series.dtype} files, and takes {scale.black:g} to "
            f"{scale.white:g} as their range. Check the masks of nearly empty frames"
        )
        return scale
    planes = [of_channel(each, channel) for each in file.plane_levels(series)]
    if odd := next((each for each in planes if _how_beyond(config, each, scale)), None):
        what = f"part of {file.path}" if len(planes) > 1 else file.path
        remark(
            f"{what} is {_how_beyond(config, odd, scale)} than the training pictures ({odd.low:g} "
            f"to {odd.high:g}, where their range is {scale.black:g} to {scale.white:g}), so its "
            "mask may be wrong: rescale it, or fine-tune with --init"
        )
    return scale


def _how_beyond(config: Config, levels: Levels | None, scale: Range) -> str | None:
    if levels is None or not config.model.means:
        return None
    low, middle, high = ((value - scale.black) / scale.span for value in levels[:3])
    mean, spread = fmean(config.model.means), fmean(config.model.spreads)
    if high > 1 + HEADROOM or low > mean + 1.5 * MOST_OFFSET:
        return "far brighter"
    if high < mean - 1.5 * MOST_OFFSET or low < -HEADROOM:
        return "far darker"
    near, far = sorted([middle - low, high - middle])
    return "far fainter" if far > _STRUCTURED * near and high - low < _FAINTEST * spread else None
