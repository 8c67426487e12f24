import csv
import json
import re
import sys
from pathlib import Path

import pytest
import torch
from pictures import SAMPLES
from PIL import Image
from torch.nn import functional as F

from segtool.bench import ops
from segtool.ops.records import launchers

QUICK = "--size", "24x16", "--batch", "2", "--seconds", "0.01"


def test_layers_as_json_csv_trace_and_plot(segtool):
    files = "--csv", "a.csv", "--trace", "a.json", "--plot", "a.png"
    result = segtool("bench", "layers", *QUICK, *files, "--vs", "torch", "--json").json
    names = [row["name"] for row in result["layers"]]
    assert names[2] == "encoder.1" and result["layers"][2]["output_shape"] == [2, 32, 8, 12]
    assert names[-1] == "(between layers)"
    for row in result["layers"][2:8]:
        assert row["forward_ms"] > 0 and row["backward_ms"] > 0 and row["forward_flops"] > 0
    rows = csv.DictReader(Path("a.csv").read_text().splitlines())
    assert [row["name"] for row in rows if row["side"] == "model"] == names
    events = json.loads(Path("a.json").read_text())["traceEvents"]
    assert [e["name"] for e in events if e.get("cat") == "forward" and e["tid"] == 1] == names
    assert Image.open("a.png").width > 1000
    assert segtool("bench", "layers", *QUICK, *files).fails_with("--force")


@pytest.mark.parametrize("options", [(), ("--vs", "torch"), ("--config", "segnet-basic")])
def test_the_table_fits_80_columns(segtool, options):
    lines = segtool("bench", "layers", *QUICK, *options).out.splitlines()[2:]
    assert max(map(len, lines)) <= 80
    assert {"encoder", "decoder", "total"} <= {line.split()[0] for line in lines if line}


def test_a_baseline_gates_and_warns(segtool):
    saved = segtool("bench", "layers", *QUICK, "--json").json
    for factor, code in (1e-9, 1), (1e9, 0):
        total = {"forward_ms": saved["total"]["forward_ms"] * factor, "backward_ms": 0}
        Path("old.json").write_text(json.dumps(saved | {"total": total, "input_shape": [9]}))
        gate = "--baseline", "old.json", "--fail-above", "10"
        result = segtool("bench", "layers", *QUICK, *gate)
        assert result.code == code and "input shape" in result.err


def test_anyones_module_and_its_names_stay_text(segtool):
    Path("their_net.py").write_text(
        "from torch import nn\n"
        "def make():\n"
        "    net = nn.Sequential(); net.add_module('=[red]$x^', nn.Conv2d(3, 2, 1)); return net\n"
    )
    files = "--csv", "a.csv", "--plot", "a.svg", "--detail"
    assert (
        "=[red]$x^" in segtool("bench", "layers", "--module", "their_net:make", *QUICK, *files).out
    )
    assert "'=[red]$x^" in Path("a.csv").read_text()
    assert segtool("bench", "layers", "--module", "their_net:nothing").fails_with("nothing")
    wrong = segtool("bench", "layers", "--module", "their_net:make", "--channels", "5")
    assert wrong.fails_with("the model fails on")


def test_a_file_with_arguments_several_inputs_and_a_cost_that_is_unknown(segtool):
    Path("nets").mkdir()
    Path("nets/neighbour.py").write_text("WORDS = 7")
    Path("nets/my net.py").write_text(
        "import torch, neighbour\n"
        "class Net(torch.nn.Module):\n"
        "    def __init__(self, width, *, tag):\n"
        "        super().__init__()\n"
        "        self.words = torch.nn.Embedding(neighbour.WORDS, width * len(tag))\n"
        "    def forward(self, x, ids, *, mask):\n"
        "        return torch.fft.rfft(x + self.words(ids)[mask])\n"
    )
    command = "bench", "layers", "--seconds", 0.01, "--module", "./nets/my net.py:Net(4, tag='a:')"
    inputs = "--input", "6x8", "--input", "2x3:int64", "--input", "mask=2x3:bool"
    result = segtool(*command, *inputs, "--json").json
    assert [result["input_shape"], *result["other_input_shapes"]] == [[6, 8], [2, 3], [2, 3]]
    assert result["layers"][0]["output_shape"] == [2, 3, 8]
    shown = segtool(*command, *inputs, "--detail", "--plot", "a.png", "--csv", "a.csv").out
    assert "? is unknown, as there is no formula for aten::_fft" in shown
    table = shown.partition("\n\n- ")[0]  # Any findings come after it.
    assert table.splitlines()[-3].split()[:2] == ["total", "?"]
    assert segtool(*command, "--input", "2x3:word").fails_with("--input takes", 2)
    assert segtool(*command, "--input", "99999x99999x99999").fails_with("needs about")
    assert segtool(*command[:-1], "gone.py:Net").fails_with("No such file")
    assert segtool(*command[:-1], "a.py:Net(open('x'))").fails_with("Python literals", 2)


def test_a_module_that_prints_and_returns_no_gradient(segtool):
    Path("chatty.py").write_text(
        "import torch\n"
        "print('loading')\n"
        "class Net(torch.nn.Conv2d):\n"
        "    def forward(self, x):\n"
        "        return print('running') or super().forward(x).argmax(1)\n"
    )
    done = segtool("bench", "layers", *QUICK, "--module", "chatty.py:Net(3, 2, 1)", "--json")
    assert done.json["total"]["backward_ms"] == 0 and "no backward pass ran" in done.err


def test_rows_fold_by_layer_depth_and_kind_and_keep_their_total(segtool):
    def rows(*options):
        lines = (
            segtool("bench", "layers", *QUICK, *options).out.partition("\ntotal")[0].splitlines()
        )
        return {re.split("  +", line)[0]: line for line in lines[4:]}

    assert "encoder.1 #3" in rows("--by", "call") and "encoder.1 x3" in rows()
    assert [*rows("--depth", "1")] == [
        "linear",
        "encoder",
        "decoder",
        "(own ops)",
        "(between layers)",
    ]
    assert "conv3+ReLU+P x9" in rows("--by", "kind")
    assert [*rows("--top", "2")][2:] == ["7 more", "(between layers)"]


def test_the_last_lines_say_what_to_do(segtool):
    Path("a.toml").write_text("[model]\nkernel = 5\nencoder = [[33, 33]]\ndecoder = [[]]\n")
    found = segtool("bench", "layers", *QUICK, "--config", "a.toml", "--json").json["findings"]
    assert 1 <= len(found) <= 3 and any("the filter is 5x5" in each for each in found)


def test_a_stock_module_beside_its_accelerated_self(segtool):
    command = "bench", "layers", *QUICK, "--module", "torchvision.models:resnet18", "--vs", "torch"
    done = segtool(*command, "--inference", "--json")
    assert "it has a stride: conv1" in done.err
    rows = {row["name"]: row for row in done.json["layers"]}
    assert rows["layer1.0.conv1"]["replaces"] == [f"layer1.0.{n}" for n in ("conv1", "bn1", "relu")]
    assert done.json["total"]["backward_ms"] == 0


def test_ops_are_checked_before_they_are_timed(segtool, monkeypatch):
    rows = segtool("bench", "ops", *QUICK, "--channels", "4", "--json").json["ops"]
    assert len({(row["op"], row["direction"], row["layout"]) for row in rows}) == 30
    assert "of floor" in segtool("bench", "ops", *QUICK, "--dtype", "bfloat16").out
    stock = F.avg_pool2d
    monkeypatch.setattr(F, "avg_pool2d", lambda *given, **named: -stock(*given, **named))
    assert segtool("bench", "ops", *QUICK).code == 0
    monkeypatch.setattr(launchers("cpu"), "upsample", lambda g, small, big: big.zero_())
    assert segtool("bench", "ops", *QUICK, "--json").fails_with("upsample x2: the result is wrong")


def test_the_usual_shapes_of_ops_fit_a_small_card(monkeypatch):
    monkeypatch.setattr(ops, "memory_of", lambda device: 12_000_000_000)
    assert [shape[0] for shape in ops.usual_shapes(torch.device("cuda"))] == [11, 12, 12]


def test_model_beside_its_stock_models(segtool):
    options = (
        *QUICK,
        "--no-compile",
        "--dncnn",
        "--image",
        SAMPLES / "camera.png",
        "--device",
        "cpu",
    )
    result = segtool("bench", "model", *options, "--json").json
    ours, *stock = result["training"]["contenders"]
    eager = ["torch NCHW", "torch channels_last"]
    assert [c["name"] for c in stock] in (eager, [*eager, "torch bfloat16"])
    eager = [c["name"] for c in stock]
    assert result["training"]["speedup"] == min(c["ms"] for c in stock) / ours["ms"]
    assert ours["peak_bytes"] > ours["kept_bytes"] > 0
    assert list(result["training"]["shares"]) == ["data", "forward", "backward", "optimiser"]
    ours, *stock, _ = result["inference"]["contenders"]
    assert [c["name"] for c in stock] == [
        *eager,
        *["ONNX Runtime"] * (sys.version_info < (3, 15)),  # As the extra installs it.
        "OpenVINO",
        "OpenVINO, its defaults",
    ]
    exact = min(c["ms"] for c in stock if c["name"] not in ("torch bfloat16", stock[-1]["name"]))
    assert result["inference"]["speedup_float32"] == exact / ours["ms"]
    assert result["inference"]["speedup"] == min(c["ms"] for c in stock) / ours["ms"]
    assert "openvino_telemetry" not in sys.modules


@pytest.mark.parametrize("task", ["segment", "self-denoise", "pairs"])
def test_model_takes_the_steps_of_its_own_task(segtool, task):
    network = "[model]\nencoder = [[8]]\ndecoder = [[]]\nchannels = 1\n"
    Path("a.toml").write_text(f'{network}[train]\ntask = "{task}"\n')
    shown = segtool("bench", "model", *QUICK, "--config", "a.toml", "--no-compile").out
    assert "training, 2 at 16x16" in shown and "optimiser" in shown


@pytest.mark.parametrize("command", ["layers", "ops", "model"])
def test_bad_sizes(segtool, command):
    assert segtool("bench", command, "--size", "900000x900000", "--json").fails_with("needs about")
    assert segtool("bench", command, "--size", "big").code == 2
