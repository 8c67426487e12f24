import pytest
import torch
from pictures import TINY

from segtool.training.request import Request
from segtool.training.train import train


@pytest.fixture
def run(tmp_path):
    """Trains a tiny model. `problems` collects what was skipped."""

    def run(folder, *overrides, out="run", report=lambda progress: None, **options):
        options = {"steps": 6, "overrides": (*TINY, *overrides)} | options
        request = Request(folder, tmp_path / out, **options)
        return train(request, torch.device("cpu"), report, run.problems.append)

    run.problems = []
    return run
