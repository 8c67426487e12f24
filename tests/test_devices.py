"""Choosing a GPU, with torch's answers about it made up."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch
from pictures import random_model

from segtool import devices, predict
from segtool.errors import SegtoolError

GPU = torch.device("cuda")


def test_a_card_that_is_too_old_is_named(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (7, 0))
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90a", "compute_120"])
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "V100")
    with pytest.raises(SegtoolError, match=r"V100 has compute capability 7.0.* need 7.5: use"):
        devices._prepare_gpu(GPU)


def test_bfloat16_is_never_emulated(monkeypatch):
    monkeypatch.setattr(
        torch.cuda, "is_bf16_supported", lambda including_emulation=True: including_emulation
    )
    assert isinstance(devices.training_precision(GPU), nullcontext)


def test_the_library_runs_without_tf32_and_gives_the_setting_back():
    model, seen = random_model(), []
    model.register_forward_hook(lambda *_: seen.append(torch.backends.cudnn.conv.fp32_precision))
    before = torch.backends.cudnn.allow_tf32
    predict(model, np.zeros((8, 8, 3), np.uint8))
    assert (seen, torch.backends.cudnn.allow_tf32) == (["ieee"], before)
