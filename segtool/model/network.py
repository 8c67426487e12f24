"""The encoder-decoder."""

import os
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn

from segtool.config.file import load_config
from segtool.config.sections import Config
from segtool.model.layers import Bridge, FusedBlock, StockBlock
from segtool.ops.geometry import is_channels_last, layout

Backend = Literal["segtool", "torch"]
MID_GREY = 0.5
_BLOCKS = {"segtool": FusedBlock, "torch": StockBlock}


class Code(NamedTuple):
    """All that the decoder gets. Bridges run from the picture inwards."""

    latent: Tensor
    bridges: list[Bridge]


class Network(nn.Module):
    """(N, C, H, W) in about 0..1 to the same size and layout.

    It reads only `config.model`. The rest is there to be saved with the weights.
    """

    def __init__(self, config: Config, backend: Backend = "segtool") -> None:
        super().__init__()
        if backend not in _BLOCKS:
            raise ValueError(f"backend must be 'segtool' or 'torch', got {backend!r}")
        self.config = config
        self.encoder, self.decoder = nn.ModuleDict(), nn.ModuleDict()
        for spec in config.model.blocks:
            getattr(self, spec.half)[spec.name] = _BLOCKS[backend](spec)
        self._initialise()

    def forward(self, x: Tensor) -> Tensor:
        out = self.decode(self.encode(x), rectified=True)
        return out.contiguous(memory_format=layout(is_channels_last(x)))

    def encode(self, x: Tensor) -> Code:
        channels = self.config.model.channels
        if x.dim() != 4 or x.shape[1] != channels:
            raise ValueError(f"the model takes (N, {channels}, H, W), got {tuple(x.shape)}")
        if self.config.model.clamp_input:
            x = x.clamp(0, 1)
        x, bridges = x - MID_GREY, []
        for block in self.blocks("encoder"):
            out, switches = block(x)
            if block.spec.pool:
                skip = x if block.spec.skip else None
                bridges.append(Bridge((x.shape[2], x.shape[3]), switches, skip))
            x = out
        return Code(x, bridges)

    def decode(self, code: Code, rectified: bool = False) -> Tensor:
        """`rectified` says that the latent comes straight from the encoder's last ReLU."""
        x = code.latent
        for block in self.blocks("decoder"):
            x, _ = block(
                x, code.bridges[block.spec.level] if block.spec.unpool else None, rectified
            )
            rectified = block.spec.relu
        return x + MID_GREY

    def blocks(self, *halves: str) -> Iterator[Any]:
        for half in halves or ("encoder", "decoder"):
            yield from getattr(self, half).values()

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def twin(self) -> "Network":
        """A copy on stock layers."""
        twin = Network(self.config, "torch")
        twin.load_state_dict(self.state_dict())
        return twin.to(self.device).train(self.training)

    @torch.no_grad()
    def adopt(self, other: "Network") -> None:
        """Takes the weights of a network of this shape, whose input and output may differ."""
        theirs = other.state_dict()
        for name, ours in self.state_dict().items():
            tensor = theirs[name]
            if tensor.dim() and len(tensor) != len(ours):  # Each output starts as the mean one.
                tensor = tensor.mean(0, keepdim=True)
            if tensor.dim() == 4 and tensor.shape[1] != ours.shape[1]:  # Grey looks the same.
                tensor = tensor.sum(1, keepdim=True) / ours.shape[1]
            ours.copy_(tensor)

    @torch.no_grad()
    def _initialise(self) -> None:
        for block in self.blocks():
            if block.conv.bias is not None:
                block.conv.bias.zero_()


def build_model(
    config: str | os.PathLike[str] | Config = "default", backend: Backend = "segtool"
) -> Network:
    """An untrained model from a preset's name or a TOML file."""
    return Network(config if isinstance(config, Config) else load_config(config), backend)
