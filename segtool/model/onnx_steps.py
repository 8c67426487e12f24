"""Each step as ONNX nodes."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from segtool.errors import SegtoolError

try:
    from onnx import TensorProto, helper, numpy_helper
except ImportError as error:
    raise SegtoolError("export needs the onnx extra, segtool[onnx]: pip install onnx") from error

OPSET, _IR_VERSION = 19, 9
_FEW_OUTPUTS = 16


class Graph:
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

    def serialised(self, ends: dict[str, int], described: dict[str, str]) -> bytes:
        """`ends` has the name and the channels of its input, and of its output."""
        inputs, outputs = (
            [
                helper.make_tensor_value_info(
                    name, TensorProto.FLOAT, ["batch", n, "height", "width"]
                )
            ]
            for name, n in ends.items()
        )
        self.nodes[-1].output[0] = outputs[0].name
        body = helper.make_graph(self.nodes, "segtool", inputs, outputs, self.constants)
        versions = {"opset_imports": [helper.make_opsetid("", OPSET)], "ir_version": _IR_VERSION}
        exported = helper.make_model(body, producer_name="segtool", **versions)
        helper.set_model_props(exported, described)
        return bytes(exported.SerializeToString())


class Site(NamedTuple):
    """Where a step is."""

    block: Any
    source: str
    """The block's input."""
    size: str
    switches: list[str]
    skip: str | None
    """These three are of the pool that the block undoes."""


def segnet(graph: Graph, stock: Any, x: str, at_latent: Callable[[str], str]) -> str:
    bridges: dict[int, tuple[str, list[str], str | None]] = {}
    unpooled = {spec.level for spec in stock.architecture.blocks if "unpool" in spec.steps}
    for block in stock.blocks():
        spec, steps = block.spec, block.spec.steps
        site = Site(block, x, *bridges.get(spec.level, ("", [], None)))
        if "unpool" in steps and spec.inputs > spec.outputs <= _FEW_OUTPUTS:
            x, steps = _unpool_and_convolve(graph, x, site, *_weights(block.conv)), steps[2:]
        for step in steps:
            x, big = _NODES[step](graph, x, site), x
        if spec.pools:
            switches = _switches(graph, big, x) if spec.level in unpooled else []
            skip = site.source if spec.skip else None
            bridges[spec.level] = graph.add("Shape", big), switches, skip
            x = at_latent(x) if len(bridges) == len(stock.architecture.encoder) else x
    return x


def enlarged(graph: Graph, x: str, by: int, mode: str) -> str:
    scales = graph.constant(np.array([1, 1, by, by], np.float32))
    return graph.add("Resize", x, "", scales, mode=mode)


def cropped(graph: Graph, x: str, shape: str, margin: int = 0) -> str:
    corner, axes = graph.constant([margin] * 2), graph.constant([2, 3])
    end = graph.add("Add", graph.add("Gather", shape, axes), corner)
    return graph.add("Slice", x, corner, end, axes)


def pooled(graph: Graph, op: str, x: str, by: int) -> str:
    """Padding rounds the size up. With `ceil_mode`, OpenVINO refuses a side below the window's."""
    return graph.add(op, x, kernel_shape=[by, by], strides=[by, by], pads=[0, 0, by - 1, by - 1])


def _switches(graph: Graph, big: str, maxima: str) -> list[str]:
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


def _unpool(graph: Graph, x: str, site: Site) -> str:
    first, top, left = site.switches
    places = graph.add("Add", graph.add("Add", first, top), graph.add("Mul", top, left))
    size = graph.add("Gather", graph.add("Shape", x), graph.constant([2, 3]))
    window = graph.constant(np.arange(4, dtype=np.float32).reshape(2, 2))
    x, places = (enlarged(graph, name, 2, "nearest") for name in (x, places))
    chosen = graph.add("Equal", places, graph.add("Tile", window, size))
    kept = graph.add("Mul", graph.add("Cast", chosen, to=TensorProto.FLOAT), x)
    return cropped(graph, kept, site.size)


def _unpool_and_convolve(
    graph: Graph, x: str, site: Site, weight: np.ndarray, bias: np.ndarray | None = None
) -> str:
    """Never builds the unpooled tensor. It takes more products, which few outputs can afford.

    Each of a window's four places has a filter at the pooled size, whose outputs are a 2x2 cell. A
    value takes the first place's, and the step to the next for each place that it lies beyond.
    """
    first, top, left = site.switches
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
    return cropped(graph, graph.add("ConvTranspose", total, spread, strides=[2, 2]), site.size, pad)


def _weights(layer: Any) -> list[np.ndarray]:
    return [value.numpy() for value in layer.state_dict().values() if value.dim()]


def _conv(graph: Graph, x: str, layer: Any) -> str:
    return graph.add("Conv", x, *map(graph.constant, _weights(layer)), pads=layer.padding * 2)


def _norm(graph: Graph, x: str, site: Site) -> str:
    terms = map(graph.constant, _weights(norm := site.block.norm))
    return graph.add("BatchNormalization", x, *terms, epsilon=norm.eps)


def _shortcut(graph: Graph, x: str, site: Site) -> str:
    large = enlarged(graph, _conv(graph, site.source, site.block.lane), 2, "linear")
    return graph.add("Add", x, cropped(graph, large, site.size))


_NODES: dict[str, Callable[[Graph, str, Site], str]] = {
    "conv": lambda graph, x, site: _conv(graph, x, site.block.conv),
    "norm": _norm,
    "relu": lambda graph, x, _: graph.add("Relu", x),
    "max_pool": lambda graph, x, _: pooled(graph, "MaxPool", x, 2),
    "avg_pool": lambda graph, x, _: pooled(graph, "AveragePool", x, 2),
    "unpool": _unpool,
    "upsample": lambda graph, x, _: enlarged(graph, x, 2, "nearest"),
    "bilinear": lambda graph, x, _: enlarged(graph, x, 2, "linear"),
    "crop": lambda graph, x, site: cropped(graph, x, site.size),
    "add": lambda graph, x, site: graph.add("Add", x, site.skip) if site.skip else x,
    "shortcut": _shortcut,
}
