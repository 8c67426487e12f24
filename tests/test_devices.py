"""Choosing a GPU, with torch's answers about it made up."""

import numpy as np
import pytest
import torch
from pictures import random_model

from segtool import devices, predict
from segtool.errors import SegtoolError
from segtool.precision import inner_type

GPU = torch.device("cuda")


def test_a_card_that_is_too_old_is_named(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (7, 0))
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90a", "compute_120"])
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "V100")
    with pytest.raises(SegtoolError, match=r"V100 has compute capability 7.0.* need 7.5: use"):
        devices._prepare_gpu(GPU)


@pytest.mark.parametrize(
    ("capability", "precision", "types"),
    [
        ((7, 5), "auto", (torch.float16, torch.float32)),  # It would only emulate bfloat16.
        ((8, 6), "auto", (torch.float16, torch.bfloat16)),
        ((9, 0), "float32", (torch.float32, torch.float32)),
    ],
)
def test_the_types_of_inference_and_training(monkeypatch, capability, precision, types):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    assert tuple(inner_type(GPU, precision, training) for training in (False, True)) == types


def test_an_unknown_precision_is_named():
    with pytest.raises(SegtoolError, match="not 'half'"):
        predict(random_model(), np.zeros((8, 8, 3), np.uint8), precision="half")


def test_under_torchrun_a_process_touches_only_its_own_card(monkeypatch):
    touched = []
    monkeypatch.setenv("LOCAL_RANK", "1")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "set_device", touched.append)
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: GPU)
    monkeypatch.setattr(torch.accelerator, "device_count", lambda: 2)
    monkeypatch.setattr(devices, "_prepare_gpu", touched.append)
    assert [devices.choose_device(), *touched] == [torch.device("cuda:1")] * 3


def test_the_library_runs_without_tf32_and_gives_the_setting_back():
    model, seen = random_model(), []
    products = torch.backends.cudnn.conv, torch.backends.cuda.matmul
    model.register_forward_hook(lambda *_: seen.extend(p.fp32_precision for p in products))
    before = torch.backends.cudnn.allow_tf32
    torch.set_float32_matmul_precision("high")
    try:
        predict(model, np.zeros((8, 8, 3), np.uint8))
        assert seen == ["ieee"] * 2 and [p.fp32_precision for p in products] == ["tf32"] * 2
        assert torch.backends.cudnn.allow_tf32 == before
    finally:
        torch.set_float32_matmul_precision("highest")
