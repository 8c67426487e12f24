"""The learning curve and the preview that a run leaves behind."""

import io
from pathlib import Path
from typing import Any

import torch

from segtool.files import write_file
from segtool.images.formats.write import write_picture
from segtool.images.sheet import sheet
from segtool.model.network import Network
from segtool.storage.run_folder import Run
from segtool.tasks.parts import Metric, Objective


def write_curve(path: Path, run: Run, metric: Metric) -> None:
    from matplotlib.figure import Figure  # Slow to import, and not needed until the run ends.

    figure = Figure(figsize=(7, 4.7), layout="constrained")
    axes = figure.subplots()
    for label, records, key in (
        (metric.crops, run.history, "train"),
        (
            "held-out pictures" if metric.ranks else "whole pictures, not held out",
            run.validated,
            "validation",
        ),
    ):
        axes.plot([r.step for r in records], [getattr(r, key) for r in records], ".-", label=label)
    if run.best and run.best.validation is not None:
        axes.plot(run.best.step, run.best.validation, "k*", markersize=11, label="saved model")
    axes.set(xlabel="step", ylabel=f"{metric.name} ({metric.unit})")
    axes.grid(alpha=0.3)
    figure.legend(loc="outside lower left", frameon=False)
    stream = io.BytesIO()
    figure.savefig(stream, format="png", dpi=110)
    write_file(path, stream.getvalue())


@torch.no_grad()
def write_preview(path: Path, model: Network, objective: Objective, held_out: list[Any]) -> None:
    rows = [objective.preview(model, whole) for whole in held_out[:3]]
    write_picture(path, sheet(rows))
