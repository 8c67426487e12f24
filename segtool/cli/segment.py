"""segtool segment"""

from pathlib import Path
from typing import Annotated

from typer import Option

from segtool.cli import options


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
    force: options.Force = False,
    device: options.Device = None,
    precision: options.Precision = "auto",
    threads: options.Threads = None,
    json: options.Json = False,
) -> None:
    """Write masks with a trained segmenter, and measure each class's area."""
    from segtool.cli import output
    from segtool.cli.processing import Processing, loaded
    from segtool.files import require_suffix
    from segtool.storage.outputs import guard

    machine = device, threads, precision
    predictor = loaded(
        "segment", model, machine, tile, overlay=overlay, probabilities=probabilities
    )
    files = Processing.of(predictor, paths, out, force)
    if csv:
        require_suffix(csv, ".csv")
        guard([csv], [job.source for job in files.plan.jobs], force)
    reports = files.run(predictor.write, "Segmenting", predictor.workers)
    if csv and reports:
        output.write_csv(csv, [row for report in reports for row in report.rows()])
    files.report(json)
