"""segtool evaluate"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from segtool.cli import options


def evaluate(
    path: Annotated[Path, Argument(help="A picture or stack, or a folder of them.")],
    model: options.Model,
    targets: options.Targets = None,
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
    threads: options.Threads = None,
    json: options.Json = False,
) -> None:
    """Score a model by PSNR and SSIM, worst picture first."""
    from segtool.cli import output
    from segtool.devices import choose_device
    from segtool.files import require_suffix
    from segtool.inference.evaluate import evaluate
    from segtool.inference.predictor import Predictor
    from segtool.storage.model_file import load
    from segtool.storage.outputs import guard

    if csv:
        require_suffix(csv, ".csv")
        guard([csv], [path, targets], force)
    problems = output.Problems()
    result = evaluate(
        Predictor(load(model).to(choose_device(device, threads))),
        path,
        targets=targets,
        noise=noise,
        seed=seed,
        warn=problems,
        track=lambda names: output.progress(names, len(names), "Evaluating"),
    )
    if csv:
        output.write_csv(csv, [vars(score) for score in result.images])
    if json:
        output.print_json(vars(result) | {"failed": problems.messages})
    else:
        rows = output.table("picture", "PSNR dB", "SSIM")
        for score in result.images:
            rows.add_row(output.plain(score.name), f"{score.psnr:.2f}", f"{score.ssim:.4f}")
        mean = f"{result.mean['psnr']:.2f}", f"{result.mean['ssim']:.4f}"
        rows.add_row(f"mean of {len(result.images):,}", *mean, style="bold")
        output.show(rows)
    problems.exit_if_any()
