"""Whole models on the CUDA kernels: on a GPU, or else under Triton's interpreter."""

import copy
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from conftest import HALVES, running_on
from pictures import ROUNDED, as_tensor, photo, random_model, read, save
from torch import nn

from segtool import accelerate, predict
from segtool.acceleration.accelerated import report
from segtool.inference.jobs import Job
from segtool.inference.predictor import Predictor
from segtool.inference.tiles import cut
from segtool.model import costs, runner
from segtool.model.runner import Runner
from segtool.precision import computing_in, exact_float32

pytest.importorskip("triton")
ON_GPU = torch.cuda.is_available()
SMALL = "model.encoder=[[8], [8]]", "model.decoder=[[8], []]"
pytestmark = pytest.mark.parametrize("device", ["cuda" if ON_GPU else "interpreter"], indirect=True)


@pytest.fixture(autouse=True)
def as_commands_run(monkeypatch):
    def on_a_gpu(device, precision, training):
        return torch.float32 if precision == "float32" else torch.float16

    monkeypatch.setattr(runner, "inner_type", on_a_gpu)
    with exact_float32():
        yield


def model_on(device, preset):
    return random_model(preset, *(() if ON_GPU else SMALL)).to(device)


def whole_numbers(model):
    """Filters of a few ones, so that a 16-bit network rounds nothing and moves no switch."""
    for block in model.blocks():
        weight = block.conv.weight.detach()
        chosen = torch.rand_like(weight).flatten(1).topk(2).indices
        weight.zero_().flatten(1).scatter_(
            1, chosen, torch.tensor([1.0, -1]).to(weight).expand_as(chosen)
        )
        if block.conv.bias is not None:
            block.conv.bias.detach().random_(-1, 2)
    return model


def results(model, x, dtype):
    with computing_in(x.device, dtype):
        out = model(x)
    seed = torch.randint(-1, 2, out.shape, generator=torch.Generator().manual_seed(0)).to(out)
    names, parameters = zip(*model.named_parameters(), strict=True)
    grads = torch.autograd.grad(out, parameters, seed)
    return dict(zip(names, grads, strict=True)) | {"output": out.detach()}


@pytest.mark.parametrize("preset", ["default", "denoise", "segment", "segnet-basic"])
def test_in_float32_the_result_and_each_gradient_are_the_stock_models(device, preset):
    model, x = model_on(device, preset).train(), torch.rand(2, 3, 37, 43, device=device)
    theirs, ours = (results(each, x, torch.float32) for each in (model.stock(), model))
    for name, right in theirs.items():  # A near tie may move a switch.
        assert (ours[name] - right).norm() < 0.01 * right.norm(), name


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("chained", [False, True])
@pytest.mark.parametrize("preset", ["default", "denoise"])
def test_in_16_bits_they_are_too(device, preset, chained, dtype):
    shape = {"default": ("model.linear=0", "model.rounds=2"), "denoise": ()}[preset]
    layers = "model.encoder=[[8, 8], [16]]", "model.decoder=[[8], [8]]"
    model = whole_numbers(random_model(preset, *shape, *layers).to(device).train())
    x = torch.randint(0, 2, (2, 3, 19, 23), device=device) + 0.5
    if chained:
        model.chain()
    with nullcontext() if dtype in HALVES else running_on("emulated"):
        theirs, ours = results(model.stock(), x, torch.float32), results(model, x, dtype)
    for name, right in theirs.items():
        assert right.any() and (ours[name] - right).norm() <= 0.004 * right.norm(), name


@pytest.mark.parametrize("preset", ["default", "bottleneck", "denoise", "segment", "segnet-basic"])
def test_auto_is_within_float16s_rounding_of_float32(device, preset):
    model, x = model_on(device, preset), as_tensor(photo(37, 43)).to(device)
    auto, exact = (Runner(model, precision)(x) for precision in ("auto", "float32"))
    assert auto.dtype == torch.float32 and 0 < (auto - exact).abs().median() < 0.004 * exact.std()
    with torch.no_grad():
        assert (exact - model.stock()(x)).abs().median() < 1e-5 * exact.std()


@pytest.mark.parametrize("preset", ["default", "denoise"])
def test_16_bit_pictures_keep_their_depth(device, preset):
    """The linear branch, or the residual sum, carries what the layers add nothing to."""
    model = model_on(device, preset)
    model.decoder["out"].conv.weight.detach().zero_()
    picture = np.linspace(100, 65000, 24 * 40 * 3).reshape(24, 40, 3).astype(np.uint16)
    auto, exact = (predict(model, picture, precision=p).astype(int) for p in ("auto", "float32"))
    assert np.abs(auto - exact).max() <= 1 and len(np.unique(auto % 32)) == 32


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_what_overflows_float16_is_run_again_in_float32(device):
    model, x = model_on(device, "default"), as_tensor(photo(24, 24)).to(device)
    model.encoder["1"].conv.weight.detach().mul_(1e4)
    model.encoder["2"].conv.weight.detach().mul_(1e4)
    model.decoder["out"].conv.weight.detach().mul_(1e-8)
    auto, exact = Runner(model), Runner(model, "float32")
    assert not auto.unchecked(x).isfinite().all()
    assert torch.equal(auto(x), exact(x))
    assert torch.equal(auto.decode(auto.encode(x)), exact.decode(exact.encode(x)))


def test_accelerate_fuses_under_autocast(device):
    layers = (
        nn.Conv2d(3, 16, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(16, 4, 3, padding=1),
    )
    model, x = nn.Sequential(*layers).to(device), torch.randn(2, 3, 12, 20, device=device).round()
    for parameter in model.parameters():  # Torch pools after rounding, which would move near ties.
        parameter.detach().random_(-1, 2)
    fast = accelerate(model, quiet=True)
    assert not report(fast).chains
    theirs, ours = (results(each, x, torch.float16) for each in (model, fast))
    with torch.autocast(device, torch.float16):
        assert len(report(fast).chains) == 2
    for name, right in theirs.items():
        assert right.any() and ours[name].dtype == right.dtype and torch.equal(ours[name], right)


@pytest.mark.parametrize("precision", ["auto", "float32"])
@pytest.mark.parametrize("preset", ["default", "denoise"])
def test_tiles_give_the_untiled_result(device, preset, precision):
    model = model_on(device, preset)
    side = 2 * costs.reach(model.config.model) + 80
    picture = np.random.default_rng(0).integers(0, 65535, (side, 24, 3), np.uint16)
    assert len([*cut(model, picture.shape[:2], 48)]) > 1
    tiled, whole = (
        predict(model, picture, tile=s, precision=precision).astype(int) for s in (48, 9999)
    )
    assert whole.std() > 500 and np.quantile(np.abs(tiled - whole), 0.99) <= 1


@pytest.mark.parametrize("preset", ["default", ROUNDED])
def test_decode_gives_what_reconstruct_does(device, preset, tmp_path):
    predictor = Predictor(model_on(device, preset))
    source, code, direct, decoded = (tmp_path / n for n in ("a.png", "code", "b.png", "c.png"))
    save(source, photo(51, 43))
    predictor.write(Job(source, direct))
    predictor.codec.encode(Job(source, code))
    predictor.codec.decode(Job(code, decoded))
    assert decoded.read_bytes() == direct.read_bytes()


@pytest.mark.parametrize("preset", ["default", ROUNDED])
def test_a_code_from_one_device_decodes_on_the_other(device, preset, tmp_path):
    model = model_on(device, preset)
    model.decoder["out"].conv.weight.detach().mul_(0.1)
    ours, other = Predictor(model), Predictor(copy.deepcopy(model).cpu(), precision="float32")
    source, code, out = (
        save(tmp_path / "a.png", photo(51, 43)),
        tmp_path / "code",
        tmp_path / "b.png",
    )
    for writer, reader in (ours, other), (other, ours):
        writer.codec.encode(Job(source, code))
        pictures = []
        for predictor in writer, reader:
            predictor.codec.decode(Job(code, out))
            pictures.append(read(out).pixels.astype(int))
        assert pictures[0].std() > 10 and np.abs(pictures[0] - pictures[1]).max() <= 1
