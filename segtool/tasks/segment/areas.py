"""The report on a file's classes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from segtool.config.tables import MasksConfig
from segtool.tables import Line, bar, plain, table
from segtool.tasks.head import Shown


@dataclass(frozen=True)
class ClassArea:
    name: str
    pixels: int
    share: float
    """Of the pixels that have data."""
    area: float | None
    planes: list[int] | None
    """Its pixels in each plane of a stack."""


@dataclass(frozen=True)
class Segmented:
    input: Path
    output: Path
    overlay: Path | None
    probabilities: Path | None
    width: int
    height: int
    planes: int
    model_ms: float
    pixel_area: float | None
    unit: str | None
    """Of area."""
    classes: list[ClassArea]

    def rows(self) -> list[dict[str, Any]]:
        """One for each plane and class."""
        columns = [each.planes or [each.pixels] for each in self.classes]
        return [
            {
                "picture": str(self.input),
                "plane": plane,
                "class": each.name,
                "pixels": pixels,
                "share": pixels / max(sum(counts), 1),
                "area": self.pixel_area and self.pixel_area * pixels,
                "unit": self.unit,
            }
            for plane, counts in enumerate(zip(*columns, strict=True))
            for each, pixels in zip(self.classes, counts, strict=True)
        ]


def class_areas(
    masks: MasksConfig, counts: np.ndarray, each_pixel: float | None
) -> list[ClassArea]:
    """`counts` has a row for each plane."""
    total, areas = max(int(counts.sum()), 1), []
    for each, planes in zip(masks.classes, counts.T.tolist(), strict=True):
        pixels, stacked = sum(planes), planes if len(planes) > 1 else None
        area = each_pixel and each_pixel * pixels
        areas.append(ClassArea(each.name, pixels, pixels / total, area, stacked))
    return areas


def show_areas(results: list[Segmented], out: Path) -> Shown:
    """The classes' totals. Areas add up only if every file has them in the same unit."""
    unit = results[0].unit if len({result.unit for result in results}) == 1 else None
    rows = table("class", "pixels", *([plain(unit)] if unit else []), "share", "")
    rows.columns[-1].justify = "left"
    total = max(sum(each.pixels for result in results for each in result.classes), 1)
    for parts in zip(*(result.classes for result in results), strict=True):
        pixels, area = sum(p.pixels for p in parts), sum(p.area or 0 for p in parts)
        sizes = f"{pixels:,}", *[f"{area:,.0f}" if area >= 1000 else f"{area:.4g}"] * bool(unit)
        rows.add_row(plain(parts[0].name), *sizes, f"{pixels / total:.1%}", bar(pixels / total, 20))
    yield rows
    yield wrote(results, out, "masks", results[0].overlay, results[0].probabilities)
    if sum(result.planes for result in results) > 1:
        yield Line("These are totals. A --csv file has each picture's and each plane's.", "dim")


def wrote(reports: list[Any], out: Path, kind: str, *extras: Path | None) -> Line:
    """The `extras` are named only beside a lone result."""
    pace = sum(r.model_ms for r in reports) / sum(r.planes for r in reports)
    names = ", ".join(map(str, filter(None, (reports[0].output, *extras))))
    what = f"{len(reports):,} {kind} to {out}" if len(reports) > 1 else names
    return Line(f"Wrote {what} ({pace:,.0f} ms a picture)")
