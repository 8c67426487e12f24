import tracemalloc

import numpy as np
import pytest
import tifffile
import torch
from pictures import TINY, cells, photo, photo_folder, random_model, read, rms, save, save_tiff

import segtool as library
from segtool.errors import SegtoolError

SMALL = {"model.encoder": [[8], [8]], "model.decoder": [[8], []], "train.crop": 16}
SMALL |= {"model.linear": 0, "model.rounds": 1, "model.bias": True}


def test_train_save_and_predict_agree_with_the_command_line(segtool, photos, tmp_path):
    (photos / "bad.png").write_text("no")
    with pytest.warns(UserWarning, match="bad.png"):
        model = library.train(str(photos), overrides=SMALL | {"train.optimizer": "adam"}, steps=5)
    assert (tmp_path / "runs/photos/curve.png").exists() and not model.training
    library.save(model, "mine.safetensors")
    source = save(tmp_path / "a.png", photo(90, 70))
    segtool("reconstruct", source, "--model", "mine.safetensors", "--out", "b.png")
    result = library.predict(model.train(), photo(90, 70))
    np.testing.assert_array_equal(result, read(tmp_path / "b.png").pixels, strict=True)
    assert model.training


def test_axes(segtool, model_file, tmp_path):
    stack = np.stack([[cells(i + j, 70) * 900 for i in range(2)] for j in range(5)]).astype(">u2")
    save_tiff(tmp_path / "a.tif", stack, imagej=True, metadata={"axes": "ZCYX"})
    segtool("reconstruct", "a.tif", "--model", model_file, "--out", "b.tif")
    written = tifffile.imread("b.tif")
    np.testing.assert_array_equal(library.predict(model_file, stack, axes="ZCYX"), written)
    turned = library.predict(model_file, stack.transpose(3, 1, 0, 2), axes="xczy")
    np.testing.assert_array_equal(turned, written.transpose(3, 1, 0, 2))
    assert library.predict(model_file, torch.ones(2, 9, 70)).shape == (2, 9, 70)
    for array, axes, message in [
        (np.ones((9, 9, 9)), None, "channels or columns"),
        (np.ones((9, 9)), "ZYX", "do not fit"),
        (np.ones(9), None, "expected a picture"),
    ]:
        with pytest.raises(SegtoolError, match=message):
            library.predict(model_file, array, axes=axes)


def test_a_stack_takes_the_memory_of_a_few_planes(segtool, tmp_path):
    stack = np.random.default_rng(0).integers(0, 4096, (2, 100, 128, 128), np.uint16)
    save_tiff(tmp_path / "a.tif", stack, metadata={"axes": "CZYX"})
    library.save(random_model("default", *TINY, "model.channels=1"), "model")
    command = "reconstruct", "a.tif", "--model", "model", "--out", "b.tif", "--force"
    segtool(*command)  # So that no import is counted.
    tracemalloc.start()
    assert segtool(*command, "--json").json["images"][0]["planes"] == 100
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < stack.nbytes / 3


def test_fine_tuning_starts_from_the_model_whatever_the_task(photos, tmp_path):
    start = library.train(photos, tmp_path / "start", overrides=SMALL, steps=150)
    for i in range(4):
        save_tiff(tmp_path / "grey" / f"{i}.tif", photo(place=i + 4)[..., 1].astype(np.uint16) * 16)
    clean, errors = photo(place=20)[..., 1].astype(np.uint16) * 16, {}
    for name, options in {
        "scratch": {"overrides": SMALL},
        "same": {"init": start},
        "denoise": {"init": tmp_path / "start", "config": "denoise"},
        "pairs": {"init": start, "targets": tmp_path / "grey"},
    }.items():
        model = library.train(tmp_path / "grey", tmp_path / name, steps=10, **options)
        assert model.config.model.encoder == [[8], [8]] and "uint16" in model.config.input.ranges
        errors[name] = rms(library.predict(model, clean), clean)
    assert library.load(tmp_path / "denoise").config.train.task == "denoise"
    assert max(errors["same"], errors["denoise"], errors["pairs"]) < errors["scratch"] / 1.5
    with pytest.raises(SegtoolError, match=r"model\.kernel cannot change"):
        library.train(
            photo_folder(photos), tmp_path / "a", init=start, overrides={"model.kernel": 5}
        )


def test_arrays_train_the_model_that_their_file_does(tmp_path):
    stack = np.stack([cells(i, 70) * 900 for i in range(3)]).astype(np.uint16)
    seen, options = [], {"overrides": SMALL | {"train.validation": 0}, "steps": 9}
    ours = library.train(stack[0], tmp_path / "a", progress=seen.append, **options)
    theirs = library.train(save_tiff(tmp_path / "0.tif", stack[0]), tmp_path / "b", **options)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=0)
    assert (seen[-1].step, seen[-1].done) == (9, 1) and ours.config == theirs.config

    given = {"axes": "XTY", "overrides": SMALL, "masks": [stack.transpose(2, 0, 1) > 450]}
    model = library.train([stack.transpose(2, 0, 1)], tmp_path / "c", steps=60, **given)
    assert np.mean(library.predict(model, stack) == (stack > 450)) > 0.9
    with pytest.raises(SegtoolError, match="needs --masks"):
        library.train(stack[0], tmp_path / "c", resume=True)
    library.train([stack.transpose(2, 0, 1)], tmp_path / "c", steps=61, resume=True, **given)


@pytest.mark.parametrize(
    ("pictures", "guides", "message"),
    [
        ([photo()] * 2, [photo()], "as many targets"),
        (photo(), "folder", "all as paths or all as arrays"),
        (photo(), photo(9, 9), "is 48x40, but its target"),
        (photo(), [], "as many targets"),
        (photo().T, None, "colours or planes"),
        ([], None, "no pictures"),
    ],
)
def test_arrays_that_do_not_pair_are_refused(tmp_path, pictures, guides, message):
    with pytest.raises(SegtoolError, match=message):
        library.train(pictures, tmp_path / "run", targets=guides, steps=1)
