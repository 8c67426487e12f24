"""Fixed weights and replays. With no GPU, traces of the reference's ops stand in for graphs."""

import pytest
import torch
from conftest import running_on
from pictures import random_model
from traces import Traces

from segtool import graphs
from segtool.model import runner
from segtool.model.runner import Runner

ON_GPU = torch.cuda.is_available()
LINEAR_END = "segnet-basic", "model.encoder=[[8], [8]]", "model.decoder=[[8], [8]]"


@pytest.fixture
def device(monkeypatch):
    monkeypatch.setattr(runner, "graphs_on", graphs.Graphs if ON_GPU else Traces)
    with running_on("cuda" if ON_GPU else "reference") as name:
        yield name


@pytest.mark.parametrize("variant", [("default",), ("segment",), LINEAR_END], ids=lambda v: v[0])
def test_shapes_that_keep_coming_are_replayed_with_the_eager_results(device, variant):
    model, calls = random_model(*variant).to(device), []
    pictures = [torch.rand(1, 3, 20, 25 + i % 2, device=device) for i in range(12)]
    eager = [Runner(model)(x) for x in pictures]
    model.register_forward_pre_hook(lambda *_: calls.append(1))
    replayed = [*map(Runner(model), pictures)]
    assert len(calls) == 2 * 4  # For each shape: two calls, a rehearsal and the capture.
    torch.testing.assert_close(replayed, eager, rtol=0, atol=0)


def test_a_hook_sees_every_call(device):
    model, calls = random_model().to(device), []
    model.register_forward_hook(lambda *_: calls.append(1))
    [*map(Runner(model), torch.rand(6, 1, 3, 8, 8, device=device))]
    assert len(calls) == 6


@pytest.mark.parametrize(
    ("overrides", "merges"),
    [
        ((), True),
        (("model.batch_norm=false",), True),
        (("model.batch_norm=false", "model.bias=false", "model.pooling=average"), True),
        (("model.smooth=true",), True),
        (("model.decoder_relu=true",), False),
        (("model.output_kernel=3",), False),
        (("model.encoder=[[8, 8], [8]]", "model.skips=true"), False),
    ],
)
def test_linear_layers_at_the_end_are_run_as_one(overrides, merges):
    model, x, calls = random_model(*LINEAR_END, *overrides), torch.rand(2, 3, 21, 18), []
    model.decoder["out"].register_forward_hook(lambda *_: calls.append(1))
    found = Runner(model)(x)
    assert (not calls) == merges
    torch.testing.assert_close(found, model.stock()(x), rtol=0, atol=2e-4)
