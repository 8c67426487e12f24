"""`segtool.accelerate` against the same model in stock channels_last, for inference and training.

python benchmarks/accelerate.py [NAME...]

On a GPU, both run under bfloat16 autocast, on batches 16 times as large.
"""

import copy
import sys
from functools import partial

import torch
from stock_models import SegNet, UNet, vgg16_bn_features
from torchvision import models

import segtool
from segtool.bench.subject import make_input
from segtool.bench.timing import race
from segtool.cli.process import prepare_process
from segtool.devices import choose_device

DEVICE = choose_device()
SCALE, SECONDS = (1, 3) if DEVICE.type == "cpu" else (16, 0.3)
MODELS = {
    "segnet": (SegNet, 128),
    "segnet-32": (partial(SegNet, widths=(32, 64, 128, 256)), 128),
    "segnet-16": (partial(SegNet, widths=(16, 32, 64, 128)), 128),
    "unet": (UNet, 128),
    "unet-32": (partial(UNet, widths=(32, 64, 128, 256)), 128),
    "unet-16": (partial(UNet, widths=(16, 32, 64, 128)), 128),
    "vgg16_bn": (vgg16_bn_features, 224),
    "resnet18": (models.resnet18, 224),
    "resnet18-160": (models.resnet18, 160),
    "resnet50": (models.resnet50, 224),
    "mobilenet_v2": (models.mobilenet_v2, 224),
}


def step(model, x):
    casting = torch.autocast(DEVICE.type, torch.bfloat16, enabled=DEVICE.type != "cpu")
    with torch.set_grad_enabled(model.training), casting:
        out = model(x)
    if model.training:
        model.zero_grad()
        out.square().mean().backward()


def ratios(make, side, batch, training):
    """Over the stock time: ours from NCHW weights and input, and ours from channels_last ones."""
    model = make().train(training).to(DEVICE)
    stock = copy.deepcopy(model).to(memory_format=torch.channels_last)
    x = make_input(model, (SCALE * batch, 3, side, side), None, DEVICE)
    last = x.contiguous(memory_format=torch.channels_last)
    runs = [
        partial(step, stock, last),
        partial(step, segtool.accelerate(model, quiet=True), x),
        partial(step, segtool.accelerate(stock, quiet=True), last),
    ]
    theirs, *ours = (timing.ms for timing in race(dict(enumerate(runs)), DEVICE, SECONDS).values())
    return f"{theirs:7.1f} " + " ".join(f"{theirs / ms:5.2f}x" for ms in ours)


prepare_process()
titles = f"inference, {SCALE}", f"inference, {4 * SCALE}", f"training, {4 * SCALE}"
print(f"{'':18}{titles[0]:>21}{titles[1]:>23}{titles[2]:>23}")
for name in sys.argv[1:] or MODELS:
    make, side = MODELS[name]
    cells = [ratios(make, side, *case) for case in ((1, False), (4, False), (4, True))]
    print(f"{name:13} {side}", *cells, sep="  ", flush=True)
