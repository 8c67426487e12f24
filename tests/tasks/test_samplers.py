"""Each task's crops. Without a GPU, a CPU that holds its pictures stands in for one."""

from contextlib import ExitStack

import numpy as np
import pytest
import torch
from conftest import hold_pictures
from pictures import SHALLOW, mask_folder, photo, save, save_tiff

from segtool.data.chances import Chances
from segtool.images.values.tensors import sent
from segtool.tasks.segment import sampler as labelled
from segtool.training.process_group import ProcessGroup
from segtool.training.request import Request
from segtool.training.train import prepare

CPU = torch.device("cpu")
DEVICE = torch.device("cuda") if torch.cuda.is_available() else CPU
TASKS = ["default", "denoise", "self-denoise", "pairs", "segment"]


@pytest.fixture
def feed(tmp_path_factory):
    """Makes the function that gives a step's batch."""

    def feed(folder, *overrides, config="default", holds=False, **options):
        if config in ("pairs", "segment"):
            guide = {"targets": folder} if config == "pairs" else {"masks": mask_folder(folder)}
            config, options = None if config == "pairs" else config, guide | options
        settings = *SHALLOW, "train.batch=64", "train.validation=0", *overrides
        out, device = tmp_path_factory.mktemp("run"), DEVICE if holds else CPU
        request = Request((folder,), out, config, settings, steps=9999, **options)
        with pytest.MonkeyPatch.context() as patch:
            if holds:
                hold_pictures(patch)
            trainer = prepare(request, device, ProcessGroup(), pytest.fail, stack)[0]
        trainer.study()
        feed.sampler = sampler = trainer.sampler
        sampler.renew([0])

        def batch(step, crops=64, rank=0, size=1):
            chances = Chances(0, crops, device, rank, size).start(step)
            chosen = {name: sent(a, device) for name, a in sampler.choose(step, chances).items()}
            made = sampler.cut(chosen, chances)
            return made._make(t.cpu() if torch.is_tensor(t) else t for t in made)

        return batch

    with ExitStack() as stack:
        yield feed


@pytest.fixture
def noisy(tmp_path):
    """With holes, and a picture that is smaller than a crop."""
    rng = np.random.default_rng(0)
    for i, size in enumerate([(90, 100), (60, 50), (11, 14)]):
        pixels = rng.normal(photo(*size, i), 6 + 6 * i).clip(0, 255).astype(np.uint8)
        alpha = np.where(np.indices(size).sum(0) < 9 * i, 0, 255).astype(np.uint8)
        save(tmp_path / "noisy" / f"{i}.png", np.dstack([pixels, alpha]))
    return tmp_path / "noisy"


def joined(batch, steps=range(0, 160, 4)):
    """Steps of one size, as one batch."""
    parts = zip(*map(batch, steps), strict=True)
    return [torch.cat(part) if torch.is_tensor(part[0]) else None for part in parts]


@pytest.mark.parametrize("config", TASKS)
def test_a_gpu_cuts_the_crops_that_a_cpu_does(feed, noisy, config):
    host, device = (feed(noisy, config=config, holds=holds)(5) for holds in (False, True))
    own_noise = DEVICE != CPU and config == "denoise"
    torch.testing.assert_close(host[own_noise:], device[own_noise:], atol=1e-4, rtol=0)


@pytest.mark.parametrize("config", TASKS)
def test_two_processes_cut_the_halves_of_one_joint_batch(feed, noisy, config):
    batch = feed(noisy, config=config)
    for step in range(8):
        joint, *halves = batch(step, 2), *(batch(step, 1, rank, 2) for rank in (0, 1))
        for part in 0, 1:
            torch.testing.assert_close(joint[part], torch.cat([half[part] for half in halves]))
    assert not torch.equal(batch(3).input, batch(7).input)


@pytest.mark.parametrize("config", TASKS[:4])
def test_crops_come_in_every_size_modulo_the_grid(feed, photos, config):
    batch = feed(photos, config=config)
    assert {batch(step).input.shape[2] for step in range(8)} == {13, 14, 15, 16}


def test_a_quarter_of_the_crops_are_recoloured_and_a_quarter_are_charts(feed, tmp_path):
    save(tmp_path / "x" / "a.png", np.full((40, 40, 3), (100, 120, 140), np.uint8))
    x = 255 * joined(feed(tmp_path / "x"))[0]
    plain = (x - torch.tensor([100.0, 120, 140])[:, None, None]).abs().amax((1, 2, 3)) < 0.01
    recoloured = ~plain & ((x.mean(1) - 120).abs().amax((1, 2)) < 0.01)
    assert [plain.float().mean(), recoloured.float().mean()] == pytest.approx([0.5, 0.25], abs=0.03)
    assert x[recoloured].max() == pytest.approx(120 + 4 * 20, abs=1)
    assert x[~(plain | recoloured)].std((2, 3)).median() > 20


@pytest.mark.parametrize(
    ("kind", "sigma"), [("gaussian", 10 / 255), ("poisson", (0.5 / 400) ** 0.5)]
)
def test_noise_has_the_strength_asked_for_and_less_in_three_crops_of_ten(
    feed, tmp_path, kind, sigma
):
    save(tmp_path / "x" / "a.png", np.full((40, 40, 3), 128, np.uint8))
    settings = f"noise.kind={kind}", "noise.sigma=10", "noise.photons=400"
    x, clean, *_ = joined(feed(tmp_path / "x", *settings, config="denoise"))
    levels = (x - clean).std((1, 2, 3)) / sigma
    assert levels.quantile(0.65) == pytest.approx(1, abs=0.02)
    assert (levels < 0.88).float().mean() == pytest.approx(0.29, abs=0.03)
    spotted = clean.amax((1, 2, 3)) > 128.01 / 255
    assert spotted.float().mean() == pytest.approx(0.2, abs=0.025)


def test_self_denoise_adds_noise_as_strong_as_the_pictures_own(feed, tmp_path):
    flat = np.random.default_rng(0).normal(128, 12, (120, 120, 3))
    save(tmp_path / "x" / "a.png", flat.round().astype(np.uint8))
    x, clean, *_ = joined(feed(tmp_path / "x", config="self-denoise"))
    assert 255 * (x - clean).std((1, 2, 3)).median() == pytest.approx(12, rel=0.1)


@pytest.mark.parametrize("config", ["denoise", "self-denoise"])
def test_a_grey_picture_gets_grey_noise(feed, tmp_path, config):
    grey = photo(90, 100)[..., 0] // 2 + np.random.default_rng(0).integers(40, size=(90, 100))
    save(tmp_path / "grey" / "a.png", grey.astype(np.uint8))
    batch = feed(tmp_path / "grey", "model.channels=3", config=config)(1)
    assert (batch.input - batch.target).std() > 0.01
    for x in batch.input, batch.target:
        torch.testing.assert_close(x[:, 0], x[:, 2])


def test_pairs_stay_together_and_padding_and_holes_do_not_count(feed, tmp_path):
    for name, size in ("a", (30, 40)), ("b", (9, 12)):
        alpha = np.where(photo(*size)[..., :1] % 7, 255, 0).astype(np.uint8)
        save(tmp_path / "x" / f"{name}.png", np.dstack([photo(*size), alpha]))
        save(tmp_path / "y" / f"{name}.png", 255 - photo(*size))
    batch = feed(tmp_path / "x", targets=tmp_path / "y")
    x, target, weight, _ = batch(4)
    assert ((x + target - 1) * weight).abs().max() < 1e-6
    assert not weight[x == 0.5].any() and 0.4 < weight.mean() < 0.75


def test_a_file_with_many_channels_counts_as_one_picture(feed, tmp_path):
    save(tmp_path / "x" / "a.png", photo()[..., 0] // 4)
    bright = np.dstack([photo() // 4 + 190] * 4)
    save_tiff(tmp_path / "x" / "b.tif", bright, photometric="minisblack", planarconfig="contig")
    x = joined(feed(tmp_path / "x", "train.synthetic=0"))[0]
    assert (x.mean((1, 2, 3)) > 0.5).float().mean() == pytest.approx(0.5, abs=0.03)


def test_crops_lie_anywhere_in_a_picture(feed, tmp_path):
    places = np.dstack([*np.mgrid[:25, :25], np.zeros((25, 25))]).astype(np.uint8)
    save(tmp_path / "x" / "a.png", places)
    device = feed(tmp_path / "x", targets=tmp_path / "x")
    x = (255 * torch.cat([device(step).input for step in range(0, 80, 4)])).round()
    assert (x[:, 0].diff(dim=1) == 1).all() and (x[:, 1].diff() == 1).all()
    corners = {*map(tuple, x[:, :2, 0, 0].tolist())}
    assert len(corners) > 95 and max(corners) == (9, 9)


@pytest.mark.parametrize("holds", [False, True])
def test_crops_of_small_pictures_end_where_they_do(feed, tmp_path, holds):
    save(tmp_path / "x" / "a.png", photo(9, 12))
    batch = feed(tmp_path / "x", targets=tmp_path / "x", holds=holds)(0)
    assert batch.input.shape[2:] == (9, 12) and batch.weight.all()
    assert feed(tmp_path / "x", holds=holds)(0).input.shape[2:] == (12, 12), "with its charts"


@pytest.mark.parametrize("shrink", [1, 2])
def test_a_segmenters_labels_follow_its_pixels_through_every_zoom_and_turn(
    feed, tmp_path, monkeypatch, shrink
):
    """Red and green are a pixel's place, and its class is its square on a chequerboard."""
    for name in "_LIGHT", "_TINT", "_REEXPOSED":
        monkeypatch.setattr(labelled, name, 0)
    places = np.mgrid[:60, :80]
    save(tmp_path / "x" / "a.png", np.dstack([*3 * places, places[0]]).astype(np.uint8))
    masks = save(tmp_path / "y" / "a.png", ((places // 10).sum(0) % 2).astype(np.uint8)).parent
    settings = f"model.shrink={shrink}", f"masks.turns={[*range(8)]}"
    x, labels, _ = feed(tmp_path / "x", *settings, config="segment", masks=masks)(5)
    seen = x[:, :2] * 255 / 3 + 0.5
    clear = (((seen + 5) % 10 - 5).abs() > 0.6 * shrink).all(1) & (labels > 0)
    assert clear.float().mean() > 0.5
    assert torch.equal(labels[clear], (1 + (seen // 10).sum(1) % 2)[clear].to(labels.dtype))
    steps = (seen[:, :, 12, 8] - seen[:, :, 4, 8]) / 8 / shrink
    assert len({*map(tuple, steps.round().sign().tolist())}) == 4
    assert steps.norm(dim=1).min() < 0.8 < 1.25 < steps.norm(dim=1).max()


@pytest.mark.parametrize("config", ["denoise", "self-denoise", "segment"])
def test_every_process_cuts_the_same_sizes_whatever_its_buffer_holds(
    feed, tmp_path, monkeypatch, config
):
    """One that captured a graph alone would wait for the others for ever."""
    monkeypatch.setattr("segtool.data.stocking.room_for", lambda *_: 1)
    monkeypatch.setattr("segtool.data.stocking._FIRST_PIXELS", 1)
    for side in range(5, 14):
        save(tmp_path / "x" / f"{side}.png", photo(side, side + 1))
    feed(tmp_path / "x", config=config, holds=True)
    shapes = set()
    for rank in range(6):
        feed.sampler.renew([rank])
        chosen = feed.sampler.choose(0, Chances(0, 2, DEVICE, rank, 6).start(0))
        shapes.add(tuple(array.shape for array in chosen.values()))
    assert len(shapes) == 1
