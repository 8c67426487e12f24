"""What users have stored must open in every later release. Add fixtures; never regenerate them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from pictures import FIXTURES, read
from safetensors.torch import load_file

from segtool.bench.baseline import read_profile
from segtool.images.formats.read import ImageFile
from segtool.storage.code_file import LATENT
from segtool.storage.container import read_container
from segtool.storage.model_file import fingerprint, load
from segtool.storage.run_folder import read_checkpoint

V1, V2, V3, V4, V5 = (FIXTURES / f"v{number}" for number in range(1, 6))
CPU = "--device", "cpu"


def assert_expected(path, expected=V1 / "expected.png"):
    ours, theirs = read(Path(path)).pixels, read(expected).pixels
    assert ours.dtype == theirs.dtype
    np.testing.assert_allclose(ours.astype(float), theirs, atol=1)


def test_model_and_code(segtool):
    segtool("reconstruct", V1 / "in" / "cat.png", "--model", V1 / "run", "--out", "a.png", *CPU)
    assert_expected("a.png")
    segtool("decode", V1 / "code.safetensors", "--model", V1 / "run", "--out", "b.png", *CPU)
    assert_expected("b.png")
    assert read_container(V1 / "latent.safetensors", LATENT).tensors["latent"].shape == (1, 4, 4, 5)


@pytest.mark.parametrize("task", ["reconstruct", "pairs"])
def test_version_1_models_of_16_bit_data_give_what_they_gave(segtool, task):
    model = V1 / "deep" / f"{task}.safetensors"
    segtool("reconstruct", V1 / "deep" / "cat.tif", "--model", model, "--out", "a.tif", *CPU)
    assert_expected("a.tif", model.with_suffix(".tif"))


def test_a_version_1_denoiser_gives_what_it_gave_but_for_the_mean_that_it_lost(segtool):
    model, source = V1 / "deep" / "self-denoise.safetensors", V1 / "deep" / "cat.tif"
    segtool("reconstruct", source, "--model", model, "--out", "a.tif", *CPU)
    ours = read(Path("a.tif")).pixels.astype(int)
    assert np.ptp(ours - read(model.with_suffix(".tif")).pixels) <= 2
    assert ours.mean() == pytest.approx(read(source).pixels.mean(), rel=0.01)


def test_a_version_1_code_of_16_bit_data(segtool):
    model = "--model", V1 / "deep" / "reconstruct.safetensors"
    segtool("decode", V1 / "deep" / "code.safetensors", *model, "--out", "a.tif", *CPU)
    assert_expected("a.tif", V1 / "deep" / "reconstruct.tif")


def test_version_2_model_and_code(segtool):
    for command, source in (
        ("reconstruct", V2 / "in" / "cat.tif"),
        ("decode", V2 / "code.safetensors"),
    ):
        segtool(command, source, "--model", V2 / "run", "--out", f"{command}.tif", *CPU)
        assert_expected(f"{command}.tif", V2 / "expected.tif")


@pytest.mark.parametrize("version", [V1, V2], ids=lambda folder: folder.name)
def test_run_folder(segtool, version):
    shutil.copytree(version / "run", "run")
    assert (
        segtool(
            "train", version / "in", "--out", "run", "--resume", "--steps", "210", "--json"
        ).json["steps"]
        == 210
    )
    before, after = (
        json.loads((p / "metrics.json").read_text()) for p in (version / "run", Path("run"))
    )
    assert after["history"][:-1] == before["history"]


def test_a_version_1_self_denoise_run_carries_on(segtool):
    shutil.copytree(V1 / "deep" / "run", "run")
    command = "train", V1 / "deep" / "cat.tif", "--out", "run", "--resume", "--steps", "210"
    assert segtool(*command, "--json").json["steps"] == 210


def test_a_version_2_checkpoint_has_its_moments_turned_into_its_bases():
    path = V2 / "run" / "checkpoint.safetensors"
    old, new = load_file(path), read_checkpoint(path.parent).tensors
    number = next(name.split(".")[2] for name in old if ".basis." in name)
    bases, name = (
        [old[f"optimizer.basis.{number}.{i}"] for i in range(3)],
        f"optimizer.mean.{number}",
    )
    back = torch.einsum("abc,oa,ib,tc->oit", new[name].flatten(2), *bases)
    torch.testing.assert_close(back, old[name].flatten(2), atol=1e-4 * back.abs().max(), rtol=0)
    name = f"optimizer.covariance.{number}.0"
    back = bases[0] @ new[name] @ bases[0].T
    torch.testing.assert_close(back, old[name], atol=1e-4 * back.abs().max(), rtol=0)


def test_a_version_3_segmenter_and_its_run(segtool):
    segtool("segment", V3 / "in" / "cat.png", "--model", V3 / "run", "--out", "a.png", *CPU)
    assert np.mean(read(Path("a.png")).pixels == read(V3 / "expected.png").pixels) > 0.998
    shutil.copytree(V3 / "run", "run")
    command = "train", V3 / "in", "--masks", V3 / "masks", "--out", "run", "--resume"
    assert segtool(*command, "--steps", "210", "--json").json["steps"] == 210


def test_a_version_4_checkpoint_knows_its_preset(segtool):
    shutil.copytree(V4 / "run", "run")
    command = "train", V1 / "in", "--out", "run", "--resume", "--steps", "12", "--config"
    assert segtool(*command, "compact").fails_with("another config")
    assert segtool(*command, "denoise", "--json").json["steps"] == 12


def test_a_version_4_model_and_a_version_3_code(segtool):
    segtool(
        "decode", V4 / "code.safetensors", "--model", V4 / "model.safetensors", "--out", "a.png"
    )
    assert_expected("a.png", V4 / "expected.png")


@pytest.mark.parametrize("threads", [1, 3])
def test_a_codecs_codes_decode_alike_on_every_machine(segtool, fused_backend, threads):
    assert not segtool("decode", V5 / "codes", "--out", "out", "--threads", threads).code
    exact = [(Path("out", "exact", path.name), path) for path in (V5 / "in").iterdir()]
    for ours, theirs in *exact, (Path("out/bounded.tif"), V5 / "expected" / "bounded.tif"):
        files = ImageFile(ours), ImageFile(theirs)
        for plane in range(len(files[1])):
            assert len({file.read(plane).pixels.tobytes() for file in files}) == 1
    assert_expected("out/photo.png", V5 / "expected" / "photo.png")
    floats = (read(folder / "floats.tif").pixels for folder in (Path("out"), V5 / "expected"))
    np.testing.assert_allclose(*floats, atol=0.01)


def test_a_version_5_model_of_objects_and_its_run(segtool):
    stored = V5 / "objects"
    segtool("segment", stored / "in.png", "--model", stored / "run", "--out", "a.png", *CPU)
    assert np.mean(read(Path("a.png")).pixels == read(stored / "expected.png").pixels) > 0.995
    shutil.copytree(stored / "run", "run")
    command = "train", stored / "in.png", "--masks", stored / "mask.png", "--out", "run", "--resume"
    assert segtool(*command, "--steps", "310", "--json").json["steps"] == 310


def test_a_codec_that_has_shipped_stays():
    assert fingerprint(load("builtin:compact")).startswith("f4f4ebc7903d")


def test_profile():
    assert read_profile(V1 / "profile.json").layers[0].output_shape == (1, 4, 4, 4)
    first, unknown, _ = read_profile(V1.with_name("v2") / "profile.json").layers
    assert (first.replaces, unknown.flops, unknown.uncounted) == (["0", "1"], None, ["aten::sort"])
