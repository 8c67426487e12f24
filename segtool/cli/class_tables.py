"""Showing a segmenter's scores."""

import math

from segtool.cli.output import line
from segtool.inference.evaluate_masks import MaskEvaluation
from segtool.tables import plain, show, table

_WORST, _WIDEST_MATRIX = 5, 16


def show_scores(result: MaskEvaluation) -> None:
    total = sum(each.pixels for each in result.classes)
    rows = table("class", "share", "IoU", "Dice")
    for each in result.classes:
        shares = each.pixels / total, each.iou, each.dice
        rows.add_row(plain(each.name), *map(_percent, shares))
    rows.add_row(
        "mean", "", _percent(result.mean["iou"]), _percent(result.mean["dice"]), style="bold"
    )
    show(rows)
    line(
        f"Accuracy {_percent(result.mean['accuracy'])}, over {total:,} labelled pixels in "
        f"{len(result.images):,} file{'s' * (len(result.images) > 1)}."
    )
    line()
    _show_confusion(result)
    if len(result.images) > 1:
        line()
        rows = table("worst pictures", "mIoU", "accuracy")
        for score in result.images[:_WORST]:
            rows.add_row(plain(score.name), _percent(score.iou), _percent(score.accuracy))
        show(rows)


def _show_confusion(result: MaskEvaluation) -> None:
    names = [plain(each.name) for each in result.classes]
    if len(names) > _WIDEST_MATRIX:
        line("The confusion matrix is too wide to show: --json has it.", "dim")
        return
    width = max(3, 56 // len(names) - 1)
    rows = table("% found as", *(name[:width] for name in names))
    for name, counts in zip(names, result.confusion, strict=True):
        rows.add_row(name, *(f"{100 * n / sum(counts):.0f}" if n else "" for n in counts))
    show(rows)


def _percent(share: float) -> str:
    return "" if math.isnan(share) else f"{share:.1%}"
