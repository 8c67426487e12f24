"""Each step on stock layers."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.fusion import fuse_conv_bn_eval

from segtool.config.steps import Block


class Bridge(NamedTuple):
    """What a pooling block hands to the block that undoes it."""

    size: tuple[int, int]
    switches: Any = None
    """`Switches`, or torch's indices between stock blocks."""
    skip: Tensor | None = None


def enlarged(x: Tensor, by: int, size: Sequence[int]) -> Tensor:
    """Bilinearly, and cut to the size that a pooling rounded up."""
    return cropped(F.interpolate(x, scale_factor=by, mode="bilinear"), size)


def cropped(x: Tensor, size: Sequence[int]) -> Tensor:
    return x if x.shape[2:] == size else x[..., : size[0], : size[1]]


class Layer(NamedTuple):
    name: str = ""
    """In the block, and so in model files."""
    make: Callable[[Block], nn.Module] | None = None
    run: Callable[[Any, Tensor, Tensor, Any], Any] = lambda layer, x, *_: layer(x)
    """Of the layer, the step's input, the block's input and the bridge."""


LAYERS = {
    "conv": Layer(
        "conv", lambda b: nn.Conv2d(b.inputs, b.outputs, b.kernel, 1, b.kernel // 2, bias=b.bias)
    ),
    "norm": Layer("norm", lambda b: nn.BatchNorm2d(b.outputs)),
    "relu": Layer("relu", lambda _: nn.ReLU(inplace=True)),
    "max_pool": Layer("pool", lambda _: nn.MaxPool2d(2, ceil_mode=True, return_indices=True)),
    "avg_pool": Layer("pool", lambda _: nn.AvgPool2d(2, ceil_mode=True)),
    "unpool": Layer(
        "unpool", lambda _: nn.MaxUnpool2d(2), lambda f, x, _, b: f(x, b.switches, b.size)
    ),
    "upsample": Layer("unpool", lambda _: nn.UpsamplingNearest2d(scale_factor=2)),
    "bilinear": Layer(run=lambda _, x, *__: F.interpolate(x, scale_factor=2, mode="bilinear")),
    "crop": Layer(run=lambda _, x, __, b: cropped(x, b.size)),
    "add": Layer(run=lambda _, x, __, b: x if b.skip is None else x + b.skip),
    "shortcut": Layer(
        "lane",
        lambda b: nn.Conv2d(b.inputs, b.outputs, 1, bias=False),
        lambda f, x, source, b: x + enlarged(f(source), 2, b.size),
    ),
}


def layers_of(spec: Block) -> dict[str, nn.Module]:
    layers = (LAYERS[step] for step in spec.steps)
    return {layer.name: layer.make(spec) for layer in layers if layer.make}


class StockBlock(nn.Module):
    conv: nn.Conv2d
    norm: nn.BatchNorm2d

    def __init__(self, spec: Block) -> None:
        super().__init__()
        self.spec = spec
        for name, layer in layers_of(spec).items():
            self.add_module(name, layer)

    def forward(
        self, source: Tensor, bridge: Bridge | None = None, rectified: bool = False
    ) -> tuple[Tensor, Tensor | None]:
        x = source
        for step in self.spec.steps:
            layer = LAYERS[step]
            x = layer.run(self._modules.get(layer.name), x, source, bridge)
        return x if isinstance(x, tuple) else (x, None)

    def fold(self) -> None:
        """Merge BatchNorm into the convolution for good, as one would to deploy the model."""
        spec = self.spec
        if "norm" in spec.steps and not (spec.grows and spec.skip):
            self.conv = fuse_conv_bn_eval(self.conv, self.norm)
            self.spec = spec._replace(steps=tuple(s for s in spec.steps if s != "norm"))
            del self.norm
