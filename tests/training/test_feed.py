"""What a GPU is fed. The pool is plain torch, so the CPU can stand in for one."""

import math
from itertools import count

import numpy as np
import pytest
import torch
from pictures import random_model, save
from PIL import Image

from segtool.config.file import load_config
from segtool.data.batches import Sample
from segtool.data.cache import Cache, CacheState
from segtool.data.dataset import Dataset
from segtool.data.pool import Pool
from segtool.tasks import task_of
from segtool.training import feed, loop
from segtool.training.request import Request

CPU, GPU = torch.device("cpu"), torch.device("cuda")
DEVICE = GPU if torch.cuda.is_available() else CPU


def test_crops_lie_anywhere_in_recent_pieces_with_their_own_target_weight_and_extra():
    numbers, rng = count(), np.random.default_rng(0)

    def piece():
        number = next(numbers)
        height, width = (16, 16) if number % 3 else (5, 12)
        x = np.dstack([*np.mgrid[:height, :width], np.full((height, width), number)])
        x = x.astype(np.float32)
        return Sample(x, -x[..., :1], None, np.full((1, 1, 1), number, np.float32))

    pool, corners = Pool(4, 8, DEVICE), set()
    for _ in range(300):
        pool.refresh(piece)
        batch = pool.cut(7, rng)
        for x, target, weight, extra in zip(*batch, strict=True):
            number, rows = int(extra), int(weight[0, :, 0].sum())
            assert rows == (min(7, len(x[0])) if number % 3 else 5) and number >= pool._added - 16
            assert (x[2, :rows] == number).all() and (x[:, rows:] == 0.5).all()
            assert (x[0, :rows].diff(dim=0) == 1).all() and (x[1, :rows].diff() == 1).all()
            assert torch.equal(target[0, :rows], -x[0, :rows])
            corners.add((int(x[0, 0, 0]), int(x[1, 0, 0])))
    assert len(corners) > 95 and max(corners) == (9, 9)


@pytest.mark.parametrize("kind", ["gaussian", "poisson"])
def test_noise_from_the_device_is_as_strong_as_the_hosts(photos, kind):
    config = load_config("denoise", ["train.crop=8", "train.batch=32", f"noise.kind={kind}"])
    dataset = Dataset([photos], None, 0, pytest.fail)
    task = task_of(task_of(config).fitted(dataset))
    cache, strengths = Cache(dataset, task.example, task.config, 0, CacheState(), True), []
    for source, device in (feed.feed, CPU), (feed.pooled, DEVICE):
        drawn = source(task, cache, 0, iter(range(0, 800, 4)), range(32), device)
        errors = [(batch.input - batch.target).std((1, 2, 3)) for batch in drawn]
        strengths.append(torch.cat(errors).cpu().quantile(torch.tensor([0.55, 0.7, 0.9])))
    torch.testing.assert_close(*strengths, rtol=0.1, atol=0)


@pytest.mark.parametrize("config", ["default", "denoise", "self-denoise", "pairs", "segment"])
def test_every_task_trains_from_the_pool(run, photos, config, monkeypatch, tmp_path):
    monkeypatch.setattr(loop, "feed", feed.pooled)
    options = {"targets": photos} if config == "pairs" else {"config": config}
    if config == "segment":
        options["masks"] = masks = tmp_path / "masks"
        for path in photos.iterdir():
            save(
                masks / f"{path.stem}.png", 255 * np.uint8(np.array(Image.open(path))[..., 0] > 99)
            )
    outcome = run(photos, **options)
    assert outcome.finished and math.isfinite(outcome.validation)


@pytest.mark.parametrize(
    ("options", "gigabytes", "sizes"),
    [
        ({}, 24, (128, 32)),
        ({"config": "segnet"}, 2, (128, 8)),
        ({"config": "denoise", "overrides": ("train.crop=64",)}, 24, (64, 128)),
        ({"overrides": ("train.batch=3",)}, 24, (128, 3)),
    ],
)
def test_a_gpu_gets_larger_steps_unless_they_were_set(options, gigabytes, sizes, monkeypatch):
    monkeypatch.setattr(feed, "memory_of", lambda device: gigabytes << 30)
    request = Request((), None, **options)
    started = request.new_run(request.new_config(), GPU)
    assert (started.config.train.crop, started.config.train.batch) == sizes
    assert request.resumed_run(started.model_copy()).config == started.config
    assert request.new_run(request.new_config(), CPU).config == request.new_config()


def test_fine_tuning_on_a_cpu_does_not_inherit_a_gpus_steps():
    request = Request((), None, init=random_model("default", "train.crop=128", "train.batch=32"))
    train = request.new_run(request.new_config(), CPU).config.train
    assert (train.crop, train.batch) == (64, 4)
