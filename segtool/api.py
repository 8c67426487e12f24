"""The command line's jobs as Python functions."""

import json
import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from segtool.devices import choose_device
from segtool.images.formats.array import ArrayReader
from segtool.images.formats.read import ImageFile
from segtool.images.masks.write import as_mask, mask_series
from segtool.inference.predictor import Predictor
from segtool.inference.segmenter import Segmenter
from segtool.model.network import Network
from segtool.precision import Precision
from segtool.storage.model_file import load
from segtool.training import train as training
from segtool.training.request import Request, usual_folder
from segtool.training.validation import evaluating

Place = str | os.PathLike[str]


def train(
    paths: Place | Sequence[Place],
    out: Place | None = None,
    *,
    config: Place | None = None,
    overrides: Mapping[str, object] | None = None,
    targets: Place | None = None,
    masks: Place | None = None,
    ignore: int | str | None = None,
    names: Sequence[str] = (),
    init: Place | Network | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    seed: int | None = None,
    resume: bool = False,
    device: str | None = None,
    precision: Precision = "auto",
) -> Network:
    """Trains a model, as `segtool train` does. Each file that is skipped gives a warning.

    Args:
        paths: Pictures or stacks, or folders of them.
        out: The run folder. By default, runs/<the first path's name>.
        config: A preset's name, or a TOML file.
        overrides: Changes to the config, such as {"train.crop": 64}.
        targets: What each picture should become, matched by name.
        masks: Each picture's classes, matched by name. The model is then a segmenter.
        ignore: The masks' value, or colour as "R,G,B", that means unlabelled.
        names: Of the classes, in order.
        init: A model to fine-tune, or its path.
        minutes: The time budget. By default, 5.
        steps: A budget of steps in its place, for a repeatable run.
        seed: By default, 0.
        resume: Whether to carry on from the checkpoint in `out`.
        device: "cpu", "cuda" or "cuda:N". By default, CUDA when present.
        precision: On a GPU, "auto" works in 16-bit floats between the layers.

    Returns:
        The best model, on the CPU and in eval mode.
    """
    sources = tuple(map(Path, [paths] if isinstance(paths, str | os.PathLike) else paths))
    request = Request(
        sources,
        Path(out) if out else usual_folder(sources[0]),
        config=None if config is None else str(config),
        overrides=tuple(f"{key}={_toml(value)}" for key, value in (overrides or {}).items()),
        targets=None if targets is None else Path(targets),
        steps=steps,
        minutes=minutes,
        seed=seed,
        resume=resume,
        init=init if init is None or isinstance(init, Network) else Path(init),
        masks=None if masks is None else Path(masks),
        ignore=None if ignore is None else str(ignore),
        names=tuple(names),
        precision=precision,
    )
    outcome = training.train(request, choose_device(device), warn=warnings.warn)
    if outcome and not outcome.finished:
        raise KeyboardInterrupt(f"the checkpoint is in {request.out}")
    return load(request.out)


def predict(
    model: Network | Place,
    image: ArrayLike,
    *,
    axes: str | None = None,
    tile: int | None = None,
    strength: float = 1.0,
    precision: Precision = "auto",
) -> np.ndarray:
    """What `segtool reconstruct` or `segment` would write for a file that held `image`.

    Args:
        model: A model, which runs on its own device, or a model's path.
        image: A picture or stack of any real type, in its own units. NaN is no-data.
        axes: A letter for each axis: Y, X, C for channels, and any other for planes.
        tile: A tile's side in pixels. Smaller saves memory.
        strength: 0 gives the input, and 1 the model's result.
        precision: On a GPU, "auto" works in 16-bit floats between the layers.

    Returns:
        A picture with the same axes or, from a segmenter, a mask.
    """
    network = model if isinstance(model, Network) else load(model)
    reader = ArrayReader(np.asarray(image), axes, network.config.model.channels)
    file, masks = ImageFile(Path("the array"), reader), network.config.masks
    with evaluating(network):
        if masks.classes:
            found = Segmenter(network, tile, precision).planes(file)
            made = (as_mask(each.labels, masks) for each in found)
            mask = reader.assemble(mask_series(file.series[0], masks, False), made)
            return mask if masks.form == "colours" else reader.without_channels(mask)
        predictor = Predictor(network, tile, strength, precision)
        planes = (prediction.result for prediction in predictor.planes(file))
        return reader.assemble(predictor.describe(file)[0], planes)


def _toml(value: object) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key} = {_toml(item)}" for key, item in value.items()) + "}"
    return json.dumps(value)
