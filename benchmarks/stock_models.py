"""Models as people write them in stock PyTorch, for `segtool.accelerate` and `bench layers`."""

from itertools import pairwise

import torch
from torch import nn
from torch.nn import functional as F


def layers(*widths):
    made = []
    for inputs, outputs in pairwise(widths):
        made += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU(True)]
    return nn.Sequential(*made)


class SegNet(nn.Module):
    def __init__(self, classes=12, widths=(64, 128, 256, 512)):
        super().__init__()
        self.encoder = nn.ModuleList(layers(a, b, b) for a, b in pairwise((3, *widths)))
        self.decoder = nn.ModuleList(
            layers(a, a, b) for a, b in pairwise((*reversed(widths), widths[0]))
        )
        self.pool, self.unpool = nn.MaxPool2d(2, return_indices=True), nn.MaxUnpool2d(2)
        self.classify = nn.Conv2d(widths[0], classes, 3, padding=1)

    def forward(self, x):
        pooled = []
        for stage in self.encoder:
            x = stage(x)
            size = x.size()
            x, indices = self.pool(x)
            pooled.append((indices, size))
        for stage in self.decoder:
            indices, size = pooled.pop()
            x = stage(self.unpool(x, indices, output_size=size))
        return self.classify(x)


class UNet(nn.Module):
    def __init__(self, classes=2, widths=(64, 128, 256, 512)):
        super().__init__()
        self.down = nn.ModuleList(layers(a, b, b) for a, b in pairwise((3, *widths)))
        steps = list(pairwise(reversed(widths)))
        self.enlarge = nn.ModuleList(nn.ConvTranspose2d(a, b, 2, stride=2) for a, b in steps)
        self.up = nn.ModuleList(layers(2 * b, b, b) for _, b in steps)
        self.classify = nn.Conv2d(widths[0], classes, 1)

    def forward(self, x):
        skips = []
        for stage in self.down[:-1]:
            skips.append(stage(x))
            x = F.max_pool2d(skips[-1], 2)
        x = self.down[-1](x)
        for enlarge, stage in zip(self.enlarge, self.up, strict=True):
            x = stage(torch.cat([skips.pop(), enlarge(x)], 1))
        return self.classify(x)


def vgg16_bn_features():
    from torchvision.models import vgg16_bn

    return vgg16_bn().features
