"""What users have stored must open in every later release. Add fixtures; never regenerate them."""

import json
import shutil
from pathlib import Path

import numpy as np
from pictures import FIXTURES
from PIL import Image

from segtool.bench.baseline import read_profile
from segtool.inference.codec import LATENT
from segtool.model.container import read_container

V1 = FIXTURES / "v1"
CPU = "--device", "cpu"


def assert_expected(path):
    ours, expected = (np.asarray(Image.open(p), int) for p in (path, V1 / "expected.png"))
    assert np.abs(ours - expected).max() <= 1


def test_model_and_code(segtool):
    segtool("reconstruct", V1 / "in" / "cat.png", "--model", V1 / "run", "--out", "a.png", *CPU)
    assert_expected("a.png")
    segtool("decode", V1 / "code.safetensors", "--model", V1 / "run", "--out", "b.png", *CPU)
    assert_expected("b.png")
    assert read_container(V1 / "latent.safetensors", LATENT).tensors["latent"].shape == (1, 4, 4, 5)


def test_run_folder(segtool):
    shutil.copytree(V1 / "run", "run")
    assert (
        segtool("train", V1 / "in", "--out", "run", "--resume", "--steps", "210", "--json").json[
            "steps"
        ]
        == 210
    )
    before, after = (
        json.loads((p / "metrics.json").read_text()) for p in (V1 / "run", Path("run"))
    )
    assert after["history"][:-1] == before["history"]


def test_profile():
    assert read_profile(V1 / "profile.json").layers[0].output_shape == (1, 4, 4, 4)
