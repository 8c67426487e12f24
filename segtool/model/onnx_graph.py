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
_BEYOND = (1 << 31) - 1


def to_onnx(model: Network) -> bytes:
    """Input "image" and output "output", both float32 (batch, channels, height, width) in 0..1."""
    graph, shape, twin = _Graph(), model.shape, model.twin().cpu().eval()
    for block in twin.blocks():
        block.fold()
    grey, x, out = graph.constant(np.float32(MID_GREY)), "image", None
    if (by := shape.shrink) > 1:
        x = _pooled(graph, "AveragePool", x, by)
    small = x
    if shape.clamp_input:
        x = graph.add("Clip", x, graph.constant(np.float32(0)), graph.constant(np.float32(1)))
    if shape.means:
        x = graph.add(
            "Add", graph.add("Mul", x, graph.constant(twin.gains)), graph.constant(twin.offsets)
        )
    else:
        x = graph.add("Sub", x, grey)
    if shape.linear:
        x = _whole_cells(graph, x, 2)
        out = _linear_lane(graph, twin, _whole_cells(graph, x, shape.grid))
        out = _cropped(graph, out, graph.add("Shape", x))
    for _ in range(shape.rounds):
        part = _pooled_lane(graph, twin, graph.add("Sub", x, out) if out else x)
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
    signals = {name: getattr(model.config, name).model_dump_json() for name in sections}
    helper.set_model_props(exported, signals)
    return bytes(exported.SerializeToString())


def _linear_lane(graph: "_Graph", twin: Any, x: str) -> str:
    grid, overlap = twin.shape.grid, twin.shape.linear_overlap
    analysis, synthesis = (graph.constant(half.weight.data) for half in twin.linear.values())

    def extended(x: str, by: int) -> str:
        return (
            graph.add("Pad", x, graph.constant([0, 0, by, by] * 2), mode="edge") if overlap else x
        )

    z = _rounded(graph, twin, graph.add("Conv", extended(x, overlap), analysis, strides=[grid] * 2))
    margins = [grid + overlap if overlap else 0] * 4
    return graph.add("ConvTranspose", extended(z, 1), synthesis, strides=[grid] * 2, pads=margins)


def _pooled_lane(graph: "_Graph", twin: Any, x: str) -> str:
    bridges: dict[int, tuple[str, str, str]] = {}
    unpooled = {spec.level for spec in twin.shape.blocks if spec.unpool == "max"}
    for block in twin.blocks():
        spec, source = block.spec, x
        if spec.unpool:
            shape, switches, skip = bridges[spec.level]
        if spec.unpool == "max":
            x = _unpool(graph, x, switches, shape)
        elif spec.unpool == "average":
            x = _enlarged(graph, x, 2, "nearest")
        weights = map(graph.constant, block.conv.state_dict().values())
        x = graph.add("Conv", x, *weights, pads=[spec.kernel // 2] * 4)
        if spec.unpool == "bilinear":
            x = _enlarged(graph, x, 2, "linear")
        if spec.unpool in ("average", "bilinear"):
            x = _cropped(graph, x, shape)
        if spec.lane:
            skip = graph.add("Conv", source, graph.constant(block.lane.weight.data))
            skip = _cropped(graph, _enlarged(graph, skip, 2, "linear"), shape)
        if spec.unpool and (spec.skip or spec.lane):
            x = graph.add("Add", x, skip)
        if (norm := block.norm) is not None:
            terms = norm.weight.data, norm.bias.data, norm.running_mean, norm.running_var
            x = graph.add("BatchNormalization", x, *map(graph.constant, terms), epsilon=norm.eps)
        if spec.relu:
            x = graph.add("Relu", x)
        if spec.pool:
            big, shape = x, graph.add("Shape", x)
            x = _pooled(graph, "MaxPool" if spec.pool == "max" else "AveragePool", big, 2)
            switches = _switches(graph, big, x) if spec.level in unpooled else ""
            bridges[spec.level] = shape, switches, source
        if spec.pool and len(bridges) == len(twin.shape.encoder):
            x = _rounded(graph, twin, x)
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


def _cropped(graph: "_Graph", x: str, shape: str) -> str:
    size = graph.add("Gather", shape, axes := graph.constant([2, 3]))
    return graph.add("Slice", x, graph.constant([0, 0]), size, axes)


def _rounded(graph: "_Graph", twin: Any, x: str) -> str:
    if twin.shape.latent_step is None:
        return x
    step = graph.constant(np.float32(twin.shape.latent_step))
    return graph.add("Mul", graph.add("Round", graph.add("Div", x, step)), step)


def _pooled(graph: "_Graph", op: str, x: str, by: int) -> str:
    """Padding rounds the size up. With `ceil_mode`, OpenVINO refuses a side below the window's."""
    return graph.add(op, x, kernel_shape=[by, by], strides=[by, by], pads=[0, 0, by - 1, by - 1])


def _switches(graph: "_Graph", big: str, maxima: str) -> str:
    """The place of each window's first maximum. Runtimes refuse MaxPool's own indices, or are slow
    with them."""
    big, places = _whole_cells(graph, big, 2), graph.constant(np.float32(3))
    for place in 2, 1, 0:
        limits = [place // 2, place % 2], [_BEYOND] * 2, [2, 3], [2, 2]
        found = graph.add("Equal", graph.add("Slice", big, *map(graph.constant, limits)), maxima)
        places = graph.add("Where", found, graph.constant(np.float32(place)), places)
    return places


def _unpool(graph: "_Graph", x: str, switches: str, shape: str) -> str:
    size = graph.add("Gather", graph.add("Shape", x), graph.constant([2, 3]))
    window = graph.constant(np.arange(4, dtype=np.float32).reshape(2, 2))
    x, switches = (_enlarged(graph, name, 2, "nearest") for name in (x, switches))
    chosen = graph.add("Equal", switches, graph.add("Tile", window, size))
    kept = graph.add("Mul", graph.add("Cast", chosen, to=TensorProto.FLOAT), x)
    return _cropped(graph, kept, shape)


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
