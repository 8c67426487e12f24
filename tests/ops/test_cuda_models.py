"""Whole models on the CUDA kernels: on a GPU, or else under Triton's interpreter."""

import numpy as np
import pytest
import torch
from pictures import photo, random_model, save

from segtool import predict
from segtool.devices import exact_float32
from segtool.inference.codes import Codec
from segtool.inference.jobs import Job
from segtool.inference.predictor import Predictor
from segtool.inference.reconstruct import reconstruct
from segtool.inference.tiles import cut

pytest.importorskip("triton")
ON_GPU = torch.cuda.is_available()
SMALL = "model.encoder=[[8], [8]]", "model.decoder=[[8], []]"
pytestmark = pytest.mark.parametrize("device", ["cuda" if ON_GPU else "interpreter"], indirect=True)


@pytest.fixture(autouse=True)
def as_commands_run():
    with exact_float32():
        yield


def model_on(device, preset):
    return random_model(preset, *(() if ON_GPU else SMALL)).to(device)


@pytest.mark.parametrize("preset", ["default", "denoise", "segment", "segnet-basic"])
def test_results_and_gradients_are_the_twins(device, preset):
    model, x = model_on(device, preset).train(), torch.rand(2, 3, 37, 43, device=device)
    found = []
    for each in model.twin(), model:
        out = each(x)
        grads = torch.autograd.grad(out.square().mean(), [*each.parameters()])
        found.append([out.detach(), torch.cat([grad.flatten() for grad in grads])])
    for theirs, ours in zip(*found, strict=True):  # A near tie may move a switch.
        assert (ours - theirs).norm() < 0.01 * theirs.norm()


@pytest.mark.parametrize("preset", ["default", "denoise"])
def test_tiles_give_the_untiled_result(device, preset):
    model = model_on(device, preset)
    side = 2 * model.config.model.reach + 80
    picture = np.random.default_rng(0).integers(0, 65535, (side, 24, 3), np.uint16)
    assert len([*cut(model, picture.shape[:2], 48)]) > 1
    tiled, whole = (predict(model, picture, tile=s).astype(int) for s in (48, 9999))
    assert whole.std() > 500 and np.quantile(np.abs(tiled - whole), 0.99) <= 1


@pytest.mark.parametrize("preset", ["default", "compact"])
def test_decode_gives_what_reconstruct_does(device, preset, tmp_path):
    predictor = Predictor(model_on(device, preset))
    source, code, direct, decoded = (tmp_path / n for n in ("a.png", "code", "b.png", "c.png"))
    save(source, photo(51, 43))
    reconstruct(predictor, Job(source, direct))
    Codec(predictor).encode(Job(source, code))
    Codec(predictor).decode(Job(code, decoded))
    assert decoded.read_bytes() == direct.read_bytes()
