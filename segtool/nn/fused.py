"""Fused layers. Each has the parameters and state_dict of the stock layer that it extends.

Convolutions keep the size. Pools are 2x2 and round up. Results are channels_last.
"""

from torch import Tensor, nn

from segtool import ops


class _SameConv2d(nn.Conv2d):
    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: int = 3, *, bias: bool = True
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, padding="same", bias=bias)


class _DecoderConv2d(_SameConv2d):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int = 3,
        *,
        bias: bool = True,
        relu: bool = False,
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, bias=bias)
        self.relu = relu


class ConvReLU2d(_SameConv2d):
    """Conv2d and ReLU."""

    def forward(self, input: Tensor) -> Tensor:
        return ops.conv2d(input, self.weight, self.bias, relu=True)


class ConvReLUPool2d(_SameConv2d):
    """Conv2d, ReLU and MaxPool2d. Returns (values, switches)."""

    def forward(self, input: Tensor) -> tuple[Tensor, ops.Switches]:  # type: ignore[override]
        return ops.conv_pool2d(input, self.weight, self.bias)


class UnpoolConv2d(_DecoderConv2d):
    """MaxUnpool2d, Conv2d and, with `relu=True`, ReLU."""

    def forward(self, input: Tensor, switches: ops.Switches) -> Tensor:  # type: ignore[override]
        return ops.unpool_conv2d(input, switches, self.weight, self.bias, self.relu)


class UpsampleConv2d(_DecoderConv2d):
    """Nearest upsampling by 2, Conv2d and, with `relu=True`, ReLU."""

    def forward(self, input: Tensor) -> Tensor:
        return ops.upsample_conv2d(input, self.weight, self.bias, self.relu)


class BatchNormReLUPool2d(nn.BatchNorm2d):
    """BatchNorm2d, ReLU and MaxPool2d. Returns (values, switches)."""

    def forward(self, input: Tensor) -> tuple[Tensor, ops.Switches]:  # type: ignore[override]
        return ops.batch_norm_relu_pool2d(input, self)
