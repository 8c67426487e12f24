"""Labels as pictures: a mask like the training masks, probabilities, and an overlay."""

import colorsys

import numpy as np

from segtool.config.fitted import Swatch
from segtool.config.tables import MasksConfig
from segtool.images.description import recast, with_nodata
from segtool.images.formats import palette
from segtool.images.picture import Picture
from segtool.images.series import Series

_OPACITY = 0.4
_HUES = "e6194b 3cb44b ffe119 4363d8 f58231 911eb4 42d4f4 f032e6 bfef45 fabed4 469990 9a6324"
_GOLDEN_TURN = 0.381966


def mask_series(source: Series, config: MasksConfig, alpha: bool) -> Series:
    """With the source's planes, pixel size and place on the map."""
    rgb, spare = config.form == "colours", unlabelled(config)
    series = series_like(source, 3 if rgb else 1, config.dtype, rgb).model_copy(
        update={"alpha": alpha}
    )
    if config.form == "palette":
        colours = np.zeros((3, 256), np.uint16)
        for swatch in spare, *config.classes:
            colours[:, swatch.value] = np.multiply(swatch.look, 257)
        layout = series.tiff.model_copy(update={"colormap": palette.packed(colours, 8)})
        series = series.model_copy(update={"tiff": layout})
    holes = source.nodata is not None or source.tiff.masked
    return with_nodata(series, spare.value if holes and not rgb else None)


def chances_series(source: Series, config: MasksConfig) -> Series:
    series = series_like(source, len(config.classes), "float32", False)
    return with_nodata(series, np.nan if source.nodata is not None or source.tiff.masked else None)


def as_mask(labels: np.ndarray, config: MasksConfig, alpha: bool = False) -> Picture:
    swatches = config.classes[0] if alpha else unlabelled(config), *config.classes
    rows = [s.look if config.form == "colours" else [s.value] for s in swatches]
    opacity = (labels > 0) * np.uint8(255) if alpha else None
    return Picture(np.array(rows, config.dtype).take(labels, 0), opacity)


def unlabelled(config: MasksConfig) -> Swatch:
    """What marks the pixels where a picture has no data."""
    if config.unlabelled:
        return config.unlabelled
    values, colours = ({getattr(c, key) for c in config.classes} for key in ("value", "colour"))
    top = 127 if config.dtype == "int8" else 255
    value = max(set(range(top + 1)) - values)
    colour = min({f"#{grey:02x}{grey:02x}{grey:02x}" for grey in range(256)} - colours)
    return Swatch(
        value=None if config.form == "colours" else value,
        colour=None if config.form == "values" else colour,
    )


def class_colours(config: MasksConfig) -> np.ndarray:
    """(classes, 3), in 0..1: the masks' own, unless a tint of them would not show."""
    own = np.array([each.look for each in config.classes]) / 255
    if np.ptp(own, axis=1).any() and (len(own) > 2 or np.ptp(own[np.argmin(config.shares)])):
        return own
    first = np.frombuffer(bytes.fromhex(_HUES), np.uint8).reshape(-1, 3) / 255
    more = [
        colorsys.hsv_to_rgb(i * _GOLDEN_TURN % 1, 0.9, 0.45 + i % 2 / 2) for i in range(len(own))
    ]
    return np.concatenate([first, more])[: len(own)]


def overlaid(values: np.ndarray, labels: np.ndarray, config: MasksConfig) -> np.ndarray:
    """(H, W, 3) in 0..1, from such `values`. Of two classes, only the rarer is tinted."""
    colours = np.insert(class_colours(config), 0, 0, 0).astype(np.float32)
    opacity = np.r_[0, [_OPACITY] * len(config.classes)].astype(np.float32)
    if len(config.classes) == 2:
        opacity[1 + np.argmax(config.shares)] = 0
    shown = values[..., np.arange(3) % values.shape[2]].clip(0, 1)
    return np.asarray(shown + opacity[labels, None] * (colours[labels] - shown))


def series_like(source: Series, channels: int, dtype: str, colour: bool) -> Series:
    series = recast(source, channels, dtype, colour)
    layout = series.tiff.model_copy(update={"masked": False})
    plain: dict[str, object] = {
        "profile": None,
        "png_colour": {},
        "png_text": (),
        "exif": None,
        "alpha": False,
        "tiff": layout,
    }
    return series.model_copy(update=plain)
