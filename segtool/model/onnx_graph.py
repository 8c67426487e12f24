"""The model as an ONNX graph with free batch, height and width.

The graph is written from the list of blocks. Tracing would fix the sizes that unpooling restores.
"""

from typing import Any

import numpy as np

from segtool.errors import SegtoolError
from segtool.model.network import MID_GREY, Network

try:
    from onnx import TensorProto, helper, numpy_helper
except ImportError as error:
    raise SegtoolError("export needs the onnx extra, segtool[onnx]: pip install onnx") from error

OPSET, _IR_VERSION = 19, 9
_FEW_OUTPUTS = 16


def to_onnx(model: Network) -> bytes:
    """Input "image" and output "output", both float32 (batch, channels, height, width) in 0..1."""
    graph, shape, stock = _Graph(), model.shape, model.stock().cpu().eval()
    for block in stock.blocks():
        block.fold()
    grey, x, out = graph.constant(np.float32(MID_GREY)), "image", None
    if (by := shape.shrink) > 1:
        x = _pooled(graph, "AveragePool", x, by)
    small = x
    if shape.clamp_input:
        x = graph.add("Clip", x, graph.constant(np.float32(0)), graph.constant(np.float32(1)))
    if shape.means:
        x = graph.add(
            "Add", graph.add("Mul", x, graph.constant(stock.gains)), graph.constant(stock.offsets)
        )
    else:
        x = graph.add("Sub", x, grey)
    if shape.linear:
        x = _whole_cells(graph, x, 2)
        out = _linear_branch(graph, stock, _whole_cells(graph, x, shape.grid))
        out = _cropped(graph, out, graph.add("Shape", x))
    for _ in range(shape.rounds):
        part = _pooled_branch(graph, stock, graph.add("Sub", x, out) if out else x)
        out = out or (x if shape.residual else None)
        out = graph.add("Add", out, part) if out else part
    assert out is not None
    if shape.linear:
        out = _cropped(graph, out, graph.add("Shape", small))
    if by > 1:
        out = _cropped(graph, _enlarged(graph, out, by, "linear"), graph.add("Shape", "image"))
    graph.nodes.append(helper.make_node("Add", [out, grey], ["output"]))

    image, output = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", count, "height", "width"])
        for name, count in (("image", shape.channels), ("output", shape.output_channels))
    )
    body = helper.make_graph(graph.nodes, "segtool", [image], [output], graph.constants)
    versions = {"opset_imports": [helper.make_opsetid("", OPSET)], "ir_version": _IR_VERSION}
    exported = helper.make_model(body, producer_name="segtool", **versions)
    sections = "input", "masks" if model.config.masks.classes else "output"
    described = {name: getattr(model.config, name).model_dump_json() for name in sections}
    helper.set_model_props(exported, described)
    return bytes(exported.SerializeToString())


def _linear_branch(graph: "_Graph", stock: Any, x: str) -> str:
    grid, overlap = stock.shape.grid, stock.shape.linear_overlap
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


def _pooled_branch(graph: "_Graph", stock: Any, x: str) -> str:
    bridges: dict[int, tuple[str, list[str], str]] = {}
    unpooled = {spec.level for spec in stock.shape.blocks if spec.unpool == "max"}
    for block in stock.blocks():
        spec, source = block.spec, x
        if spec.unpool:
            shape, switches, skip = bridges[spec.level]
        weights = [value.numpy() for value in block.conv.state_dict().values()]
        if spec.unpool == "max" and spec.outputs <= _FEW_OUTPUTS and spec.inputs > spec.outputs:
            x = _unpool_and_convolve(graph, x, switches, shape, *weights)
        else:
            if spec.unpool == "max":
                x = _unpool(graph, x, switches, shape)
            elif spec.unpool == "average":
                x = _enlarged(graph, x, 2, "nearest")
            x = graph.add("Conv", x, *map(graph.constant, weights), pads=[spec.kernel // 2] * 4)
        if spec.unpool == "bilinear":
            x = _enlarged(graph, x, 2, "linear")
        if spec.unpool in ("average", "bilinear"):
            x = _cropped(graph, x, shape)
        if spec.shortcut:
            skip = graph.add("Conv", source, graph.constant(block.lane.weight.data))
            skip = _cropped(graph, _enlarged(graph, skip, 2, "linear"), shape)
        if spec.unpool and (spec.skip or spec.shortcut):
            x = graph.add("Add", x, skip)
        if (norm := block.norm) is not None:
            terms = norm.weight.data, norm.bias.data, norm.running_mean, norm.running_var
            x = graph.add("BatchNormalization", x, *map(graph.constant, terms), epsilon=norm.eps)
        if spec.relu:
            x = graph.add("Relu", x)
        if spec.pool:
            big, shape = x, graph.add("Shape", x)
            x = _pooled(graph, "MaxPool" if spec.pool == "max" else "AveragePool", big, 2)
            switches = _switches(graph, big, x) if spec.level in unpooled else []
            bridges[spec.level] = shape, switches, source
        if spec.pool and len(bridges) == len(stock.shape.encoder):
            x = _rounded(graph, stock, x)
    return x


def _whole_cells(graph: "_Graph", x: str, grid: int) -> str:
    lacking = graph.add(
        "Mod", graph.add("Neg", graph.add("Shape", x)), graph.constant([1, 1, grid, grid])
    )
    return graph.add(
        "Pad", x, graph.add("Concat", graph.constant([0] * 4), lacking, axis=0), mode="edge"
    )


def _enlarged(graph: "_Graph", x: str, by: int, mode: str) -> str:
    scales = graph.constant(np.array([1, 1, by, by], np.float32))
    return graph.add("Resize", x, "", scales, mode=mode)


def _cropped(graph: "_Graph", x: str, shape: str, margin: int = 0) -> str:
    corner, axes = graph.constant([margin] * 2), graph.constant([2, 3])
    end = graph.add("Add", graph.add("Gather", shape, axes), corner)
    return graph.add("Slice", x, corner, end, axes)


def _rounded(graph: "_Graph", stock: Any, x: str) -> str:
    if stock.shape.latent_step is None:
        return x
    step = graph.constant(np.float32(stock.shape.latent_step))
    return graph.add("Mul", graph.add("Round", graph.add("Div", x, step)), step)


def _pooled(graph: "_Graph", op: str, x: str, by: int) -> str:
    """Padding rounds the size up. With `ceil_mode`, OpenVINO refuses a side below the window's."""
    return graph.add(op, x, kernel_shape=[by, by], strides=[by, by], pads=[0, 0, by - 1, by - 1])


def _switches(graph: "_Graph", big: str, maxima: str) -> list[str]:
    """1 where a window's first pixel, its top row and its left column lack its maximum.

    Runtimes refuse MaxPool's own indices, or are slow with them. They are slow with strided slices
    too, so smaller windows pick out those parts.
    """
    lacking = []
    for rows, columns in (1, 1), (1, 2), (2, 1):
        window = {"kernel_shape": [rows, columns], "pads": [0, 0, rows - 1, columns - 1]}
        part = graph.add("MaxPool", big, strides=[2, 2], **window)
        lacking.append(graph.add("Cast", graph.add("Less", part, maxima), to=TensorProto.FLOAT))
    return lacking


def _unpool(graph: "_Graph", x: str, switches: list[str], shape: str) -> str:
    first, top, left = switches
    places = graph.add("Add", graph.add("Add", first, top), graph.add("Mul", top, left))
    size = graph.add("Gather", graph.add("Shape", x), graph.constant([2, 3]))
    window = graph.constant(np.arange(4, dtype=np.float32).reshape(2, 2))
    x, places = (_enlarged(graph, name, 2, "nearest") for name in (x, places))
    chosen = graph.add("Equal", places, graph.add("Tile", window, size))
    kept = graph.add("Mul", graph.add("Cast", chosen, to=TensorProto.FLOAT), x)
    return _cropped(graph, kept, shape)


def _unpool_and_convolve(
    graph: "_Graph",
    x: str,
    switches: list[str],
    shape: str,
    weight: np.ndarray,
    bias: np.ndarray | None = None,
) -> str:
    """Never builds the unpooled tensor. It takes more products, which few outputs can afford.

    Each of a window's four places has a filter at the pooled size, whose outputs are a 2x2 cell. A
    value takes the first place's, and the step to the next for each place that it lies beyond.
    """
    first, top, left = switches
    lower = graph.add("Mul", x, top)
    beyond = x, graph.add("Mul", x, first), lower, graph.add("Mul", lower, left)
    pad = weight.shape[2] // 2
    cells = [
        np.pad(weight, [(0, 0), (0, 0), (r, 1 - r), (c, 1 - c)]) for r in (0, 1) for c in (0, 1)
    ]
    taps = np.stack(cells, 1).reshape(-1, *cells[0].shape[1:])
    filters = np.diff([taps[..., r::2, c::2] for r in (0, 1) for c in (0, 1)], axis=0, prepend=0)
    total = None
    for values, step in zip(beyond, filters.astype(np.float32), strict=True):
        terms = [step] if total or bias is None else [step, bias.repeat(4)]
        part = graph.add("Conv", values, *map(graph.constant, terms), pads=[pad] * 4)
        total = graph.add("Add", part, total) if total else part
    assert total is not None
    # This is DepthToSpace, which ONNX Runtime takes longer over.
    spread = graph.constant(np.eye(len(taps), dtype=np.float32).reshape(len(taps), -1, 2, 2))
    return _cropped(graph, graph.add("ConvTranspose", total, spread, strides=[2, 2]), shape, pad)


class _Graph:
    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def add(self, op: str, *inputs: str, **attributes: Any) -> str:
        name = f"{op.lower()}{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], **attributes))
        return name

    def constant(self, value: Any) -> str:
        name = f"constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name
