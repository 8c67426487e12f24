import pytest
import torch
from pictures import random_model

from segtool.training.request import Request

CPU, GPU = torch.device("cpu"), torch.device("cuda")


@pytest.mark.parametrize(
    ("options", "gigabytes", "sizes"),
    [
        ({}, 24, (128, 32)),
        ({"config": "segnet"}, 2, (128, 2)),
        ({"config": "denoise", "overrides": ("train.crop=64",)}, 24, (64, 128)),
        ({"overrides": ("train.batch=3",)}, 24, (128, 3)),
    ],
)
def test_a_gpu_gets_larger_steps_unless_they_were_set(options, gigabytes, sizes, monkeypatch):
    monkeypatch.setattr("segtool.training.sizes.memory_of", lambda device: gigabytes << 30)
    request = Request((), None, **options)
    started = request.new_run(request.draft(), GPU)
    assert (started.config.train.crop, started.config.train.batch) == sizes
    assert request.resumed_run(started.model_copy()).config == started.config
    assert request.new_run(request.draft(), CPU).config == request.draft().config


def test_fine_tuning_on_a_cpu_does_not_inherit_a_gpus_steps():
    request = Request((), None, init=random_model("default", "train.crop=128", "train.batch=32"))
    train = request.new_run(request.draft(), CPU).config.train
    assert (train.crop, train.batch) == (64, 4)


@pytest.mark.parametrize(("given", "sizes"), [((), (128, 2)), (("train.crop=40",), (40, 8))])
def test_a_deep_network_gets_larger_crops_unless_they_were_set(given, sizes):
    layers = f"model.encoder={[[8]] * 5}", f"model.decoder={[[8]] * 5}"
    request = Request((), None, overrides=(*layers, *given))
    train = request.new_run(request.draft(), CPU).config.train
    assert (train.crop, train.batch) == sizes
