"""The model as an ONNX graph with free batch, height and width.

The graph is written from the list of blocks. Tracing would fix the sizes that unpooling restores.
"""

from functools import partial
from typing import Any

import numpy as np

from segtool.model.network import MID_GREY, Network
from segtool.model.onnx_steps import Graph, cropped, enlarged, pooled, segnet


def to_onnx(model: Network) -> bytes:
    """Input "image" and output "output", both float32 (batch, channels, height, width) in 0..1."""
    graph, arch, stock = Graph(), model.architecture, model.stock().cpu().eval()
    for block in stock.blocks():
        block.fold()
    grey, x, out = graph.constant(np.float32(MID_GREY)), "image", None
    if (by := arch.shrink) > 1:
        x = pooled(graph, "AveragePool", x, by)
    small = x
    if arch.clamp_input:
        x = graph.add("Clip", x, graph.constant(np.float32(0)), graph.constant(np.float32(1)))
    if arch.means:
        x = graph.add(
            "Add", graph.add("Mul", x, graph.constant(stock.gains)), graph.constant(stock.offsets)
        )
    else:
        x = graph.add("Sub", x, grey)
    if arch.linear:
        x = _whole_cells(graph, x, 2)
        out = _linear_branch(graph, stock, _whole_cells(graph, x, arch.grid))
        out = cropped(graph, out, graph.add("Shape", x))
    for _ in range(arch.rounds):
        rest = graph.add("Sub", x, out) if out else x
        part = segnet(graph, stock, rest, partial(_rounded, graph, stock))
        out = out or (x if arch.residual else None)
        out = graph.add("Add", out, part) if out else part
    assert out is not None
    if arch.linear:
        out = cropped(graph, out, graph.add("Shape", small))
    if by > 1:
        out = cropped(graph, enlarged(graph, out, by, "linear"), graph.add("Shape", "image"))
    graph.add("Add", out, grey)
    sections = "input", "output", "masks"
    described = {name: getattr(model.config, name).model_dump_json() for name in sections}
    return graph.serialised({"image": arch.channels, "output": arch.output_channels}, described)


def _linear_branch(graph: Graph, stock: Any, x: str) -> str:
    grid, overlap = stock.architecture.grid, stock.architecture.linear_overlap
    analysis, synthesis = (graph.constant(half.weight.data) for half in stock.linear.values())

    def extended(x: str, by: int) -> str:
        return (
            graph.add("Pad", x, graph.constant([0, 0, by, by] * 2), mode="edge") if overlap else x
        )

    z = _rounded(
        graph, stock, graph.add("Conv", extended(x, overlap), analysis, strides=[grid] * 2)
    )
    margins = [grid + overlap if overlap else 0] * 4
    return graph.add("ConvTranspose", extended(z, 1), synthesis, strides=[grid] * 2, pads=margins)


def _whole_cells(graph: Graph, x: str, grid: int) -> str:
    lacking = graph.add(
        "Mod", graph.add("Neg", graph.add("Shape", x)), graph.constant([1, 1, grid, grid])
    )
    return graph.add(
        "Pad", x, graph.add("Concat", graph.constant([0] * 4), lacking, axis=0), mode="edge"
    )


def _rounded(graph: Graph, stock: Any, x: str) -> str:
    if stock.architecture.latent_step is None:
        return x
    step = graph.constant(np.float32(stock.architecture.latent_step))
    return graph.add("Mul", graph.add("Round", graph.add("Div", x, step)), step)
