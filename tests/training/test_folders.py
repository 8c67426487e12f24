"""Folders as people have them."""

import json

import numpy as np
import pytest
from pictures import NEEDS_LINKS, photo, photo_folder, save, save_tiff

from segtool import load
from segtool.data import cache
from segtool.errors import SegtoolError


def test_a_run_leaves_its_files_and_never_trains_on_them(run, photos):
    first = run(photos, out="photos/run")
    names = {path.name for path in first.run.iterdir() if not path.name.startswith(".")}
    assert names == {
        "model.safetensors",
        "checkpoint.safetensors",
        "metrics.json",
        "curve.png",
        "preview.png",
    }
    metrics = json.loads((first.run / "metrics.json").read_text())
    assert metrics["best"]["validation_psnr"] == max(
        r["validation_psnr"] or 0 for r in metrics["history"]
    )
    assert first.training_images == run(photos, out="again").training_images == 3


@pytest.mark.parametrize("config", ["default", "self-denoise"])
@pytest.mark.parametrize("sizes", [[(1, 1)], [(60, 30)], [(3, 50), (40, 2), (20, 20), (1, 1)]])
def test_one_picture_and_pictures_smaller_than_the_crop(run, tmp_path, sizes, config):
    for i, size in enumerate(sizes):
        save(tmp_path / "in" / f"{i}.png", photo(*size))
    outcome = run(tmp_path / "in", "model.skips=false", config=config)
    assert outcome.finished and np.isfinite(outcome.validation)


@NEEDS_LINKS
def test_damaged_files_are_named_once_and_skipped(run, photos):
    (photos / "text.jpg").write_text("not a picture")
    (photos / "cut.png").write_bytes((photos / "0.png").read_bytes()[:900])
    (photos / "gone.png").symlink_to("nowhere")
    assert run(photos).finished
    assert sorted(p.split(":")[0].split("/")[-1] for p in run.problems) == [
        "cut.png",
        "gone.png",
        "text.jpg",
    ]


def test_validation_does_not_eat_a_short_run(run, photos):
    history = json.loads((run(photos, steps=24).run / "metrics.json").read_text())["history"]
    assert [r["step"] for r in history] == list(range(2, 25, 2))
    assert [r["step"] for r in history if r["validation_psnr"]] == [8, 16, 24]


@NEEDS_LINKS
def test_a_linked_copy_is_not_both_trained_on_and_held_out(run, photos):
    (photos / "copy.png").symlink_to("0.png")
    assert run(photos).training_images == 3


@pytest.mark.parametrize(("overrides", "channels"), [((), 1), (("model.channels=3",), 3)])
def test_a_grey_folder_trains_one_channel_unless_told_otherwise(run, tmp_path, overrides, channels):
    folder = save(tmp_path / "in" / "a.png", photo()[..., 0]).parent
    assert load(run(folder, *overrides).run).config.model.channels == channels


def test_an_absurd_batch_is_refused_and_leaves_no_run(run, photos):
    with pytest.raises(SegtoolError, match="needs about"):
        run(photos, "train.crop=4096", "train.batch=4096")
    assert run(photos).finished


def test_one_stack_is_split_by_plane_and_mixed_files_share_a_run(run, tmp_path):
    planes = np.stack([photo(place=i)[..., 0] for i in range(9)]).astype(np.int16)
    stack = save_tiff(tmp_path / "in" / "stack.tif", planes, metadata={"axes": "TYX"})
    with pytest.warns(UserWarning, match="the last of"):
        outcome = run(stack, out="one")
    assert (outcome.training_images, outcome.held_out) == (7, [stack])
    save(tmp_path / "in" / "photo.jpg")
    save_tiff(tmp_path / "in" / "bands.tif", planes / np.float32(9), metadata={"axes": "CYX"})
    config = load(run(stack.parent).run).config
    assert (config.model.channels, run.problems) == (3, [])
    assert config.input.ranges.keys() == {"uint8", "int16", "float32"}


def test_a_stack_is_held_out_whole(run, tmp_path):
    for i in range(4):
        save_tiff(tmp_path / "in" / f"{i}.tif", np.stack([photo(place=i)] * 10))
    outcome = run(tmp_path / "in")
    assert outcome.training_images == 30 and len(set(outcome.held_out)) == 1


def test_the_summary_counts_only_what_was_read(run, tmp_path, monkeypatch):
    for name, value in ("WHOLE_BYTES", 0), ("_FIRST_PIXELS", 1):
        monkeypatch.setattr(cache, name, value)
    outcome = run(photo_folder(tmp_path / "in", 30), steps=1)
    assert (outcome.training_images, outcome.unread_images) == (3, 25)
