"""Steps as a GPU takes them. With no GPU, the CPU stands in, and traces stand in for graphs."""

import math
from contextlib import ExitStack

import pytest
import torch
from conftest import hold_pictures, running_on
from pictures import SHALLOW, SMALL_CODEC, mask_folder
from safetensors.torch import load_file
from traces import Traces

from segtool import graphs
from segtool.training import loop, steps
from segtool.training.optimizer import Optimizer
from segtool.training.process_group import ProcessGroup
from segtool.training.request import Request
from segtool.training.step import Learner
from segtool.training.train import train

ON_GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda" if ON_GPU else "cpu")
TASKS = ["default", "denoise", "poisson", "self-denoise", "pairs", "segment", "objects", "compact"]
STEPS = 24


@pytest.fixture
def trained(photos, tmp_path, monkeypatch):
    """Gives a run's tensors and remarks, and how many of its steps were Python's."""
    hold_pictures(monkeypatch)
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    backpropagate, calls = Learner.backpropagate, []
    monkeypatch.setattr(Learner, "backpropagate", lambda *a: calls.append(backpropagate(*a)))

    def trained(task, replays, count=STEPS):
        kind = graphs.Graphs if ON_GPU else Traces
        monkeypatch.setattr(steps, "graphs_on", kind if replays else lambda *_: None)
        options = {
            "poisson": {"config": "denoise", "overrides": (*SHALLOW, "noise.kind=poisson")},
            "compact": {"config": "compact", "overrides": SMALL_CODEC},
            "pairs": {"targets": photos},
            "segment": {"masks": mask_folder(photos)},
            "objects": {"masks": mask_folder(photos), "objects": True},
        }.get(task, {"config": task})
        out, remarks = tmp_path / f"run-{replays}", []
        calls.clear()
        request = Request((photos,), out, steps=count, **{"overrides": SHALLOW} | options)
        assert math.isfinite(train(request, DEVICE, alert=remarks.append).validation)
        return load_file(out / "checkpoint.safetensors"), remarks, len(calls)

    with ExitStack() as stack:
        if not ON_GPU:  # A trace sees torch's ops, and not our C++.
            stack.enter_context(running_on("emulated"))
            monkeypatch.setattr(loop, "inner_type", lambda *_, **__: torch.bfloat16)
        yield trained


@pytest.mark.parametrize("task", TASKS)
def test_replays_train_as_eager_steps_do(trained, task):
    """So no rate, seed, crop or restocked picture is baked in."""
    count = 9 if task == "compact" else STEPS  # Its steps have far more ops, and one size.
    eager, (replayed, remarks, in_python) = (
        trained(task, False, count)[0],
        trained(task, True, count),
    )
    assert not remarks and in_python <= 8  # Twice for each size of crop.
    torch.testing.assert_close(replayed, eager, rtol=0, atol=0)


def test_a_baked_in_rate_would_show(trained, monkeypatch):
    size = []
    update, step_size = Optimizer.update, Optimizer.step_size
    monkeypatch.setattr(Optimizer, "step_size", lambda *a: size.append(step_size(*a)) or size[-1])
    monkeypatch.setattr(Optimizer, "update", lambda self, _, *a: update(self, size[-1], *a))
    eager, replayed = (trained("pairs", replays)[0] for replays in (False, True))
    name = "model.encoder.1.conv.weight"
    assert (eager[name] - replayed[name]).abs().max() > 1e-4


def test_a_step_that_cannot_be_captured_goes_on_eagerly_and_says_so(trained, monkeypatch):
    monkeypatch.setattr(
        ProcessGroup, "mean", lambda self, values: values * values.isfinite().all().item()
    )
    eager, (other, remarks, _) = trained("denoise", False)[0], trained("denoise", True)
    assert len(remarks) == 1 and "could not be captured" in remarks[0]
    torch.testing.assert_close(other, eager, rtol=0, atol=0)
    assert torch.rand(1, device=DEVICE) < 1  # Torch's own generator has come to no harm.


def test_a_replay_that_differs_from_its_step_is_not_used(trained, monkeypatch):
    kind = graphs.Graphs if ON_GPU else Traces
    capture = kind.capture
    monkeypatch.setattr(kind, "capture", lambda *a: (lambda: None, capture(*a)[1]))
    eager, (other, remarks, _) = trained("pairs", False)[0], trained("pairs", True)
    assert len(remarks) == 1 and "another result" in remarks[0]
    torch.testing.assert_close(other, eager, rtol=0, atol=0)


def test_pictures_that_do_not_fit_pass_through_the_buffer(trained, monkeypatch):
    monkeypatch.setattr("segtool.data.stocking.room_for", lambda *_: 1)
    monkeypatch.setattr("segtool.data.stocking._PIECE_SIDE", 1)
    eager, replayed = (trained("denoise", replays)[0] for replays in (False, True))
    torch.testing.assert_close(replayed, eager, rtol=0, atol=0)


@pytest.mark.skipif(not ON_GPU, reason="needs a GPU")
def test_exchanges_between_processes_are_replayed(trained, monkeypatch, tmp_path):
    """One process in a real NCCL group, which takes itself for one of two."""
    for name, value in {"RANK": 0, "WORLD_SIZE": 2}.items():
        monkeypatch.setenv(name, str(value))
    start, stores = torch.distributed.init_process_group, iter("ab")

    def alone(backend):
        start(backend, f"file://{tmp_path / next(stores)}", world_size=1, rank=0)

    monkeypatch.setattr(torch.distributed, "init_process_group", alone)
    monkeypatch.setattr(torch.distributed, "get_world_size", lambda: 2)
    eager, (replayed, remarks, in_python) = trained("pairs", False)[0], trained("pairs", True)
    assert not remarks and in_python <= 8
    torch.testing.assert_close(replayed, eager, rtol=0, atol=0)
