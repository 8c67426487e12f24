"""segtool reconstruct"""

from typing import Any

from segtool.cli import early, options
from segtool.images.formats.suffixes import chosen_suffix


def reconstruct(
    paths: options.Paths,
    model: options.Model,
    out: options.Out,
    strength: options.Strength = 1.0,
    psnr: options.Psnr = None,
    max_error: options.MaxError = None,
    format: options.Format = None,
    quality: options.Quality = None,
    compare: options.Compare = False,
    timings: options.Timings = False,
    tile: options.Tile = None,
    strip: options.Strip = False,
    force: options.Force = False,
    device: options.Device = None,
    precision: options.Precision = "auto",
    threads: options.Threads = None,
    json: options.Json = False,
) -> None:
    """Reconstruct or denoise pictures with a trained model."""
    early.check_aim(psnr, max_error)
    early.check_job(model, paths, out, force, chosen_suffix(format))

    from segtool.cli.processing import COMPARED, Processing, loaded

    asked: Any = {"strength": strength, "format": format, "quality": quality, "compare": compare}
    asked |= {"strip": strip, "psnr": psnr, "max_error": max_error}
    asked["comparisons"] = COMPARED * (not timings)
    predictor = loaded("reconstruct", model, (device, threads, precision), tile, **asked)
    files = Processing.of(predictor, paths, out, force)
    files.run_and_report(predictor.write, "Writing", predictor, timings, json)
