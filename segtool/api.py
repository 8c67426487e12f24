"""The command line's jobs as Python functions."""

import copy
import json
import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from segtool.config.file import with_mask_options
from segtool.data.dataset import Files
from segtool.devices import choose_device
from segtool.errors import UsageError
from segtool.images.formats.array import ArrayReader
from segtool.images.formats.read import ImageFile, require_aligned
from segtool.inference.predictor import Predictor
from segtool.model.network import Network
from segtool.precision import Precision
from segtool.storage.model_file import load
from segtool.tasks.head import Options
from segtool.training import train as training
from segtool.training.asked import usual_folder
from segtool.training.loop import Progress
from segtool.training.request import Request
from segtool.training.validation import evaluating

Place = str | os.PathLike[str]
Arrays = np.ndarray | Sequence[np.ndarray]


def train(
    paths: Place | Sequence[Place] | Arrays,
    out: Place | None = None,
    *,
    config: Place | None = None,
    overrides: Mapping[str, object] | None = None,
    targets: Place | Arrays | None = None,
    masks: Place | Arrays | None = None,
    objects: bool = False,
    channel: int | str | None = None,
    axes: str | None = None,
    ignore: int | str | None = None,
    names: Sequence[str] = (),
    init: Place | Network | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    seed: int | None = None,
    resume: bool = False,
    device: str | None = None,
    precision: Precision = "auto",
    progress: Callable[[Progress], None] | None = None,
) -> Network:
    """Trains a model, as `segtool train` does. Each file that is skipped gives a warning.

    Args:
        paths: Pictures or stacks, or folders of them; or one array, or a list of arrays.
        out: The run folder. By default, runs/<the first path's name>, or runs/arrays.
        config: A preset's name, or a TOML file.
        overrides: Changes to the config, such as {"train.crop": 64}.
        targets: What each picture should become. Files are matched by name, and arrays in order.
        masks: Each picture's classes, matched likewise. The model is then a segmenter.
        objects: Whether to tell the masks' objects apart, in place of learning classes.
        channel: The one for a segmenter to look at, by its number from 1 or its name.
        axes: Of the arrays, as for `predict`. Targets and masks may lack the C.
        ignore: The masks' value, or colour as "R,G,B", that means unlabelled.
        names: Of the classes, in order.
        init: A model to fine-tune, or its path.
        minutes: The time budget. By default, 5.
        steps: A budget of steps in its place, for a repeatable run.
        seed: By default, 0.
        resume: Whether to carry on from the checkpoint in `out`.
        device: "cpu", "cuda" or "cuda:N". By default, CUDA when present.
        precision: On a GPU, "auto" works in 16-bit floats between the layers.
        progress: Called a few times a second, with the step, the scores and the time left.

    Returns:
        The best model, on the CPU and in eval mode.
    """
    given, guide, arrays = _listed(paths), masks if targets is None else targets, None
    if not given:
        raise UsageError("there are no pictures to train on")
    if isinstance(guide, str | os.PathLike | None) and all(
        isinstance(p, str | os.PathLike) for p in given
    ):
        sources = tuple(map(Path, given))
    else:
        sources, arrays = (
            (Path("arrays"),),
            _as_files(given, None if guide is None else _listed(guide), axes),
        )

    def named(guides: Any) -> Path | None:
        return None if guides is None else sources[0] if arrays else Path(guides)

    request = Request(
        sources,
        Path(out) if out else usual_folder(sources[0]),
        config=None if config is None else str(config),
        overrides=tuple(f"{key}={_toml(value)}" for key, value in (overrides or {}).items()),
        targets=named(targets),
        steps=steps,
        minutes=minutes,
        seed=seed,
        resume=resume,
        init=init if init is None or isinstance(init, Network) else Path(init),
        masks=named(masks),
        ignore=None if ignore is None else str(ignore),
        names=tuple(names.split(",") if isinstance(names, str) else names),
        precision=precision,
        objects=objects,
        channel=None if channel is None else str(channel),
        arrays=arrays,
    )
    outcome = training.train(
        request, choose_device(device), progress or training.ignore, warnings.warn
    )
    if outcome and not outcome.finished:
        raise KeyboardInterrupt(f"the checkpoint is in {request.out}")
    return load(request.out)


def predict(
    model: Network | Place,
    image: ArrayLike,
    *,
    axes: str | None = None,
    channel: int | str | None = None,
    tile: int | None = None,
    strength: float = 1.0,
    psnr: float | None = None,
    max_error: float | None = None,
    precision: Precision = "auto",
) -> np.ndarray:
    """What `segtool reconstruct` or `segment` would write for a file that held `image`.

    Args:
        model: A model, which runs on its own device, or a model's path.
        image: A picture or stack of any real type, in its own units. NaN is no-data.
        axes: A letter for each axis: Y, X, C for channels, and any other for planes.
        channel: The one for a segmenter to look at, by its number from 1.
        tile: A tile's side in pixels. Smaller saves memory.
        strength: 0 gives the input, and 1 the model's result.
        psnr: The quality, in dB, at which a codec stores it.
        max_error: Or the most that a codec may change a value by.
        precision: On a GPU, "auto" works in 16-bit floats between the layers.

    Returns:
        A picture with the same axes or, from a segmenter, a mask or numbered objects.
    """
    network = model if isinstance(model, Network) else load(model)
    reader = ArrayReader(np.asarray(image), axes, network.architecture.picture_channels)
    if channel is not None:
        network = copy.copy(network)
        network.config = with_mask_options(network.config, None, str(channel))
    with evaluating(network):
        predictor = Predictor(
            network,
            Options(strength, channel_given=channel is not None, psnr=psnr, max_error=max_error),
            tile,
            precision,
        )
        with predictor.predicted(ImageFile(Path("the array"), reader)) as predicted:
            return predictor.head.array(predicted, reader)


def _listed(given: Any) -> list[Any]:
    return (
        [*given]
        if isinstance(given, Sequence | Iterator) and not isinstance(given, str)
        else [given]
    )


def _as_files(pictures: list[Any], guides: list[Any] | None, axes: str | None) -> dict[Path, Files]:
    if any(isinstance(each, str | os.PathLike) for each in pictures + (guides or [])):
        raise UsageError(
            "give all as paths or all as arrays. As paths, targets or masks are one folder or file"
        )
    if guides is not None and len(guides) != len(pictures):
        raise UsageError(f"{len(pictures)} arrays need as many targets or masks, not {len(guides)}")
    files: dict[Path, Files] = {}
    for number, picture in enumerate(map(np.asarray, pictures)):
        if axes is None and picture.ndim == 3 and len(picture) == 3 and picture.shape[2] > 4:
            raise UsageError(
                f'{picture.shape} could be colours or planes: give axes="CYX" or "ZYX"'
            )
        file = ImageFile(Path(f"array {number}"), reader := ArrayReader(picture, axes))
        files[file.path] = file, None
        if guides:
            guide, own = np.asarray(guides[number]), reader.axes
            if guide.ndim < len(own.replace("C", "")):
                raise UsageError(
                    f"array {number} is {picture.shape}, but its target is {guide.shape}"
                )
            theirs = {-1: own.replace("C", ""), 1: own + "C"}.get(guide.ndim - len(own), own)
            partner = ImageFile(Path(f"number {number}"), ArrayReader(guide, theirs))
            require_aligned(file, partner)
            files[file.path] = file, partner
    return files


def _toml(value: object) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key} = {_toml(item)}" for key, item in value.items()) + "}"
    return json.dumps(value, default=lambda number: number.tolist())
