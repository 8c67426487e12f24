"""The learning curve and the preview that a run leaves behind."""

import io
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from segtool.files import write_file
from segtool.images.sheet import sheet
from segtool.images.write import write_picture
from segtool.model.network import Network
from segtool.training.batches import Batch
from segtool.training.run_folder import Run


def write_curve(path: Path, run: Run) -> None:
    from matplotlib.figure import Figure  # Slow to import, and not needed until the run ends.

    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for label, records, key in (
        ("training crops", run.history, "train_psnr"),
        ("validation", run.validated, "validation_psnr"),
    ):
        axes.plot([r.step for r in records], [getattr(r, key) for r in records], ".-", label=label)
    if run.best and run.best.validation_psnr is not None:
        axes.plot(run.best.step, run.best.validation_psnr, "k*", markersize=11, label="saved model")
    against = " against noisy neighbours" if run.config.train.task == "self-denoise" else ""
    axes.set(xlabel="step", ylabel=f"PSNR{against} (dB)")
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    stream = io.BytesIO()
    figure.savefig(stream, format="png", dpi=110)
    write_file(path, stream.getvalue())


@torch.no_grad()
def write_preview(path: Path, model: Network, batches: list[Batch]) -> None:
    def shown(x: Tensor, batch: Batch) -> np.ndarray:
        x = x.cpu() if batch.weight is None else x.cpu().where(batch.weight > 0, 1)
        return x[0].permute(1, 2, 0).numpy()

    rows = []
    for batch in batches[:3]:
        panels = {"input": batch.input, "output": model(batch.input.to(model.device))}
        if model.config.train.task in ("denoise", "pairs"):
            panels["target"] = batch.target
        rows.append([(caption, shown(x, batch)) for caption, x in panels.items()])
    write_picture(path, sheet(rows))
