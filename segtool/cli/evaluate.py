"""segtool evaluate"""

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

    from segtool.files import require_suffix
    from segtool.storage.outputs import guard

    early.check_model(model)
    if csv:
        require_suffix(csv, ".csv")
        guard([csv], [path, targets, masks], force)

    from segtool.cli import output
    from segtool.config.file import with_ignored
    from segtool.devices import choose_device
    from segtool.inference.evaluate import evaluate
    from segtool.inference.predictor import Predictor
    from segtool.storage.model_file import load

    network, problems = load(model).to(choose_device(device, threads)), output.Problems()

    def track(names: list[Path]) -> Iterable[Path]:
        return output.progress(names, len(names), "Evaluating")

    network.config = with_ignored(network.config, ignore)
    given: Any = {"targets": targets, "masks": masks, "noise": noise, "seed": seed, "track": track}
    result = evaluate(Predictor(network, precision=precision), path, warn=problems, **given)
    if csv:
        output.write_csv(csv, [vars(score) for score in result.images])
    if json:
        output.print_json(vars(result) | {"failed": problems.messages})
    else:
        output.show_all(result.show())
    problems.exit_if_any()
