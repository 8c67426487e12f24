"""A codec's bits against PSNR, beside those of other formats."""

import io
import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path

from segtool.inference.evaluate import evaluate
from segtool.inference.predictor import Predictor
from segtool.model.network import Network
from segtool.tasks.head import Options

_TARGETS, _OURS = (30, 33, 36, 39, 42), "segtool"

Curves = dict[str, list[tuple[float, float]]]
"""Mean bits per pixel and mean PSNR. A format has a point where it could do every picture."""


def measure_curves(
    network: Network, path: Path, precision: str, track: Callable[[list[Path]], Iterable[Path]]
) -> Curves:
    curves: Curves = defaultdict(list)
    for psnr in _TARGETS:
        predictor = Predictor(
            network, Options(psnr=psnr, comparisons=math.inf), precision=precision
        )
        scores = evaluate(predictor, path, warn=lambda _: None, track=track)
        for name, bits in ({_OURS: scores.mean["bits_per_pixel"]} | scores.other_formats).items():
            if bits:
                curves[name].append((bits, scores.mean["psnr"]))
    return curves


def plot_curves(curves: Curves, format: str) -> bytes:
    from matplotlib.figure import Figure  # Slow to import.

    figure = Figure(figsize=(7, 4.7), layout="constrained")
    axes = figure.subplots()
    for name, points in curves.items():
        axes.plot(*zip(*points, strict=True), ".-", label=name, linewidth=1 + 1.5 * (name == _OURS))
    axes.set(xlabel="bits per pixel", ylabel="PSNR (dB)", xlim=(0, None))
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    figure.savefig(stream := io.BytesIO(), format=format, dpi=110)
    return stream.getvalue()
