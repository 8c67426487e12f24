"""segtool evaluate"""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from segtool.cli import options
from segtool.errors import UsageError

if TYPE_CHECKING:
    from segtool.inference.evaluate import Evaluation


def evaluate(
    path: Annotated[Path, Argument(help="A picture or stack, or a folder of them.")],
    model: options.Model,
    targets: options.Targets = None,
    masks: options.Masks = None,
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
    csv: options.Csv = None,
    force: options.Force = False,
    device: options.Device = None,
    precision: options.Precision = "auto",
    threads: options.Threads = None,
    json: options.Json = False,
) -> None:
    """Score a model by PSNR and SSIM, or a segmenter by IoU and Dice."""
    if masks and (targets or noise):
        raise UsageError("--masks goes with neither --targets nor --noise")
    if ignore is not None and not masks:
        raise UsageError("--ignore needs --masks")

    from segtool.cli import output
    from segtool.cli.class_tables import show_scores
    from segtool.config.file import with_ignored
    from segtool.devices import choose_device
    from segtool.files import require_suffix
    from segtool.inference.evaluate import evaluate
    from segtool.inference.evaluate_masks import evaluate_masks
    from segtool.inference.predictor import Predictor
    from segtool.inference.segmenter import Segmenter
    from segtool.storage.model_file import load
    from segtool.storage.outputs import guard

    if csv:
        require_suffix(csv, ".csv")
        guard([csv], [path, targets, masks], force)
    network, problems = load(model).to(choose_device(device, threads)), output.Problems()

    def track(names: list[Path]) -> Iterable[Path]:
        return output.progress(names, len(names), "Evaluating")

    result: Any
    if masks:
        config = with_ignored(network.config, ignore).masks
        segmenter = Segmenter(network, precision=precision)
        result = evaluate_masks(segmenter, path, masks, config, problems, track)
    else:
        result = evaluate(
            Predictor(network, precision=precision),
            path,
            targets=targets,
            noise=noise,
            seed=seed,
            warn=problems,
            track=track,
        )
    if csv:
        output.write_csv(csv, [vars(score) for score in result.images])
    if json:
        output.print_json(vars(result) | {"failed": problems.messages})
    else:
        (show_scores if masks else _show)(result)
    problems.exit_if_any()


def _show(result: "Evaluation") -> None:
    from segtool.cli.output import CODE_BITS, line
    from segtool.tables import plain, show, table

    columns = {
        "psnr": ("PSNR dB", ".2f"),
        "ssim": ("SSIM", ".4f"),
        "bits_per_pixel": ("bits/pixel", ".1f"),
    }
    rows = table("picture", *(columns[key][0] for key in result.mean))

    def cells(figures: dict[str, float]) -> list[str]:
        return [format(figures[key], columns[key][1]) for key in result.mean]

    for score in result.images:
        rows.add_row(plain(score.name), *cells(vars(score)))
    rows.add_row(f"mean of {len(result.images):,}", *cells(result.mean), style="bold")
    show(rows)
    if "bits_per_pixel" in result.mean:
        line(CODE_BITS, "dim")
