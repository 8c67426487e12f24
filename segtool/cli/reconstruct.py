"""segtool reconstruct"""

from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from segtool.cli import options
from segtool.errors import UsageError

if TYPE_CHECKING:
    from segtool.inference.reconstruct import Reconstruction


def reconstruct(
    paths: Annotated[list[Path], Argument(help="Pictures or stacks, or folders of them.")],
    model: options.Model,
    out: Annotated[Path, Option(help="A file for one picture. Otherwise a folder.")],
    format: Annotated[
        str | None,
        Option(
            metavar="EXT",
            help="png, tif, jpg, webp, avif, bmp or gif. Default: PNG, or TIFF for TIFF.",
        ),
    ] = None,
    quality: options.Quality = None,
    compare: Annotated[
        bool, Option("--compare", help="Add a sheet of input, output and their difference.")
    ] = False,
    timings: Annotated[bool, Option("--timings", help="Show each layer's time.")] = False,
    tile: Annotated[
        int | None, Option(min=1, metavar="N", help="Tile side in pixels. Smaller saves memory.")
    ] = None,
    force: options.Force = False,
    device: options.Device = None,
    threads: options.Threads = None,
    json: options.Json = False,
) -> None:
    """Reconstruct or denoise pictures with a trained model."""
    from segtool.cli import output
    from segtool.devices import choose_device
    from segtool.images.write import WRITABLE, require_writable, same_format
    from segtool.inference.jobs import plan_jobs
    from segtool.inference.predictor import Predictor
    from segtool.inference.reconstruct import Reconstruction, lossless_suffix, reconstruct
    from segtool.stopwatch import Clock, Recorder
    from segtool.storage.model_file import identify, load

    chosen = format and f".{format.lower().removeprefix('.')}"
    if format is not None and chosen not in WRITABLE:
        raise UsageError(f"--format {format}: the choices are {', '.join(s[1:] for s in WRITABLE)}")
    problems, network = output.Problems(), load(model).to(choose_device(device, threads))
    plan = plan_jobs(
        paths,
        out,
        lambda source: chosen or lossless_suffix(source),
        settings=(identify(network), quality),
        force=force,
        sheets=compare,
        warn=problems,
    )
    require_writable(first := plan.jobs[0].output, quality)
    if chosen and not same_format(chosen, first.suffix):
        raise UsageError(f"--format {format} contradicts --out {out}: leave one out")
    predictor = Predictor(network, tile)
    recorder = Recorder(network, Clock(network.device)) if timings else None
    work = plan.run(
        lambda job: reconstruct(predictor, job, quality, recorder), Reconstruction, problems
    )
    results = list(output.progress(work, len(plan.jobs), "Reconstructing"))

    profile = None
    if recorder and recorder.calls and results:
        from segtool.bench.layers import recorded_profile

        shape = 1, network.config.model.channels, results[-1].height, results[-1].width
        profile = recorded_profile(
            recorder, sum(r.model_ms for r in results), shape, network.device
        )
    if json:
        output.print_json({"images": results, "failed": problems.messages, "timings": profile})
    elif results:
        _show(results, out)
        if profile:
            from segtool.cli.layer_table import show_layers

            output.line()
            show_layers(profile)
    problems.exit_if_any()


def _show(results: list["Reconstruction"], out: Path) -> None:
    from segtool.cli.output import line, plain, show, table

    scores = [(r.psnr, r.ssim) for r in results if r.psnr is not None and r.ssim is not None]
    rows = table("picture", "size", *(["PSNR dB", "SSIM"] if scores else []), "model ms")
    for r in results:
        quality = [f"{r.psnr:.2f}", f"{r.ssim:.4f}"] if scores else []
        size = f"{r.width}x{r.height}" + f", {r.planes:,} planes" * (r.planes > 1)
        rows.add_row(plain(r.input), size, *quality, f"{r.model_ms:,.0f}")
    if len(scores) > 1:
        psnr, ssim = map(fmean, zip(*scores, strict=True))
        rows.add_row("mean", "", f"{psnr:.2f}", f"{ssim:.4f}", style="bold")
    show(rows)
    if len(results) > 1:
        line(f"Wrote {len(results):,} pictures to {out}")
    else:
        written = filter(None, (results[0].output, results[0].sheet))
        line(f"Wrote {' and '.join(map(str, written))}")
    if not scores:
        line("Scoring this model needs clean pictures: see `segtool evaluate --help`.", "dim")
