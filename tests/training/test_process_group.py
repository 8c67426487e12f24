"""Two gloo processes on loopback."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from pictures import TINY_OPTIONS, photo, save
from safetensors.torch import load_file

from segtool.training.optimizer import Optimizer


@pytest.fixture
def torchrun(tmp_path, photos):
    def launch(out, *options, stop_at=0):
        launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
        launcher += [
            "--rdzv-backend",
            "c10d",
            "--rdzv-endpoint",
            "127.0.0.1:0",
            "--local-addr",
            "127.0.0.1",
        ]
        script = [Path(__file__).with_name("two_ranks.py"), tmp_path, str(stop_at)]
        command = [
            "train",
            photos,
            "--out",
            tmp_path / out,
            "--device",
            "cpu",
            "--json",
            *TINY_OPTIONS,
        ]
        loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
        return subprocess.run(
            [*launcher, *script, *command, *options],
            capture_output=True,
            text=True,
            timeout=180,
            env=os.environ | loopback,
        )

    return launch


def test_two_processes_make_one_joint_batch_and_resume(
    torchrun, run, photos, tmp_path, monkeypatch
):
    options = "--steps", "30", "--set", "train.task=denoise"
    assert json.loads(torchrun("whole", *options).stdout)["finished"]
    joint, step = {}, Optimizer.update

    def record(self, *given):
        joint.update({str(i): p.grad.clone() for i, p in enumerate(self.parameters)})
        step(self, *given)

    monkeypatch.setattr(Optimizer, "update", record)
    run(photos, "train.task=denoise", "train.batch=8", steps=1, out="single")
    for rank in 0, 1:
        torch.testing.assert_close(load_file(tmp_path / f"grads{rank}"), joint)

    assert json.loads(torchrun("broken", *options, stop_at=11).stdout)["steps"] == 11
    assert torchrun("broken", *options, "--resume").returncode == 0
    whole, broken = (tmp_path / name / "model.safetensors" for name in ("whole", "broken"))
    assert whole.read_bytes() == broken.read_bytes()


def test_two_processes_segment(torchrun, photos, tmp_path):
    for i in range(4):
        save(tmp_path / "masks" / f"{i}.png", photo(place=i)[..., 0] > 140)
    result = torchrun("run", "--masks", tmp_path / "masks", "--steps", "8")
    assert json.loads(result.stdout)["finished"] and result.stderr.count("2 classes") == 1


def test_a_time_budget_stops_all_together_and_so_does_a_refusal(torchrun, tmp_path):
    result = torchrun("run", "--minutes", "0.02")
    assert result.returncode == 0, result.stderr
    steps = {int((tmp_path / f"step{rank}").read_text()) for rank in (0, 1)}
    assert steps == {json.loads(result.stdout)["steps"]}
    refused = torchrun("run", "--minutes", "0.02")
    assert refused.returncode and refused.stderr.count("already holds a run") == 1
