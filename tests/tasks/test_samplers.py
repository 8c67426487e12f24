"""A GPU's crops against the host's. They are plain torch, so the CPU can stand in for a GPU."""

from contextlib import ExitStack

import numpy as np
import pytest
import torch
from pictures import SHALLOW, mask_folder, photo, save, save_tiff

from segtool.data import batches
from segtool.tasks import labelled_crops
from segtool.training.process_group import ProcessGroup
from segtool.training.request import Request
from segtool.training.train import prepare

CPU = torch.device("cpu")
DEVICE = torch.device("cuda") if torch.cuda.is_available() else CPU


@pytest.fixture
def feeds(tmp_path):
    """The host's batch for a step, and the device's."""

    def feeds(folder, *overrides, **options):
        settings = *SHALLOW, "train.batch=64", "train.validation=0", *overrides
        request = Request((folder,), tmp_path / "run", overrides=settings, steps=9999, **options)
        trainer = prepare(request, CPU, ProcessGroup(), pytest.fail, stack)[0]
        trainer.study()
        task, cache, generator = trainer.task, trainer.cache, torch.Generator(DEVICE)
        sampler = task.sampler(cache, np.random.default_rng(0), DEVICE)
        sampler.restock()

        def device(step):
            chosen = sampler.choose(step, np.random.default_rng(step))
            given = {name: torch.tensor(array, device=DEVICE) for name, array in chosen.items()}
            batch = sampler.cut(given, generator.manual_seed(step))
            return batches.Batch._make(t if t is None else t.cpu() for t in batch)

        feeds.task, feeds.cache = task, cache
        return lambda step: batches.draw(cache.examples, task.draw, (0, step), range(64)), device

    with ExitStack() as stack:
        yield feeds


def assert_alike(feeds, *measures):
    """Each measure of a crop has the same distribution, by a Kolmogorov-Smirnov test at 0.01%."""
    drawn = [[feed(step) for step in range(40)] for feed in feeds]
    assert [b.input.shape for b in drawn[0]] == [b.input.shape for b in drawn[1]]
    for measure in measures:
        ours, theirs = (torch.cat([*map(measure, side)]).flatten().sort()[0] for side in drawn)
        shares = (
            torch.searchsorted(side, ours * 1.0001 + 1e-6) / len(side) for side in (ours, theirs)
        )
        assert torch.sub(*shares).abs().max() < 2.23 * (2 / len(ours)) ** 0.5


def brightness(batch):
    return batch.target.mean((1, 2, 3))


def colour(batch):
    return (batch.target[:, 0] - batch.target[:, 2]).mean((1, 2))


def noise(batch):
    return (batch.input - batch.target).std((1, 2, 3))


def test_reconstruction_gets_the_same_charts_and_colours(feeds, photos):
    assert_alike(feeds(photos), brightness, colour, lambda batch: batch.input.std((1, 2, 3)))


@pytest.mark.parametrize(
    "options",
    [("denoise", "gaussian"), ("denoise", "poisson"), ("self-denoise", "gaussian")],
    ids=str,
)
def test_denoisers_get_the_same_noise_and_spots(feeds, tmp_path, options):
    rng = np.random.default_rng(0)
    for i in range(3):
        noisy = photo(90, 100, i) + rng.normal(0, 6 + 6 * i, (90, 100, 3))
        save(tmp_path / "noisy" / f"{i}.png", noisy.clip(0, 255).astype(np.uint8))
    both = feeds(tmp_path / "noisy", f"noise.kind={options[1]}", config=options[0])
    peak, darkest = (lambda b: b.target.amax((1, 2, 3))), (lambda b: b.input.amin((1, 2, 3)))
    assert_alike(both, brightness, noise, peak, darkest, lambda batch: batch.extra[:, 0, 0, 0])


@pytest.mark.parametrize("config", ["denoise", "self-denoise"])
def test_a_grey_picture_gets_grey_noise(feeds, tmp_path, config):
    grey = photo(90, 100)[..., 0] // 2 + np.random.default_rng(0).integers(40, size=(90, 100))
    save(tmp_path / "grey" / "a.png", grey.astype(np.uint8))
    batch = feeds(tmp_path / "grey", "model.channels=3", config=config)[1](1)
    assert noise(batch).max() > 0.01
    for x in batch.input, batch.target:
        torch.testing.assert_close(x[:, 0], x[:, 2])


def test_pairs_stay_together_and_padding_and_holes_do_not_count(feeds, tmp_path):
    for name, size in ("a", (30, 40)), ("b", (9, 12)):
        alpha = np.where(photo(*size)[..., :1] % 7, 255, 0).astype(np.uint8)
        save(tmp_path / "x" / f"{name}.png", np.dstack([photo(*size), alpha]))
        save(tmp_path / "y" / f"{name}.png", 255 - photo(*size))
    both = feeds(tmp_path / "x", targets=tmp_path / "y")
    x, target, weight, _ = both[1](4)
    assert ((x + target - 1) * weight).abs().max() < 1e-6
    assert_alike(both, lambda batch: batch.weight.sum((1, 2, 3)), brightness)


def test_a_file_with_many_channels_counts_as_one_picture(feeds, tmp_path):
    save(tmp_path / "x" / "a.png", photo()[..., 0] // 4)
    bright = np.dstack([photo() // 4 + 190] * 4)
    save_tiff(tmp_path / "x" / "b.tif", bright, photometric="minisblack", planarconfig="contig")
    assert_alike(feeds(tmp_path / "x", "train.synthetic=0"), brightness)


def test_crops_lie_anywhere_in_a_picture(feeds, tmp_path):
    places = np.dstack([*np.mgrid[:25, :25], np.zeros((25, 25))]).astype(np.uint8)
    save(tmp_path / "x" / "a.png", places)
    device = feeds(tmp_path / "x", targets=tmp_path / "x")[1]
    x = (255 * torch.cat([device(step).input for step in range(0, 80, 4)])).round()
    assert (x[:, 0].diff(dim=1) == 1).all() and (x[:, 1].diff() == 1).all()
    corners = {*map(tuple, x[:, :2, 0, 0].tolist())}
    assert len(corners) > 95 and max(corners) == (9, 9)


def test_crops_of_small_pictures_end_where_they_do(feeds, tmp_path):
    save(tmp_path / "x" / "a.png", photo(9, 12))
    batch = feeds(tmp_path / "x", targets=tmp_path / "x")[1](0)
    assert batch.input.shape[2:] == (9, 12) and batch.weight.all()


@pytest.mark.parametrize("shrink", [1, 2])
def test_a_segmenter_gets_the_very_crops_that_the_host_would_make(feeds, photos, shrink):
    save(photos / "small.png", photo(13, 21))
    settings = f"model.shrink={shrink}", "masks.turns=[0, 1, 2, 3, 4, 5, 6, 7]"
    x, labels, *_ = feeds(photos, *settings, masks=mask_folder(photos))[1](5)
    rng, config = np.random.default_rng(5), feeds.task.config
    wanted = batches.stack([labelled_crops.draw(feeds.cache.examples, config, rng) for _ in x])
    assert config.model.shrink == shrink and not wanted.weight.all()
    assert torch.equal(labels, wanted.target)
    # Nearest's ties may round either way.
    assert ((x - wanted.input).abs() > 1e-4).float().mean() < 0.003


@pytest.mark.parametrize("config", ["denoise", "self-denoise", "segment"])
def test_every_process_cuts_the_same_sizes_whatever_its_buffer_holds(
    feeds, tmp_path, monkeypatch, config
):
    """One that captured a graph alone would wait for the others for ever."""
    monkeypatch.setattr("segtool.data.stocking.room_for", lambda *_: 1)
    monkeypatch.setattr("segtool.data.stocking._FIRST_PIXELS", 1)
    for side in range(5, 14):
        save(tmp_path / "x" / f"{side}.png", photo(side, side + 1))
    masks = mask_folder(tmp_path / "x") if config == "segment" else None
    feeds(tmp_path / "x", config=config, masks=masks)
    shapes = set()
    for rng in map(np.random.default_rng, range(6)):
        sampler = feeds.task.sampler(feeds.cache, rng, DEVICE)
        sampler.restock()
        shapes.add(tuple(array.shape for array in sampler.choose(0, rng).values()))
    assert len(shapes) == 1
