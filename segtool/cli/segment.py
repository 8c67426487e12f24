"""segtool segment"""

from pathlib import Path
from typing import Annotated

from typer import Option

from segtool.cli import early, options


def segment(
    paths: options.Paths,
    model: options.Model,
    out: options.Out,
    overlay: Annotated[
        bool, Option("--overlay", help="Add the picture with its classes tinted.")
    ] = False,
    probabilities: Annotated[
        bool, Option("--probabilities", help="Add a float TIFF with a channel for each class.")
    ] = False,
    csv: Annotated[Path | None, Option(metavar="FILE", help="Also write the areas as CSV.")] = None,
    tile: options.Tile = None,
    strip: options.Strip = False,
    force: options.Force = False,
    device: options.Device = None,
    precision: options.Precision = "auto",
    threads: options.Threads = None,
    json: options.Json = False,
) -> None:
    """Write masks with a trained segmenter, and measure each class's area."""
    early.check_job(model, paths, out, force or out.is_dir())  # The model decides the extension.

    from segtool.cli.processing import Processing, loaded

    machine = device, threads, precision
    predictor = loaded(
        "segment", model, machine, tile, strip=strip, overlay=overlay, probabilities=probabilities
    )
    files = Processing.of(predictor, paths, out, force)
    if csv:
        files.guard_table(csv, force)
    if files.run(predictor.write, "Segmenting", predictor.workers) and csv:
        files.write_table(csv)
    files.report(json)
