"""The small networks that tell a codec how likely each value is."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from segtool.ops.arguments import Layers, Sites
from segtool.ops.odds import FEATURES, integer_layers, odds, with_gradient

PASSES = 36
"""Over a level of a pyramid: three channels, three bands, and the four sites of each 2x2 cell."""


class Odds(nn.Module):
    """Three layers for each pass, shaped as filters for the optimiser's sake. The first unit also
    goes straight to the mean, and so is a linear predictor."""

    def __init__(self, width: int, second_width: int) -> None:
        super().__init__()
        sizes = {
            "first": (width, FEATURES),
            "second": (second_width, width),
            "last": (3, second_width),
        }
        for number in range(PASSES):
            for name, (outputs, inputs) in sizes.items():
                gain = (0.03 if name == "last" else 0.3) / inputs**0.5
                weight = torch.randn(outputs, inputs, 1, 1) * gain
                weight[0] *= name != "first"
                self.register_parameter(f"{name}_{number}", nn.Parameter(weight))

    def in_integers(self, device: torch.device) -> list[Layers]:
        return integer_layers([weight.to(device) for weight in self.parameters()])

    def forward(
        self, number: int, groups: Sequence[Sites], layers: list[Layers]
    ) -> tuple[Tensor, Tensor]:
        """`ops.odds` of that pass, and in real numbers too unless in inference mode. `layers` are
        from `in_integers`."""
        whole = odds(groups, layers[number])
        if torch.is_inference_mode_enabled():
            return whole, whole
        weights = (getattr(self, f"{name}_{number}") for name in ("first", "second", "last"))
        return whole, with_gradient(whole, groups, layers[number], *weights)
