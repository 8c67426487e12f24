"""segtool segment"""

from pathlib import Path
from typing import Annotated

from typer import Option

from segtool.cli import early, options


def segment(
    paths: options.Paths,
    model: options.Model,
    out: options.Out,
    channel: options.Channel = None,
    overlay: Annotated[
        bool, Option("--overlay", help="Add the picture with classes tinted or objects outlined.")
    ] = False,
    probabilities: Annotated[
        bool, Option("--probabilities", help="Add a float TIFF with a channel for each class.")
    ] = False,
    rois: Annotated[bool, Option("--rois", help="Add the objects as ImageJ ROIs.")] = False,
    measure: Annotated[
        Path | None, Option(metavar="FILE", help="Write each object's size and brightness as CSV.")
    ] = None,
    csv: Annotated[
        Path | None, Option(metavar="FILE", help="Write each plane's areas or count as CSV.")
    ] = None,
    tile: options.Tile = None,
    strip: options.Strip = False,
    force: options.Force = False,
    device: options.Device = None,
    precision: options.Precision = "auto",
    threads: options.Threads = None,
    json: options.Json = False,
) -> None:
    """Find classes or objects in pictures, and measure them."""
    early.check_job(model, paths, out, force or out.is_dir())  # The model decides the extension.

    from segtool.cli import output
    from segtool.cli.processing import Processing, loaded

    extras = {"overlay": overlay, "probabilities": probabilities, "rois": rois, "measure": measure}
    machine = device, threads, precision
    predictor = loaded("segment", model, machine, tile, channel, strip=strip, **extras)
    files = Processing.of(predictor, paths, out, force)
    files.guard_tables([csv, measure], force)
    if reports := files.run(predictor.write, "Segmenting", predictor.workers):
        if csv:
            files.write_table(csv, [row for report in reports for row in report.rows()])
        if measure:
            rows = predictor.head.measurements(reports)
            files.write_table(measure, rows, [*next(rows)])
    tables = ", ".join(map(str, filter(None, [measure, csv])))
    files.report(json, lambda: output.line(f"Wrote {tables}") if tables else None)
