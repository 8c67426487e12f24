"""Options that several commands share."""

import math
import re
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import typer
from typer import Argument, Option


class Size(NamedTuple):
    height: int
    width: int


def parse_size(text: str | None) -> Size | None:
    if text is None:
        return None
    match = re.fullmatch(
        r"\s*([1-9]\d{0,8})\s*[x\N{MULTIPLICATION SIGN}]\s*([1-9]\d{0,8})\s*", text.lower()
    )
    if not match:
        raise typer.BadParameter(f"expected WIDTHxHEIGHT, such as 768x512, not {text!r}")
    return Size(int(match[2]), int(match[1]))


def positive(value: float | None) -> float | None:
    if value is not None and not (value > 0 and math.isfinite(value)):
        raise typer.BadParameter(f"must be above 0, not {value}")
    return value


Paths = Annotated[list[Path], Argument(help="Pictures or stacks, or folders of them.")]
Device = Annotated[
    str | None, Option(metavar="NAME", help="cpu, cuda or cuda:N. Default: CUDA when present.")
]
Precision = Annotated[
    Literal["auto", "float32"],
    Option(help="auto multiplies in 16 bits where that is faster."),
]
Threads = Annotated[int | None, Option(min=1, max=1024, metavar="N", help="Default: all cores.")]
Json = Annotated[bool, Option("--json", help="Print one JSON document.")]
Force = Annotated[bool, Option("--force", help="Replace outputs that exist.")]
Model = Annotated[Path, Option(help="A run folder, its model.safetensors, or builtin:NAME.")]
Config = Annotated[
    str | None, Option(metavar="NAME|FILE", help="A preset (see `segtool info`) or a TOML file.")
]
Targets = Annotated[
    Path | None, Option(metavar="PATH", help="What each picture should become, matched by name.")
]
Masks = Annotated[
    Path | None, Option(metavar="PATH", help="Each picture's classes or objects, matched by name.")
]
Ignore = Annotated[
    str | None,
    Option(metavar="VALUE", help="The masks' value, or colour as R,G,B, that means unlabelled."),
]
Channel = Annotated[
    str | None, Option(metavar="N|NAME", help="The one to look at, by number from 1 or by name.")
]
Tile = Annotated[
    int | None, Option(min=1, metavar="N", help="Tile side in pixels. Smaller saves memory.")
]
Out = Annotated[Path, Option(help="A file for one picture. Otherwise a folder.")]
Compare = Annotated[
    bool, Option("--compare", help="Add a sheet of input, output and their difference.")
]
Strength = Annotated[
    float, Option(min=0, max=1, metavar="S", help="0 gives the input, and 1 the model's result.")
]
Psnr = Annotated[
    float | None, Option(metavar="DB", help="A codec's quality: 32 is fair, and 42 very good.")
]
MaxError = Annotated[
    float | None,
    Option(metavar="E", help="The most that a codec may change a value, in the file's units."),
]
Timings = Annotated[bool, Option("--timings", help="Show each layer's time.")]
Format = Annotated[
    str | None,
    Option(
        metavar="EXT",
        help="png, tif, fits, jpg, webp, avif, bmp or gif. Default: a lossless one.",
    ),
]
Quality = Annotated[
    int | None, Option(min=1, max=100, metavar="N", help="Of JPEG, WebP or AVIF output.")
]
Strip = Annotated[
    bool, Option("--strip", help="Leave out EXIF, GPS, calibration and all other metadata.")
]
Csv = Annotated[Path | None, Option(metavar="FILE", help="Also write the rows as CSV.")]

BenchModel = Annotated[Path | None, Option(help="A trained model, in place of --config.")]
BenchSize = Annotated[str | None, Option(metavar="WxH", help="Of the input.")]
Batch = Annotated[int | None, Option(min=1, metavar="N", help="Pictures per batch.")]
Image = Annotated[
    Path | None, Option(metavar="FILE", help="A picture to feed. Default: photo-like noise.")
]
Seconds = Annotated[float, Option(callback=positive, metavar="S", help="Time per measurement.")]
