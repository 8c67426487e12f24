"""Which of a file's channels a segmenter looks at."""

from collections.abc import Iterator

from segtool.config.architecture import MOST_CHANNELS
from segtool.config.draft import Draft
from segtool.config.tables import Config, MasksConfig
from segtool.data.dataset import Dataset
from segtool.errors import ChannelError, SegtoolError, UsageError
from segtool.images.formats.axes import COLOURS, channel_in, channel_names, choices
from segtool.images.formats.read import ImageFile
from segtool.images.picture import Picture
from segtool.images.series import Series
from segtool.tasks.value_ranges import usual_channels

ALL = "all"


def named_channel(masks: MasksConfig, file: ImageFile, series: Series) -> int | None:
    """Its place from 0. None if none is named, or there is nothing to choose from."""
    if masks.channel in (None, ALL) or series.channels == 1:
        return None
    assert masks.channel is not None
    by_name = masks.channel_name and any(map(_own_name, channel_names(file, series)))
    return channel_in(file, series, (by_name and masks.channel_name) or masks.channel)


def channel_for(config: Config, file: ImageFile, series: Series) -> int | None:
    """Its place from 0, or None for all of them."""
    takes, masks = config.model.channels, config.masks
    if takes > 1 and masks.channel not in (None, ALL):
        raise UsageError(f"this model takes {takes} channels together: leave --channel out")
    if takes > 1 or series.channels == 1:
        if series.channels != takes and (series.channels, takes) != (1, 3):
            raise SegtoolError(
                f"{file.path} has {series.channels} channels, and this model takes {takes}"
            )
        return None
    photograph = series.colour and (series.channels, series.dtype) == (3, "uint8")
    if masks.channel == ALL or (masks.channel is None and photograph and masks.classes):
        return None
    try:
        if (channel := named_channel(masks, file, series)) is None:
            raise ChannelError(
                f"{file.path} has {series.channels} channels, and this model takes 1: "
                f"{choices(file, series)}, or {ALL} for their mean"
            )
    except ChannelError:
        if not series.colour or len(used := file.surveyed(series, _different)) > 1:
            raise
        return min(used, default=0)  # It is a grey picture, or one stain, saved as RGB.
    return channel


def require_channel(masks: MasksConfig, file: ImageFile) -> None:
    """One that was asked for must be there. A lone channel with no name goes by any."""
    for series in file.series if masks.channel not in (None, ALL) else ():
        if isinstance(masks.channel, int) or channel_names(file, series) != [""]:
            channel_in(file, series, masks.channel or 1)


def inherit_channel(draft: Draft, earlier: MasksConfig) -> None:
    if not draft.chose("masks", "channel"):
        draft.fit("masks", channel=earlier.channel, channel_name=earlier.channel_name)


def fit_channels(draft: Draft, dataset: Dataset) -> None:
    """A network learns from all channels, unless one is named. An inherited name may not apply."""

    def name(file: ImageFile, _: ImageFile | None, plane: int) -> str:
        if draft.chose("masks", "channel"):
            require_channel(draft.config.masks, file)
        channel = named_channel(draft.config.masks, file, series := file.series_of(plane))
        return _own_name(channel_names(file, series)[channel or 0])

    def is_one_stain(file: ImageFile, _: ImageFile | None, plane: int) -> bool:
        series = file.series_of(plane)
        return series.channels == 1 or (
            series.colour and len(file.surveyed(series, _different)) < 2
        )

    if (
        draft.fine_tuning
        and draft.config.model.channels == 1
        and not draft.chose("masks", "channel")
        and all(dataset.sample(is_one_stain))
    ):
        return
    try:
        names = set(dataset.sample(name))
    except ChannelError:
        if draft.chose("masks", "channel"):
            raise
        draft.fit("masks", channel=None, channel_name=None)
    if isinstance(draft.config.masks.channel, int) and len(names) == 1 and all(names):
        draft.fit("masks", channel_name=names.pop())
    usual, named = draft.config.model.channels, draft.config.masks.channel not in (None, ALL)
    channels = 1 if named else usual_channels(dataset.inputs)
    if channels > MOST_CHANNELS:
        raise SegtoolError(f"pictures of {channels} channels: the limit is {MOST_CHANNELS}")
    kept = draft.chose("model", "channels") or (draft.fine_tuning and usual > channels)
    if kept and not named and {channels, usual} == {1, 3}:
        channels = usual
        if usual == 1:
            draft.fit("masks", channel=ALL)
    if channels != usual:
        draft.fit("model", means=[], spreads=[])
    draft.require("model", channels=channels)


def channel_remark(config: Config) -> dict[str, bool]:
    masks, count = config.masks, config.model.channels
    named = masks.channel not in (None, ALL)
    own = f" ({masks.channel_name})" * bool(masks.channel_name)
    return {
        f"in files of several channels, it looks at {masks.channel}{own}": named,
        f"learning from all {count} channels together: --channel chooses one": count > 1,
    }


def _own_name(name: str) -> str:
    return "" if name in COLOURS else name


def _different(pictures: Iterator[Picture]) -> set[int]:
    """The channels that show something, and not just what the first does."""
    used = set[int]()
    for pixels in (picture.filled() for picture in pictures):
        first, *rest = (pixels[..., channel] for channel in range(pixels.shape[2]))
        used |= {0} if first.min() < first.max() else set()
        used |= {n for n, c in enumerate(rest, 1) if c.min() < c.max() and (c != first).any()}
    return used
