"""segtool segment"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from segtool.cli import options
from segtool.cli.reconstruct import Paths
from segtool.errors import UsageError

if TYPE_CHECKING:
    from segtool.inference.segment import Segmented


def segment(
    paths: Paths,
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
    from segtool.devices import choose_device
    from segtool.files import require_suffix
    from segtool.images.formats.write import TIFF_SUFFIXES
    from segtool.inference.jobs import plan_jobs
    from segtool.inference.reconstruct import lossless_suffix
    from segtool.inference.segment import OVERLAY, PROBABILITIES, Segmented, segment
    from segtool.inference.segmenter import Segmenter
    from segtool.storage.model_file import identify, load
    from segtool.storage.outputs import guard

    network = load(model).to(choose_device(device, threads))
    segmenter, problems = Segmenter(network, tile, precision), output.Problems()
    fits_png = segmenter.masks.dtype in ("uint8", "uint16")
    plan = plan_jobs(
        paths,
        out,
        lambda source: lossless_suffix(source) if fits_png else ".tif",
        settings=identify(network),
        force=force,
        extras=[OVERLAY] * overlay + [PROBABILITIES] * probabilities,
        warn=problems,
    )
    if plan.jobs[0].output.suffix.lower() not in (
        suffixes := [".png"] * fits_png + [*TIFF_SUFFIXES]
    ):
        raise UsageError(f"--out {out}: only {', '.join(suffixes)} keep these masks' values")
    if csv:
        require_suffix(csv, ".csv")
        guard([csv], [job.source for job in plan.jobs], force)
    work = plan.run(lambda job: segment(segmenter, job), Segmented, problems, segmenter.workers)
    results = list(output.progress(work, len(plan.jobs), "Segmenting"))
    if csv and results:
        output.write_csv(csv, [row for result in results for row in _rows(result)])
    if json:
        output.print_json({"images": results, "failed": problems.messages})
    elif results:
        _show(results, out)
    problems.exit_if_any()


def _rows(result: "Segmented") -> list[dict[str, Any]]:
    """One for each plane and class."""
    columns = [each.planes or [each.pixels] for each in result.classes]
    return [
        {
            "picture": str(result.input),
            "plane": plane,
            "class": each.name,
            "pixels": pixels,
            "share": pixels / max(sum(counts), 1),
            "area": result.pixel_area and result.pixel_area * pixels,
            "unit": result.unit,
        }
        for plane, counts in enumerate(zip(*columns, strict=True))
        for each, pixels in zip(result.classes, counts, strict=True)
    ]


def _show(results: list["Segmented"], out: Path) -> None:
    """The classes' totals. Areas add up only if every file has them in the same unit."""
    from segtool.cli.output import line
    from segtool.tables import bar, plain, show, table

    unit = results[0].unit if len({result.unit for result in results}) == 1 else None
    rows = table("class", "pixels", *([plain(unit)] if unit else []), "share", "")
    rows.columns[-1].justify = "left"
    total = max(sum(each.pixels for result in results for each in result.classes), 1)
    for parts in zip(*(result.classes for result in results), strict=True):
        pixels, area = sum(p.pixels for p in parts), sum(p.area or 0 for p in parts)
        sizes = f"{pixels:,}", *[f"{area:,.0f}" if area >= 1000 else f"{area:.4g}"] * bool(unit)
        rows.add_row(plain(parts[0].name), *sizes, f"{pixels / total:.1%}", bar(pixels / total, 20))
    show(rows)
    planes = sum(result.planes for result in results)
    pace = f"{sum(result.model_ms for result in results) / planes:,.0f} ms a picture"
    if len(results) > 1:
        line(f"Wrote {len(results):,} masks to {out} ({pace})")
    else:
        written = filter(None, (results[0].output, results[0].overlay, results[0].probabilities))
        line(f"Wrote {', '.join(map(str, written))} ({pace})")
    if planes > 1:
        line("These are totals. --csv and --json give each picture's and each plane's.", "dim")
