"""The exported model in the inference runtimes that are installed, each tuned to one input."""

import os
import sys
from collections.abc import Callable
from functools import cache, partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from torch import Tensor

from segtool.model.network import Network

ONNX_RUNTIME, OPENVINO, OPENVINO_DEFAULTS = "ONNX Runtime", "OpenVINO", "OpenVINO, its defaults"

Run = Callable[[], Tensor]


def runtimes(model: Network, x: Tensor, precision: str = "float32") -> dict[str, Run]:
    """In float32 and, unless we are held to that too, at OpenVINO's own choice of precision."""
    known = [(ONNX_RUNTIME, "onnxruntime", _onnx_runtime), (OPENVINO, "openvino", _openvino)]
    # Held to an older instruction set, it still picks bfloat16, and then fails.
    if precision != "float32" and "ONEDNN_MAX_CPU_ISA" not in os.environ:
        known.append((OPENVINO_DEFAULTS, "openvino", partial(_openvino, exact=False)))
    installed = {name: start for name, package, start in known if find_spec(package)}
    if not (installed and x.is_cpu and find_spec("onnx")):
        return {}
    from segtool.model.onnx_graph import to_onnx

    graph, image = to_onnx(model), x.contiguous().numpy()
    return {name: start(graph, image) for name, start in installed.items()}


def _onnx_runtime(graph: bytes, image: np.ndarray) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # Its threads would otherwise spin on through the next contender's turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    for name, axis in ("batch", 0), ("height", 2), ("width", 3):
        options.add_free_dimension_override_by_name(name, image.shape[axis])
    session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
    return lambda: torch.from_numpy(session.run(None, {"image": image})[0])


@cache
def _openvino_core() -> Any:
    """One for the process. Each core swaps in a signal stack, and if two are freed out of turn,
    the stack that is left is unmapped: the next Ctrl-C is then a segmentation fault."""
    # Its converter, which is not needed here, reports every import to its makers.
    modules: dict[str, Any] = sys.modules
    modules.setdefault("openvino.tools.ovc", None)
    import openvino

    return openvino.Core()


def _openvino(graph: bytes, image: np.ndarray, exact: bool = True) -> Run:
    core = _openvino_core()
    model = core.read_model(graph)
    model.reshape(list(image.shape))
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": torch.get_num_threads()}
    if exact:  # It takes bfloat16 where the processor has that.
        settings["INFERENCE_PRECISION_HINT"] = "f32"
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda: torch.from_numpy(
        request.infer([image], share_inputs=True, share_outputs=True)[0]
    )
