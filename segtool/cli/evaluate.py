"""segtool evaluate"""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from segtool.cli import early, options
from segtool.errors import UsageError


def evaluate(
    path: Annotated[Path, Argument(help="A picture or stack, or a folder of them.")],
    model: options.Model,
    targets: options.Targets = None,
    masks: options.Masks = None,
    channel: options.Channel = None,
    ignore: options.Ignore = None,
    noise: Annotated[
        float | None,
        Option(
            callback=options.positive,
            metavar="SIGMA",
            help="Add Gaussian noise first, on the 0..255 scale.",
        ),
    ] = None,
    seed: Annotated[int, Option(min=0, metavar="N", help="Of the noise.")] = 0,
    psnr: options.Psnr = None,
    max_error: options.MaxError = None,
    plot: Annotated[
        Path | None,
        Option(metavar="FILE", help="Draw a codec's bits against PSNR, with other formats'."),
    ] = None,
    csv: options.Csv = None,
    force: options.Force = False,
    device: options.Device = None,
    precision: options.Precision = "auto",
    threads: options.Threads = None,
    json: options.Json = False,
) -> None:
    """Score a model by PSNR and SSIM, by IoU and Dice, or by F1."""
    if masks and (targets or noise):
        raise UsageError("--masks goes with neither --targets nor --noise")
    if not masks and (ignore, channel) != (None, None):
        raise UsageError(f"--{'channel' if ignore is None else 'ignore'} needs --masks")

    from segtool.files import require_suffix, write_file
    from segtool.storage.outputs import guard

    early.check_aim(psnr, max_error)
    early.check_model(model)
    if csv:
        require_suffix(csv, ".csv")
    if plot:
        require_suffix(plot, ".png", ".svg", ".pdf")
    guard([csv, plot], [path, targets, masks], force)

    from segtool.cli import output
    from segtool.config.file import with_mask_options
    from segtool.devices import choose_device
    from segtool.inference.curves import measure_curves, plot_curves
    from segtool.inference.evaluate import evaluate
    from segtool.inference.predictor import Predictor
    from segtool.storage.model_file import load
    from segtool.tasks.head import Options

    network, problems = load(model).to(choose_device(device, threads)), output.Problems()

    def track(names: list[Path]) -> Iterable[Path]:
        return output.progress(names, len(names), "Evaluating")

    network.config = with_mask_options(network.config, ignore, channel)
    given: Any = {"targets": targets, "masks": masks, "noise": noise, "seed": seed, "track": track}
    asked = Options(
        psnr=psnr, max_error=max_error, comparisons=math.inf, channel_given=bool(channel)
    )
    predictor = Predictor(network, asked, precision=precision)
    if plot and not predictor.compressor:
        raise UsageError("--plot needs a codec, such as --model builtin:compact")
    result = evaluate(predictor, path, warn=problems, **given)
    if csv:
        output.write_csv(csv, [*map(_row, result.images)])
    if plot:
        curves = measure_curves(network, path, precision, track)
        write_file(plot, plot_curves(curves, plot.suffix[1:].lower()))
    if json:
        output.print_json(vars(result) | {"failed": problems.messages})
    else:
        output.show_all(result.show())
        if plot:
            alone = ". Other formats are drawn only if all pictures are opaque 8-bit grey or RGB"
            output.line(f"Wrote {plot}{alone * (len(curves) == 1)}")
    problems.exit_if_any()


def _row(score: Any) -> dict[str, Any]:
    """A codec's has a column for each other format, whether it was tried or not."""
    from segtool.images.other_formats import NAMES

    row = dict(vars(score))
    others = row.pop("other_formats", {})
    return row | {f"{name} bits_per_pixel": others.get(name) for name in NAMES if others}
