"""segtool reconstruct"""

from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from segtool.cli import options
from segtool.errors import UsageError

if TYPE_CHECKING:
    from segtool.inference.predictor import Predictor
    from segtool.inference.reconstruct import Reconstruction
    from segtool.stopwatch import Recorder

Paths = Annotated[list[Path], Argument(help="Pictures or stacks, or folders of them.")]


def reconstruct(
    paths: Paths,
    model: options.Model,
    out: options.Out,
    strength: options.Strength = 1.0,
    format: options.Format = None,
    quality: options.Quality = None,
    compare: options.Compare = False,
    timings: Annotated[bool, Option("--timings", help="Show each layer's time.")] = False,
    tile: options.Tile = None,
    force: options.Force = False,
    device: options.Device = None,
    precision: options.Precision = "auto",
    threads: options.Threads = None,
    json: options.Json = False,
) -> None:
    """Reconstruct or denoise pictures with a trained model."""
    from segtool.cli import output
    from segtool.devices import choose_device
    from segtool.inference.predictor import Predictor
    from segtool.stopwatch import Clock, Recorder
    from segtool.storage.model_file import identify, load

    network = load(model).to(choose_device(device, threads))
    predictor = Predictor(network, tile, strength, precision)
    settings = identify(network), strength
    results = Results(paths, out, format, quality, compare, force, settings)
    recorder = Recorder(network, Clock(network.device, delays=False)) if timings else None
    made, profile = results.make(predictor, recorder), None
    if recorder and recorder.calls and made:
        from segtool.bench.layers import recorded_profile

        shape = 1, network.config.model.channels, made[-1].height, made[-1].width
        profile = recorded_profile(recorder, sum(r.model_ms for r in made), shape, network.device)
    results.report(json, timings=profile)
    if profile and not json:
        from segtool.bench.layer_table import show_layers

        output.line()
        show_layers(profile)
    results.problems.exit_if_any()


class Results:
    """Plans them, which refuses what cannot be written; then makes and reports them."""

    def __init__(
        self,
        paths: list[Path],
        out: Path,
        format: str | None,
        quality: int | None,
        sheets: bool,
        force: bool,
        settings: object,
    ) -> None:
        from segtool.cli.output import Problems
        from segtool.images.formats.write import WRITABLE, require_writable, same_format
        from segtool.inference.jobs import plan_jobs
        from segtool.inference.reconstruct import SHEET, lossless_suffix

        chosen = format and f".{format.lower().removeprefix('.')}"
        if format is not None and chosen not in WRITABLE:
            choices = ", ".join(suffix[1:] for suffix in WRITABLE)
            raise UsageError(f"--format {format}: the choices are {choices}")
        self._out, self._quality, self.problems = out, quality, Problems()
        self._made: list[Reconstruction] = []
        self.plan = plan_jobs(
            paths,
            out,
            lambda source: chosen or lossless_suffix(source),
            settings=(settings, quality),
            force=force,
            extras=[SHEET] * sheets,
            warn=self.problems,
        )
        require_writable(first := self.plan.jobs[0].output, quality)
        if chosen and not same_format(chosen, first.suffix):
            raise UsageError(f"--format {format} contradicts --out {out}: leave one out")

    def make(
        self, predictor: "Predictor", recorder: "Recorder | None" = None
    ) -> list["Reconstruction"]:
        from segtool.cli.output import progress
        from segtool.inference.reconstruct import Reconstruction, reconstruct

        work = self.plan.run(
            lambda job: reconstruct(predictor, job, self._quality, recorder),
            Reconstruction,
            self.problems,
            1 if recorder else predictor.workers,
        )
        self._made = list(progress(work, len(self.plan.jobs), "Writing"))
        return self._made

    def report(self, json: bool, **more: object) -> None:
        from segtool.cli.output import print_json

        if json:
            print_json({"images": self._made, "failed": self.problems.messages} | more)
        elif self._made:
            _show(self._made, self._out)


def _show(results: list["Reconstruction"], out: Path) -> None:
    from segtool.cli.output import CODE_BITS, line
    from segtool.tables import plain, show, table

    columns = {
        "PSNR dB": ("psnr", ".2f"),
        "SSIM": ("ssim", ".4f"),
        "bits/pixel": ("bits_per_pixel", ".1f"),
        "noise before": ("noise_before", ".3g"),
        "after": ("noise_after", ".3g"),
    }
    columns = {
        name: c for name, c in columns.items() if all(getattr(r, c[0]) is not None for r in results)
    }
    rows = table("picture", "size", *columns, "model ms")
    for r in results:
        size = f"{r.width}x{r.height}" + f", {r.planes:,} planes" * (r.planes > 1)
        figures = (format(getattr(r, key), style) for key, style in columns.values())
        rows.add_row(plain(r.input), size, *figures, f"{r.model_ms:,.0f}")
    if columns and len(results) > 1:
        means = (
            format(fmean(getattr(r, key) for r in results), style)
            for key, style in columns.values()
        )
        rows.add_row("mean", "", *means, style="bold")
    show(rows)
    if len(results) > 1:
        line(f"Wrote {len(results):,} pictures to {out}")
    else:
        written = filter(None, (results[0].output, results[0].sheet))
        line(f"Wrote {' and '.join(map(str, written))}")
    if results[0].noise_before is not None:
        line(
            "Noise is sigma in the file's own units. It cannot show lost detail: --compare can.",
            "dim",
        )
    elif "bits/pixel" in columns:
        line(CODE_BITS, "dim")
    elif not columns:
        line("Scoring this model needs its targets: see `segtool evaluate --help`.", "dim")
