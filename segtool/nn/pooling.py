"""torch.nn's pooling layers, with their constructors, on our kernels."""

from collections.abc import Sequence

from torch import Tensor, nn

from segtool import ops
from segtool.ops.geometry import pair, window


class MaxPool2d(nn.MaxPool2d):
    """With `return_indices`, the second result is `Switches`, which `MaxUnpool2d` takes."""

    def forward(self, input: Tensor) -> Tensor | tuple[Tensor, ops.Switches]:
        if pair("MaxPool2d", "dilation", self.dilation, 1) != (1, 1):
            raise ValueError(f"MaxPool2d: dilation must be 1, got {self.dilation!r}")
        result = ops.max_pool2d(input, self.kernel_size, self.stride, self.padding, self.ceil_mode)
        return result if self.return_indices else result[0]


class MaxUnpool2d(nn.MaxUnpool2d):
    """Takes `Switches`, which know their size, or torch's int64 indices."""

    def forward(
        self,
        input: Tensor,
        indices: ops.Switches | Tensor,
        output_size: Sequence[int] | None = None,
    ) -> Tensor:
        if isinstance(indices, Tensor):
            geometry = self.kernel_size, self.stride, self.padding
            kh, kw, sh, sw, ph, pw = window("MaxUnpool2d", *geometry)
            rows, columns = input.shape[-2:]
            size = output_size or ((rows - 1) * sh + kh - 2 * ph, (columns - 1) * sw + kw - 2 * pw)
            indices = ops.Switches.from_indices(indices, size, *geometry)
        elif output_size is not None and tuple(output_size[-2:]) != indices.input_size:
            raise ValueError(
                f"MaxUnpool2d: output_size must be the pooled input's {indices.input_size}, "
                f"got {tuple(output_size)}"
            )
        return ops.max_unpool2d(input, indices)


class AvgPool2d(nn.AvgPool2d):
    def forward(self, input: Tensor) -> Tensor:
        if self.divisor_override is not None:
            raise ValueError(
                f"AvgPool2d: divisor_override must be None, got {self.divisor_override}"
            )
        geometry = self.kernel_size, self.stride, self.padding
        return ops.avg_pool2d(input, *geometry, self.ceil_mode, self.count_include_pad)


class UpsamplingNearest2d(nn.UpsamplingNearest2d):
    """`scale_factor` must be whole, or `size` a whole multiple of the input's."""

    def forward(self, input: Tensor) -> Tensor:
        if self.size is not None:
            size = pair("UpsamplingNearest2d", "size", self.size, 1)
            factors = [size[0] / input.shape[-2], size[1] / input.shape[-1]]
        elif isinstance(self.scale_factor, tuple):
            factors = list(self.scale_factor)
        else:
            factors = [self.scale_factor or 0]
        if any(factor % 1 for factor in factors):
            raise ValueError(f"UpsamplingNearest2d: the factors must be whole, got {factors}")
        return ops.upsample_nearest2d(input, [int(factor) for factor in factors])
